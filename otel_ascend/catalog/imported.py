"""What imported files add to the signals of a live job."""

from otel_ascend.catalog import Attribute, Metric

CLOCK = Attribute(
    "ascend.import.clock",
    "Resource. `device` where times count from boot, `estimated` where steps were placed by their"
    " durations alone. Absent for the wall clock.",
)
SHIFT = Attribute("ascend.import.shift", "Resource. Nanoseconds that `--shift-to-now` added.")

INPUT_SHAPES = Attribute("ascend.op.input.shapes", "Dimensions, with `;` between tensors.")
INPUT_TYPES = Attribute("ascend.op.input.types", "Data types, with `;` between tensors.")
INPUT_FORMATS = Attribute("ascend.op.input.formats", "Memory layouts, with `;` between tensors.")
OUTPUT_SHAPES = Attribute("ascend.op.output.shapes", "As for the inputs.")
OUTPUT_TYPES = Attribute("ascend.op.output.types", "As for the inputs.")
OUTPUT_FORMATS = Attribute("ascend.op.output.formats", "As for the inputs.")
BLOCKS = Attribute("ascend.op.blocks", "The blocks into which a kernel was split.")
LAUNCHER = Attribute("ascend.op.launcher", "The host operator that launched a kernel.")
LAUNCH_CALL = Attribute("ascend.op.launch_call", "The call within it, such as `aclnnAddmm`.")

GROUP = Attribute("ascend.collective.group", "The communication group.")
ALGORITHM = Attribute("ascend.collective.algorithm", "HCCL's algorithm, such as `MESH-RING`.")
LINK = Attribute("ascend.collective.link", "The kind of link that carried the most data.")
LINK_BYTES = Attribute("ascend.collective.link.bytes", "The data that crossed such links.")
BANDWIDTH = Attribute("ascend.collective.link.bandwidth", "Their speed in bytes a second.")
WAIT = Attribute("ascend.collective.wait", "Seconds that a collective waited for its peers.")

_UNITS = (
    *("mac", "mac_fp16", "mac_int8", "scalar", "mte1", "mte2", "mte3", "fixpipe", "vec"),
    *("vec_fp32", "vec_fp16", "vec_int32", "vec_misc"),
    *("vec_bank_cflt", "vec_bankgroup_cflt", "vec_resc_cflt"),
)
# Named after the vendor's columns. Which of them a capture has depends on its `aic_metrics`.
RATIOS = tuple(
    Attribute(f"ascend.op.{prefix}_{unit}_ratio", f"Share of {core} core cycles: `{unit}`.")
    for prefix, core in (("aic", "cube"), ("aiv", "vector"))
    for unit in _UNITS
)
CUBE_UTILIZATION = Attribute("ascend.op.cube_utilization", "Use of the cube cores, in percent.")

COMPONENT = Attribute(
    "ascend.memory.component", "Who holds memory: `PTA` (PyTorch), `MindSpore`, `GE`, or `APP`."
)
MEMORY_ALLOCATED = Metric(
    "ascend.memory.allocated", "gauge", "By", "Device memory in use.", (COMPONENT,)
)
MEMORY_RESERVED = Metric(
    "ascend.memory.reserved", "gauge", "By", "Device memory set aside.", (COMPONENT,)
)

JOBS_APART_NS = 6 * 3600 * 10**9  # Captures with more time between them are not of one job.
