"""Each kernel once, with the best detail that any file has of it."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from otel_ascend.bridge.names import operator_type
from otel_ascend.catalog import core
from otel_ascend.formats.spool import Cursor, Index, Spool
from otel_ascend.records import ABSENT, NO_STEP, Ints, Kernels, Operator

_MAX_CANDIDATES = 32
_MISMATCH = 1 << 61
_NAMESAKE_NS = 10**7  # The analysis counts a collective from its first transfer, a little later.


def _partners(rows: Kernels, others: Kernels, tolerance_ns: int, keys: Sequence[str]) -> Ints:
    """For each row, the other file's row that starts with it and is most like it, or ABSENT."""
    low = others.start_ns.searchsorted(rows.start_ns - tolerance_ns)
    high = others.start_ns.searchsorted(rows.start_ns + tolerance_ns, "right")
    best, best_cost = np.full(len(rows), ABSENT), np.full(len(rows), _MISMATCH)
    for offset in range(min(int((high - low).max()), _MAX_CANDIDATES)):
        place = np.minimum(low + offset, len(others) - 1)
        cost = abs(others.start_ns[place] - rows.start_ns) + abs(others.end_ns[place] - rows.end_ns)
        better = (low + offset < high) & (cost < best_cost)
        for key in keys:
            if key in rows.columns and key in others.columns:
                ours, theirs = rows.columns[key], others.columns[key][place]
                better &= (ours == theirs) | (ours == ABSENT) | (theirs == ABSENT)
        best[better], best_cost[better] = place[better], cost[better]
    return best


def _namesakes(rows: Kernels, others: Kernels) -> Ints:
    """For each collective, the other file's nearest one of the same name, or ABSENT."""

    def names(kernels: Kernels) -> list[str]:
        return [kernels.labels[n].name.rpartition("/")[2] for n in kernels.label.tolist()]

    places = defaultdict(list)
    for place, name in enumerate(names(others)):
        places[name].append(place)
    starts, found = others.start_ns.tolist(), []
    for name, start in zip(names(rows), rows.start_ns.tolist(), strict=True):
        after = bisect.bisect(places[name], start, key=starts.__getitem__)
        near = [(abs(starts[p] - start), p) for p in places[name][max(after - 1, 0) : after + 1]]
        found.append(min(near)[1] if near and min(near)[0] < _NAMESAKE_NS else ABSENT)
    return np.array(found)


def _combined(ours: Operator, theirs: Operator) -> Operator:
    attributes = tuple((dict(theirs.attributes) | dict(ours.attributes)).items())
    return Operator(ours.type or theirs.type, ours.name, ours.communication, attributes)


class Merged:
    """Reads the first spool forwards, filling in from the others what its rows lack."""

    def __init__(
        self, spools: Sequence[Spool[Kernels]], operators: Index[Operator], collectives: bool
    ) -> None:
        self._first, *self._others = map(Cursor, spools)
        self._operators, self._collectives = operators, collectives
        self._numbers: dict[tuple[int, ...], int] = {}

    def between(self, begin: int, end: int) -> Kernels | None:
        if not (rows := self._first.between(begin, end)):
            return None
        labels, lists = [rows.label], [rows.labels]
        for cursor in self._others:
            label = np.full(len(rows), ABSENT)
            if others := cursor.between(begin - _NAMESAKE_NS, end + _NAMESAKE_NS):
                partners = self._match(rows, others)
                rows = self._filled(rows, others, partners)
                label = np.append(others.label, ABSENT)[partners]
            labels.append(label)
            lists.append(others.labels if others else ())
        label = self._relabel(labels, lists)
        operators = self._operators.items_by_number
        return Kernels(
            rows.origin, operators, label, rows.step, rows.start_ns, rows.end_ns, rows.columns
        )

    def _match(self, rows: Kernels, others: Kernels) -> Ints:
        if not self._collectives:
            return _partners(rows, others, 2, (core.DEVICE_ID, core.STREAM_ID))
        # communication.json rounds its starts to floats.
        partners = _partners(rows, others, 250, (core.DEVICE_ID,))
        if (unmatched := partners == ABSENT).any() and others.labels[others.label[0]].name:
            partners[unmatched] = _namesakes(rows.take(unmatched), others)
        return partners

    def _filled(self, rows: Kernels, others: Kernels, partners: Ints) -> Kernels:
        columns, found = dict(rows.columns), partners != ABSENT
        for name, theirs in others.columns.items():
            if name == core.STREAM_ID and self._collectives:  # a lane of the viewer, no stream
                continue
            ours = columns.get(name)
            if ours is None:
                ours = np.full(len(rows), np.nan if theirs.dtype.kind == "f" else ABSENT)
            lacking = np.isnan(ours) if ours.dtype.kind == "f" else ours == ABSENT
            columns[name] = np.where(found & lacking, theirs[partners], ours)
        step = np.where(found & (rows.step == NO_STEP), others.step[partners], rows.step)
        return replace(rows, step=step, columns=columns)

    def _relabel(self, labels: list[Ints], lists: list[Sequence[Operator]]) -> Ints:
        """One operator for each combination of the files' operators."""
        index, first = labels[0], np.full(len(lists[0]), ABSENT)
        first[index] = np.arange(len(index))
        index, first = (np.cumsum(first != ABSENT) - 1)[index], first[first != ABSENT]
        for label in labels[1:]:
            _, first, index = np.unique(
                index << 32 | label + 1, return_index=True, return_inverse=True
            )
        combinations = list(zip(*(label[first].tolist() for label in labels), strict=True))
        for combination in combinations:
            if combination not in self._numbers:
                parts = [some[n] for some, n in zip(lists, combination, strict=True) if n != ABSENT]
                whole = functools.reduce(_combined, parts)
                if not whole.type:
                    name = whole.name.rpartition("/")[2] if whole.communication else whole.name
                    whole = whole._replace(type=operator_type(name))
                self._numbers[combination] = self._operators[whole]
        numbers = np.array([self._numbers[combination] for combination in combinations])
        return np.asarray(numbers[index])
