"""What the formats of dumps share: their events, and the search for the first overflow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_ascend.catalog import core, numerics
from otel_ascend.formats.base import Capture, File
from otel_ascend.probe.numerics import operators, tensors
from otel_ascend.probe.numerics.operators import Operator
from otel_ascend.probe.numerics.tensors import Place, Tensor
from otel_ascend.records import NO_STEP, Event, Notice, Origin


class Moment(NamedTuple):
    """One step of one rank. It has a key where the files give it a time, and so a trace."""

    origin: Origin
    number: int
    key: int = NO_STEP

    def dump_event(self, place: Place, tensor: Tensor, file: File) -> Event:
        body, attributes = tensors.describe(place, tensor, str(file.path))
        attributes[core.STEP_NUMBER] = self.number
        time_ns = place.time_us * 1000
        return Event(self.origin, numerics.DUMP, time_ns, body, attributes, "INFO", self.key)


class FirstOverflows:
    """Steps come in order. Only a rank's first overflow is told, since the rest follow from it."""

    def __init__(self) -> None:
        self._spoilt: set[Origin] = set()
        self._waiting: list[Event] = []

    def search(self, moment: Moment, calls: Sequence[Operator]) -> None:
        if moment.origin not in self._spoilt and (culprit := operators.first_overflow(calls)):
            self._spoilt.add(moment.origin)
            body, attributes = operators.describe_overflow(culprit)
            attributes[core.STEP_NUMBER] = moment.number
            time_ns = culprit.operator.time_us * 1000
            self._waiting.append(
                Event(
                    moment.origin, numerics.OVERFLOW, time_ns, body, attributes, "ERROR", moment.key
                )
            )

    def events(self) -> Iterator[Event]:
        """Of one step on all ranks: a rank that made the overflow before those that inherit it."""
        waiting, self._waiting = self._waiting, []
        return iter(sorted(waiting, key=lambda event: numerics.INHERITED in event.attributes))

    def all_clear(self, capture: Capture) -> Iterator[Notice]:
        if not self._spoilt and all(file.outcome == "read" for file in capture.files):
            yield Notice(f"the dumps in {capture.root} show no overflow")
