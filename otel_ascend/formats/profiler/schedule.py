"""When each step ran, and which rows belong to it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from otel_ascend.formats.profiler.profile import Breakdown, Mark
from otel_ascend.formats.spool import Spool
from otel_ascend.records import NO_STEP, Ints, Kernels, Origin, Steps

_SAME_MARK_NS = 1000  # Two files' times for one step differ by rounding.
_UNKNOWN = Breakdown(np.nan, np.nan, np.nan)


class Marks:
    """Steps in time order. A step's key is its place in that order."""

    def __init__(self, marks: Iterable[Mark]) -> None:
        self.all: list[Mark] = []
        for mark in sorted(marks):
            last = self.all[-1] if self.all else None
            if (
                not last
                or last.number != mark.number
                or mark.start_ns - last.start_ns > _SAME_MARK_NS
            ):
                self.all.append(mark)
        self.start_ns, self.end_ns, self.number = np.array(self.all, np.int64).reshape(-1, 3).T

    def key_at(self, time_ns: Ints) -> Ints:
        return _key_at(self.start_ns, self.end_ns, time_ns)

    def number_at(self, time_ns: Ints) -> Ints:
        return np.asarray(np.append(self.number, NO_STEP)[self.key_at(time_ns)])


def _key_at(start: Ints, end: Ints, time_ns: Ints) -> Ints:
    key = start.searchsorted(time_ns, "right") - 1
    return np.where(time_ns <= np.append(end, -1)[key], key, NO_STEP)


def extents(spools: Iterable[Spool[Kernels]]) -> dict[int, Mark]:
    """By step number, from the first start to the last end of the rows that name their step."""
    found: dict[int, Mark] = {}
    for spool in spools:
        for rows in map(spool.load, spool.pages):
            runs = np.flatnonzero(np.diff(rows.step, prepend=NO_STEP - 1))
            ends = np.maximum.reduceat(rows.end_ns, runs)
            for mark in map(
                Mark, rows.start_ns[runs].tolist(), ends.tolist(), rows.step[runs].tolist()
            ):
                start, end, number = found.get(mark.number, mark)
                found[number] = Mark(min(start, mark.start_ns), max(end, mark.end_ns), number)
    found.pop(NO_STEP, None)
    return found


def estimated(
    breakdowns: Mapping[int, Breakdown], seen: Mapping[int, Mark], end_ns: int
) -> list[Mark]:
    """Places steps known by their durations: around their collectives, else back from the end."""
    marks = []
    for number in sorted(breakdowns, reverse=True):
        duration = int(sum(breakdowns[number]))
        if number in seen:
            duration = max(duration, seen[number].end_ns - seen[number].start_ns)
            end_ns = (seen[number].start_ns + seen[number].end_ns + duration + 1) // 2
        marks.append(Mark(end_ns - duration, end_ns, number))
        end_ns -= duration
    return marks


class Schedule:
    """Gives kernels their steps, and closes each step once the device has moved past it."""

    def __init__(
        self,
        marks: Sequence[Mark],
        on_device: Mapping[int, Mark],
        breakdowns: Mapping[int, Breakdown] | None,
    ) -> None:
        marked = {mark.number for mark in marks}
        self.marks = Marks([*marks, *(m for m in on_device.values() if m.number not in marked)])
        self._breakdowns, self._closed = breakdowns, 0
        numbers = self.marks.number.tolist()
        # Several models count their iterations separately, and only time tells those apart.
        self._keys = (
            {n: k for k, n in enumerate(numbers)} if len(set(numbers)) == len(numbers) else {}
        )
        device = [on_device.get(m.number, m) if self._keys else m for m in self.marks.all]
        # As the vendor has it: from a step's first kernel to its last, or to its end on the host.
        self._begin = np.maximum.accumulate(np.array([m.start_ns for m in device], np.int64))
        self._until = np.maximum(self.marks.end_ns, np.array([m.end_ns for m in device], np.int64))

    def keys_of(self, kernels: Kernels) -> Ints:
        numbers, index = np.unique(kernels.step, return_inverse=True)
        named = np.array([self._keys.get(number, NO_STEP) for number in numbers.tolist()])[index]
        return np.where(
            named == NO_STEP, _key_at(self._begin, self._until, kernels.start_ns), named
        )

    def close(self, origin: Origin, time_ns: int) -> Iterator[Steps]:
        """The steps, not yet closed, that have no rows from this time on."""
        passed = int(np.maximum.accumulate(self._until).searchsorted(time_ns))
        if passed <= self._closed:
            return
        key, self._closed = np.arange(self._closed, passed), passed
        number, values = self.marks.number[key], {}
        if self._breakdowns is not None:
            spent = np.array([self._breakdowns.get(n, _UNKNOWN) for n in number.tolist()], float)
            values = dict(zip(Breakdown._fields, spent.T, strict=True))
        yield Steps(origin, key, number, self.marks.start_ns[key], self.marks.end_ns[key], values)
