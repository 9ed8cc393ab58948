"""Moves old captures to the present."""

import pickle
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from otel_ascend.catalog.imported import JOBS_APART_NS, SHIFT
from otel_ascend.formats.spool import scratch_file
from otel_ascend.records import Batch, Dropped, Notice, Origin, Record, Samples, Steps


def extent(record: Record) -> tuple[int, int] | None:
    """A record's first and last time."""
    if isinstance(record, (Batch, Steps)):
        return (int(record.start_ns.min()), int(record.end_ns.max())) if len(record) else None
    if isinstance(record, Samples):
        return (int(record.time_ns[0]), int(record.time_ns[-1])) if len(record.time_ns) else None
    if isinstance(record, (Dropped, Notice)):
        return None
    return record.time_ns, record.time_ns


class Extents(dict[Origin, tuple[int, int]]):
    def include(self, record: Record) -> None:
        if not isinstance(record, Notice) and (span := extent(record)):
            first, last = self.get(record.origin, span)
            self[record.origin] = min(first, span[0]), max(last, span[1])


def _offsets(extents: Extents, now: int) -> dict[Origin, int]:
    """One offset for all origins that lie close in time, which makes the last of them end now."""
    offsets, offset, earliest = {}, 0, None
    for origin, (first, last) in sorted(extents.items(), key=lambda item: -item[1][1]):
        if earliest is None or earliest - last > JOBS_APART_NS:
            offset, earliest = now - last, first
        offsets[origin], earliest = offset, min(earliest, first)
    return offsets


def moved(record: Record, origin: Origin, offset: int) -> Record:
    if isinstance(record, Notice):
        return record
    if isinstance(record, (Batch, Steps)):
        start, end = record.start_ns + offset, record.end_ns + offset
        return replace(record, origin=origin, start_ns=start, end_ns=end)
    if isinstance(record, Samples):
        return record._replace(origin=origin, time_ns=[t + offset for t in record.time_ns])
    if isinstance(record, Dropped):
        return record._replace(origin=origin)
    return record._replace(origin=origin, time_ns=record.time_ns + offset)


def shifted_to_now(records: Iterable[Record]) -> Iterator[Record]:
    """The offset is known only at the end, so the records wait in a temporary file."""
    extents, count = Extents(), 0
    with scratch_file() as waiting:
        for record in records:
            extents.include(record)
            small = record.compact() if isinstance(record, Batch) else record
            pickle.dump(small, waiting, pickle.HIGHEST_PROTOCOL)
            count += 1
        offsets = _offsets(extents, time.time_ns())
        waiting.seek(0)
        for _ in range(count):
            record = pickle.load(waiting)
            if not isinstance(record, Notice) and record.origin in offsets:
                offset, old = offsets[record.origin], record.origin
                attributes = {**old.attributes, SHIFT: offset}
                record = moved(
                    record, Origin(f"{old.instance}-{offset:x}", old.rank, attributes), offset
                )
            yield record
