"""Always-on OpenTelemetry observability for training on Ascend NPUs."""

# Every Python process under `run` imports this file, so each name loads on first use.
from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOMES = {
    "AscendInstrumentor": "otel_ascend.instrumentor",
    "GraphAnalyzer": "otel_ascend.probe.graph.analyzer",
    "GraphStage": "otel_ascend.probe.graph.analyzer",
    "ProfilingManager": "otel_ascend.probe.ascend.profiling",
    "instrument": "otel_ascend.embedded",
    "span": "otel_ascend.probe.api",
    "step": "otel_ascend.probe.api",
    "uninstrument": "otel_ascend.embedded",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
