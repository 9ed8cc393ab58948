"""Lays out steps as traces: ids, parents, and the linked traces in which a large step continues."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from otel_ascend import ids
from otel_ascend.catalog import core
from otel_ascend.otlp.spans import SpanIds, encode_spans
from otel_ascend.records import Batch, Ints, Kernels, Label, Ranges

MAX_SPANS = 4000  # beyond this Jaeger's page crawls
_CHILDREN = MAX_SPANS - 1


def encode_traces(
    seed: int, roots: Ranges, ranges: Ranges, kernels: Kernels, failure: str | None = None
) -> Iterator[tuple[bytearray, int]]:
    """The `step` of a root is its key, and that of a range or kernel is its root's row.

    Phases come first in a trace, then kernels, then other ranges.
    """
    keys = roots.step.astype(np.uint64)
    is_phase = np.array([label.name in core.PHASES for label in ranges.labels], bool)[ranges.label]
    taken = np.zeros(len(roots), np.int64)
    range_place = np.empty(len(ranges), np.int64)
    range_place[is_phase] = _places(ranges.step[is_phase], taken)
    kernel_place = _places(kernels.step, taken)
    order = np.flatnonzero(~is_phase)
    order = order[np.argsort(ranges.start_ns[order], kind="stable")]
    range_place[order] = _places(ranges.step[order], taken)

    parts = np.maximum(1, -(-taken // _CHILDREN))
    first_trace = np.cumsum(parts) - parts
    root_of = np.repeat(np.arange(len(roots)), parts)
    part = np.arange(len(root_of)) - first_trace[root_of]
    high, low, span = ids.trace_ids(seed, keys[root_of], part.astype(np.uint64))

    def children(batch: Batch[Any], place: Ints) -> tuple[Ints, SpanIds]:
        trace = first_trace[batch.step]
        if len(root_of) > len(roots):
            trace, place = trace + place // _CHILDREN, place % _CHILDREN
        parent = span[trace]
        return trace, SpanIds(high[trace], low[trace], parent + place.view(np.uint64) + 1, parent)

    range_trace, range_ids = children(ranges, range_place)
    kernel_trace, kernel_ids = children(kernels, kernel_place)
    if len(order) and range_ids.parent is not None:
        outer = _enclosing(ranges, is_phase)
        nested = np.flatnonzero(~is_phase & (outer >= 0) & (range_trace[outer] == range_trace))
        range_ids.parent[nested] = range_ids.span[outer[nested]]

    main = (high[first_trace], low[first_trace], span[first_trace])
    yield from encode_spans(roots, SpanIds(*main), failure)
    if len(more := np.flatnonzero(part)):
        start, end = np.full(len(part), np.iinfo(np.int64).max), np.zeros(len(part), np.int64)
        for batch, trace in ((ranges, range_trace), (kernels, kernel_trace)):
            np.minimum.at(start, trace, batch.start_ns)
            np.maximum.at(end, trace, batch.end_ns)
        of = roots.take(root_of[more])
        number = {name: column for name, column in of.columns.items() if name == core.STEP_NUMBER}
        labels, label = [Label(core.CONTINUED)], np.zeros(len(more), np.int64)
        continued = Ranges(of.origin, labels, label, of.step, start[more], end[more], number)
        link = (main[0][root_of[more]], main[1][root_of[more]], main[2][root_of[more]])
        yield from encode_spans(continued, SpanIds(high[more], low[more], span[more], link=link))
    yield from encode_spans(ranges, range_ids)
    yield from encode_spans(kernels, kernel_ids)


def _places(row: Ints, taken: Ints) -> Ints:
    """Numbers the members of each row in their order, going on from `taken`, which it advances."""
    counts = np.bincount(row, minlength=len(taken))
    offsets = taken - (np.cumsum(counts) - counts)
    taken += counts
    if not (row[1:] < row[:-1]).any():
        return np.arange(len(row)) + offsets[row]
    place = np.empty(len(row), np.int64)
    place[np.argsort(row, kind="stable")] = np.arange(len(row))
    return place + offsets[row]


def _enclosing(ranges: Ranges, is_phase: Any) -> Ints:
    """For each range, the row of the innermost one around it on its thread, or -1."""
    count = len(ranges)
    thread = ranges.columns.get(core.THREAD_ID, np.zeros(count, np.int64))
    order = np.lexsort((~is_phase, -ranges.end_ns, ranges.start_ns, thread, ranges.step))
    end, thread, step = ranges.end_ns[order], thread[order], ranges.step[order]
    # In this order the parent is the nearest earlier row that ends no sooner. Each row follows
    # the candidate's own candidate, which doubles its reach with every round.
    outer = np.arange(count) - 1
    outer[1:][(thread[1:] != thread[:-1]) | (step[1:] != step[:-1])] = -1
    unsettled = np.flatnonzero(outer >= 0)
    while len(unsettled := unsettled[end[outer[unsettled]] < end[unsettled]]):
        outer[unsettled] = outer[outer[unsettled]]
        unsettled = unsettled[outer[unsettled] >= 0]
    enclosing = np.empty(count, np.int64)
    enclosing[order] = np.where(outer >= 0, order[outer], -1)
    return enclosing
