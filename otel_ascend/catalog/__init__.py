"""Every metric, span, event and attribute that we emit, one module per area.

The reference page is generated from these declarations.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple


class Name(str):
    """A string that carries its line of the reference."""

    doc: str

    def __new__(cls, name: str, doc: str) -> Any:
        self = super().__new__(cls, name)
        self.doc = doc
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class Attribute(Name):
    pass


class SpanName(Name):
    pass


class EventName(Name):
    pass


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "updowncounter", "gauge", "histogram"]
    unit: str
    doc: str
    attributes: tuple[Attribute, ...] = ()
