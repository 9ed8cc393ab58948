"""The formats that `import` reads. The first to recognise a file gets it."""

from otel_ascend.formats import graph_check, legacy_mindspore, minddata, mindspore_dump, msprobe
from otel_ascend.formats.base import Format
from otel_ascend.formats.profiler import capture

FORMATS: tuple[Format, ...] = (
    capture.FORMAT,
    legacy_mindspore.FORMAT,
    minddata.FORMAT,
    mindspore_dump.FORMAT,
    msprobe.FORMAT,
    graph_check.FORMAT,
)
