"""Writes one node's recording and keeps it under its cap."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from numpy.typing import NDArray

from otel_ascend.otlp.delivery import read_delivery
from otel_ascend.otlp.segments import (
    ITEMS,
    SIGNALS,
    Position,
    Signal,
    count_items,
    read_frames,
    segment_numbers,
    segment_path,
)
from otel_ascend.otlp.tables import HEADERS, Table

_NOUNS = ITEMS | {"samples": "sample rows", "steps": "step rows"}
# In the order of eviction, with the share of the cap that each series keeps whatever the others
# need. Without it a month of metrics would leave no room for the trace of the last slow step.
_RESERVED = {"traces": 0.2, "metrics": 0.2, "samples": 0.1, "steps": 0.3, "logs": 0.1}
_MAX_SEGMENT_BYTES = 16 << 20

Bytes = bytes | bytearray | memoryview


@dataclass
class _Segment:
    number: int
    size: int = 0
    items: int = 0


class Recording:
    """Pickles as the lengths of its files, so `rewind` can take back what was written since."""

    def __init__(self, folder: Path, max_bytes: int | None) -> None:
        self.folder = folder
        self.losses: Counter[tuple[str, str]] = Counter()
        self.aged_out: Counter[str] = Counter()
        self.error: str | None = None
        self._max_bytes = max_bytes
        self._segment_bytes = min(_MAX_SEGMENT_BYTES, (max_bytes or 1 << 40) // 32)
        self._series = {name: [_Segment(1)] for name in _RESERVED}
        self._size = 0

    def write_frame(self, signal: Signal, parts: Sequence[Bytes], items: int) -> None:
        self._append(signal, [sum(map(len, parts)).to_bytes(4, "big"), *parts], items)

    def write_rows(self, table: Table, rows: NDArray[Any]) -> None:
        header = b"" if self._series[table][-1].size else HEADERS[table]
        self._append(table, [header, rows.tobytes()], len(rows))

    def ends(self) -> dict[Signal, Position]:
        last = {signal: self._series[signal][-1] for signal in SIGNALS}
        return {signal: Position(end.number, end.size) for signal, end in last.items()}

    def rewind(self) -> None:
        """Removes what a dead agent wrote after this state was saved: it will be written again."""
        for name, segments in self._series.items():
            known, numbers = segments[-1], segment_numbers(self.folder, name)
            for number in numbers:
                path = segment_path(self.folder, name, number)
                with contextlib.suppress(OSError):
                    if number >= known.number:
                        os.truncate(path, known.size if number == known.number else 0)
            # A fresh segment, since a sender's cursor may lie in what was just removed.
            segments.append(_Segment(max(known.number, *numbers, 0) + 1))

    def _append(self, name: str, parts: list[Bytes], items: int) -> None:
        segment = self._series[name][-1]
        size = sum(map(len, parts))
        try:
            _write_at(segment_path(self.folder, name, segment.number), segment.size, parts, size)
        except OSError as error:
            self.error = error.strerror
            self.losses[_NOUNS[name], "the recording could not be written"] += items
            return
        segment.size += size
        segment.items += items
        self._size += size
        if segment.size >= self._segment_bytes:
            self._series[name].append(_Segment(segment.number + 1))
        while self._max_bytes and self._size > self._max_bytes and self._evict(self._max_bytes):
            pass

    def _evict(self, cap: int) -> bool:
        """Removes one oldest segment: a delivered one if there is any, since that is no loss."""
        cursors = read_delivery(self.folder).cursors
        candidates = [
            name
            for name, segments in self._series.items()
            if len(segments) > 1 and sum(s.size for s in segments) > cap * _RESERVED[name]
        ]
        if not candidates:
            return False

        def delivered(name: str) -> bool:
            oldest = self._series[name][0]
            return cursors.get(name, Position()) >= (oldest.number, oldest.size)

        name = next(filter(delivered, candidates), candidates[0])
        lost = 0 if delivered(name) else self._undelivered(name, cursors.get(name, Position()))
        oldest = self._series[name].pop(0)
        with contextlib.suppress(OSError):
            segment_path(self.folder, name, oldest.number).unlink()
        self._size -= oldest.size
        self.losses += Counter({(_NOUNS[name], "the recording's size cap"): lost})
        self.aged_out += Counter({_NOUNS[name]: oldest.items - lost})
        return True

    def _undelivered(self, name: str, cursor: Position) -> int:
        oldest = self._series[name][0]
        if cursor.segment < oldest.number:
            return oldest.items
        signal = cast(Signal, name)
        frames = read_frames(self.folder, signal, cursor, Position(oldest.number, oldest.size))
        return sum(count_items(signal, frame) for frame, _ in frames)


def _write_at(path: Path, offset: int, parts: list[Bytes], size: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        written = os.pwritev(descriptor, parts, offset)
        while written < size:  # a short write gives no reason; the next one does
            written += os.pwrite(descriptor, b"".join(parts)[written:], offset + written)
    except OSError:
        os.ftruncate(descriptor, offset)
        raise
    finally:
        os.close(descriptor)
