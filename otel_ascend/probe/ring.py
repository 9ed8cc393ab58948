"""A shared-memory ring of frames: one process writes and never waits, the agent reads.

The file is a header of 8-byte little-endian words, then the frames. HEAD and TAIL count bytes
ever written and released. A frame is a u32 of `length << 8 | kind`, a u32 check, and the payload
padded to 8 bytes. No frame wraps: kind 0 fills the end of a lap.

Python has no memory barrier, so on aarch64 the reader may see HEAD before the frame. The check
is the payload's CRC-32, seeded with the frame's position and first word, so that neither a torn
frame nor one from the lap before passes. A native writer that publishes HEAD with a release
store sets ORDERED and writes no checks.
"""

from __future__ import annotations

import mmap
import os
import struct
import threading
from collections import deque
from zlib import crc32

HEADER_BYTES = 512
HEAD, ORDERED, TAIL = 0, 1, 8  # TAIL has a cache line of its own
FIRST_FREE_WORD = 16
PADDING = 0
MAX_PAYLOAD = (1 << 24) - 1
_FRAME = struct.Struct("<II")


class _Mapping:
    def __init__(self, descriptor: int) -> None:
        self._map = mmap.mmap(descriptor, 0)
        self.capacity = len(self._map) - HEADER_BYTES
        header = memoryview(self._map)[:HEADER_BYTES]
        self.words = header.cast("q")
        self.reals = header.cast("d")


class RingWriter(_Mapping):
    def __init__(self, path: str, capacity: int) -> None:
        draft = path + ".new"
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # Touching an unbacked page of a full /dev/shm would kill the job with SIGBUS.
            os.posix_fallocate(descriptor, 0, HEADER_BYTES + capacity)
            super().__init__(descriptor)
            os.rename(draft, path)
        except OSError:
            os.unlink(draft)
            raise
        finally:
            os.close(descriptor)
        self._head = 0
        self._lock = threading.Lock()
        self._waiting: deque[tuple[int, bytes, int]] = deque()

    def fits(self, length: int) -> bool:
        """Whether a payload is sure of a place, for writers that may wait."""
        return self._head + 2 * (length + 16) - self.words[TAIL] <= self.capacity

    def write(self, kind: int, payload: bytes, drop_word: int) -> None:
        """Appends a frame or, with no room for it, adds one to the header's `drop_word`."""
        waiting = self._waiting
        waiting.append((kind, payload, drop_word))
        # Whoever holds the lock writes ours too. To wait for it could deadlock, since a signal
        # handler or finalizer may have interrupted its holder.
        while waiting and self._lock.acquire(False):
            try:
                if waiting:
                    self._put(*waiting.popleft())
            finally:
                self._lock.release()

    def _put(self, kind: int, payload: bytes, drop_word: int) -> None:
        words, length, head = self.words, len(payload), self._head
        size = (length + 15) & -8
        offset = head % self.capacity
        skip = self.capacity - offset if offset + size > self.capacity else 0
        if head + skip + size - words[TAIL] > self.capacity or length > MAX_PAYLOAD:
            words[drop_word] += 1
            return
        if skip:
            _FRAME.pack_into(self._map, HEADER_BYTES + offset, PADDING, head & 0xFFFFFFFF)
            head += skip
            offset = 0
        word = length << 8 | kind
        offset += HEADER_BYTES + 8
        check = 0 if words[ORDERED] else crc32(payload, head + word)
        _FRAME.pack_into(self._map, offset - 8, word, check)
        self._map[offset : offset + length] = payload
        words[HEAD] = self._head = head + size


class RingReader(_Mapping):
    """Reading does not free space: `release` does, once what was read is safe elsewhere."""

    def __init__(self, path: str, position: int | None = None) -> None:
        with open(path, "r+b") as file:
            super().__init__(file.fileno())
        self._path = path
        self.position = self.words[TAIL] if position is None else position
        self.corrupt = 0
        self._stuck_at = -1

    def __reduce__(self) -> tuple[object, ...]:
        return RingReader, (self._path, self.position), {"corrupt": self.corrupt}

    def fill(self) -> float:
        return (self.words[HEAD] - self.words[TAIL]) / self.capacity

    def read(self) -> list[tuple[int, bytes]]:
        """The whole frames not yet read, as kind and payload."""
        frames = []
        head, position, capacity = self.words[HEAD], self.position, self.capacity
        ordered = self.words[ORDERED]
        while position < head <= position + capacity:
            offset = position % capacity
            word, check = _FRAME.unpack_from(self._map, HEADER_BYTES + offset)
            length = word >> 8
            size = (length + 15) & -8 if word else capacity - offset
            start = HEADER_BYTES + offset + 8
            payload = self._map[start : start + length]
            if offset + size > capacity or position + size > head:
                break
            if not ordered and crc32(payload, position + word) != check:
                break
            if word:
                frames.append((word & 0xFF, payload))
            position += size
        if position < head:
            # A torn frame is whole by the next read. One that is not has been overwritten.
            if position == self._stuck_at:
                self.corrupt += 1
                position = head & -8
            self._stuck_at = position
        self.position = position
        return frames

    def release(self) -> None:
        self.words[TAIL] = self.position
        self._map.madvise(mmap.MADV_DONTNEED)  # or each ring counts in our memory too
