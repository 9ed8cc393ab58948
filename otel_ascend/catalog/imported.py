"""What imported files add to the signals of a live job."""

from otel_ascend.catalog import Attribute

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
