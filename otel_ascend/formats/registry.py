"""The formats that `import` reads. The first to recognise a file gets it."""

from otel_ascend.formats import legacy_mindspore, minddata
from otel_ascend.formats.base import Format
from otel_ascend.formats.profiler import capture

FORMATS: tuple[Format, ...] = (capture.FORMAT, legacy_mindspore.FORMAT, minddata.FORMAT)
