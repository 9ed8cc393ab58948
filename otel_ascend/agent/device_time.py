"""Splits a device's time into computing, communication not overlapped, and idle.

These are the vendor's definitions: unions of intervals, each going whole to the step in which it
starts, with the gap up to the next step's first kernel counted as idle.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_ascend.records import Ints, Kernels


class Intervals(NamedTuple):
    start: Ints
    end: Ints
    communication: NDArray[np.bool_]
    row: Ints  # of the step to charge


def intervals_of(kernels: Kernels, row: Ints) -> Intervals:
    kernels = kernels.by_type()
    collective = np.array([label.communication for label in kernels.labels], bool)
    return Intervals(kernels.start_ns, kernels.end_ns, collective[kernels.label], row)


def _union(start: Ints, end: Ints, covered_until: int) -> tuple[Ints, Ints]:
    """Of intervals in order of start, the part of each that no earlier one covers."""
    reach = np.maximum.accumulate(np.concatenate(([covered_until], end)))
    return np.minimum(np.maximum(start, reach[:-1]), reach[1:]), reach[1:]


class DeviceTime:
    def __init__(self) -> None:
        self._last_compute = (0, 0)
        self._communication_until = 0
        self._counted_until = 0

    def split(self, work: Intervals, steps: int) -> NDArray[Any]:
        """Nanoseconds by state and step. Rows past `steps` are later work, only looked at."""
        if (work.start[1:] < work.start[:-1]).any():
            order = np.argsort(work.start, kind="stable")
            work = Intervals._make(column[order] for column in work)
        start, end, communication, row = work
        ours = row < steps

        def by_step(rows: Ints, amounts: Ints) -> NDArray[Any]:
            return np.bincount(rows, amounts, steps + 1)[:steps]

        compute = ~communication
        computed_from, computed_to = _union(start[compute], end[compute], self._last_compute[1])
        sent_from, sent_to = _union(
            start[communication], end[communication], self._communication_until
        )
        hidden = self._overlap(computed_from, computed_to, sent_from, sent_to)
        busy_until = np.maximum.accumulate(np.maximum(end, self._counted_until))
        gaps = np.maximum(np.append(start[1:], 0) - busy_until, 0)
        unseen = max(0, start[0] - self._counted_until) if self._counted_until else 0
        self._counted_until = int((busy_until + gaps)[ours].max())
        gaps[ours.argmax()] += unseen  # the gap that the last call could not see the end of

        if len(done := np.flatnonzero(ours[compute])):
            self._last_compute = (int(start[compute][done[-1]]), int(computed_to[done[-1]]))
        self._communication_until = int(
            sent_to[ours[communication]].max(initial=self._communication_until)
        )
        return np.array(
            [
                by_step(row[compute], computed_to - computed_from),
                by_step(row[communication], sent_to - sent_from - hidden),
                by_step(row, gaps),
            ]
        )

    def _overlap(self, computed_from: Ints, computed_to: Ints, start: Ints, end: Ints) -> Ints:
        """How much of each interval had computing under it."""
        firsts = np.concatenate(([0, self._last_compute[0]], computed_from))
        lengths = np.concatenate(([0, self._last_compute[1]], computed_to)) - firsts
        before = np.cumsum(lengths) - lengths

        def computed_by(time: Ints) -> Ints:
            piece = np.searchsorted(firsts, time, "right") - 1
            total: Ints = before[piece] + np.minimum(time - firsts[piece], lengths[piece])
            return total

        return computed_by(end) - computed_by(start)
