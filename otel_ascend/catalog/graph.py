"""Graphs that fail to build, break, compile again or fall back to the CPU."""

from otel_ascend.catalog import Attribute, EventName, Metric

STAGE = Attribute(
    "ascend.graph.stage",
    "GE's `parser`, `infer_shape`, `check_support`, `graph_optimize`, `graph_partition` or"
    " `graph_builder`; else `graph_break`, `recompile`, `compile` or `cpu_fallback`.",
)
SESSION_ID = Attribute("ascend.graph.session.id", "GE's session.")
GRAPH_ID = Attribute("ascend.graph.id", "The graph within it.")
REASON = Attribute("ascend.graph.reason", "Why, in the compiler's words.")
INPUTS = Attribute("ascend.graph.op.inputs", "Type, layout and shape of each input.")
OUTPUTS = Attribute("ascend.graph.op.outputs", "The same of each output.")
FILE = Attribute("code.file.path", "The user's file.")
LINE = Attribute("code.line.number", "The line in it.")
FUNCTION = Attribute("code.function.name", "The function around that line.")

ANALYSIS = EventName("ascend.graph.analysis", "A distinct failure, once for each rank.")

FAILURES = Metric("ascend.graph.failures", "counter", "{failure}", "Distinct failures.", (STAGE,))
COMPILES = Metric("ascend.graph.compile.count", "counter", "{compilation}", "Compilations.")
COMPILE_TIME = Metric("ascend.graph.compile.time", "counter", "s", "Time spent compiling.")

# One compilation: `seconds`, `step`, `where`, and a `reason` if that code was compiled before.
COMPILED_FACT = "graph.compiled"
