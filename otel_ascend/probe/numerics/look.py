"""The closer look after an overflow. Nobody asked for it, so it never waits for a device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from otel_ascend.catalog import numerics
from otel_ascend.probe.link import link
from otel_ascend.probe.numerics.framework import Framework, Names, Reading
from otel_ascend.probe.numerics.operators import level
from otel_ascend.probe.timeline import GRAPH, OPTIMIZER, timeline
from otel_ascend.probe.wire import PHASE

STEPS = 3
MOST_LOOKS = 5
REST_STEPS = 20  # without an overflow, before the next look


def is_updated() -> bool:
    """Whether the weights may have changed since the open step began."""
    phases = {*timeline.rows[::4], timeline.header[PHASE]}
    return bool(timeline.complete_at or {GRAPH, OPTIMIZER} & phases)


class Look:
    def __init__(self, framework: Framework, names: Names) -> None:
        self._framework, self._names = framework, names
        self._looks = 0
        self._last_overflow = -float(REST_STEPS)
        self._until = 0.0
        self._checks_weights = False
        self._waiting: list[tuple[Reading, Callable[[list[float]], None]]] = []

    @property
    def watching(self) -> bool:
        return timeline.key <= self._until

    @property
    def busy(self) -> bool:
        return self.watching or bool(self._waiting)

    def overflowed(self, key: float) -> bool:
        """True if a look begins."""
        rested, self._last_overflow = key >= self._last_overflow + REST_STEPS, key
        if not rested or self._looks >= MOST_LOOKS:
            return False
        self._looks += 1
        self._until, self._checks_weights = timeline.key + STEPS, True
        if key == timeline.key and not is_updated():
            self._check_weights()
        return True

    def opened(self) -> None:
        if self._checks_weights:
            self._checks_weights = False
            self._check_weights()

    def when_read(self, scalars: list[Any], then: Callable[[list[float]], None]) -> None:
        self._waiting.append((self._framework.read(scalars, wait=False), then))
        self.poll()

    def poll(self) -> None:
        while self._waiting and (numbers := self._waiting[0][0]()) is not None:
            self._waiting.pop(0)[1](numbers)

    def _check_weights(self) -> None:
        framework, step = self._framework, timeline.number
        measured = [(weight, framework.extremes(weight)) for weight in framework.trained_weights()]
        weights = [weight for weight, found in measured if found]

        def tell(numbers: list[float]) -> None:
            levels = map(level, numbers[::2], numbers[1::2])
            spoilt = next((weight for weight, bad in zip(weights, levels) if bad), None)
            found = {"sound": True} if spoilt is None else {"weight": self._names.owner(spoilt)[1]}
            link.fact(numerics.LOOK_FACT, {"step": step, **found})

        if weights:
            self.when_read([x for _, found in measured if found for x in found[1:]], tell)
