"""The ring's fast way in, for the one frame that every step writes."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable
from typing import Any

from otel_ascend.probe import wire
from otel_ascend.probe.ring import HEAD, HEADER_BYTES, ORDERED, TAIL, RingWriter

# x86 makes stores visible in their order, so a reader that sees HEAD sees the frame.
_STORES_ARE_ORDERED = os.uname().machine == "x86_64"


def pack(rows: list[float]) -> bytes:
    return struct.pack(f"{len(rows)}d", *rows)


class _Layouts(dict[int, tuple[Callable[..., None], int, int]]):
    """By count of numbers: what packs the frame, its first word and its size."""

    def __missing__(self, count: int) -> Any:
        frame = struct.Struct(f"q{count}d")
        self[count] = (frame.pack_into, count * 8 << 8 | wire.TIMES, frame.size)
        return self[count]


class RowWriter(RingWriter):
    def __init__(self, path: str, capacity: int) -> None:
        super().__init__(path, capacity)
        self.words[ORDERED] = _STORES_ARE_ORDERED
        self._layouts = _Layouts()
        self._lap = 0  # the position at which the current lap began
        self._clear_until = 0  # frames up to here need no thought of room or of the lap's end

    def write_step(self, rows: list[float]) -> None:
        pack_into, word, size = self._layouts[len(rows)]
        if self._lock.acquire(False):
            try:
                end = self._head + size
                if end <= self._clear_until and not self._waiting:
                    pack_into(self._map, self._head - self._lap + HEADER_BYTES, word, *rows)
                    self.words[HEAD] = self._head = end
                    return
            finally:
                self._lock.release()
        self.write(wire.TIMES, pack(rows), wire.DROPPED_STEPS)
        if _STORES_ARE_ORDERED:
            self._lap = self._head // self.capacity * self.capacity
            self._clear_until = min(self._lap, self.words[TAIL]) + self.capacity
