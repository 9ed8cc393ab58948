"""The formats that `import` reads. The first to recognise a file gets it."""

from otel_ascend.formats.base import Format

FORMATS: tuple[Format, ...] = ()
