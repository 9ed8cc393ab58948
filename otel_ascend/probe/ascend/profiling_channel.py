"""Carries reporter calls to the agent, in rings of their own so that they crowd out no step."""

from __future__ import annotations

import os
import threading

from otel_ascend.probe import wire
from otel_ascend.probe.ascend.profiling_wire import CALL_HEAD
from otel_ascend.probe.link import link
from otel_ascend.probe.ring import RingWriter

# We may not wait for the agent, so a burst that fills one ring moves on to a larger one for good.
RING_SIZES = (2 << 20, 16 << 20, 64 << 20)
PIECE_BYTES = 256 << 10


class Channel:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        link.on_leave.insert(0, self._reset)

    def _reset(self) -> None:
        self._ring: RingWriter | None = None
        self._rings = 0
        self._lock = threading.RLock()

    def send(self, kind: int, device: int, tag: bytes, payload: bytes) -> bool:
        """False if there was no room. With no agent, nobody is there to miss a call."""
        if link.ring is None:
            return True
        head = CALL_HEAD.pack(device, tag)
        with self._lock:
            ring = self._ring_for(len(head) + len(payload))
            if ring is None:
                return False
            if len(payload) <= PIECE_BYTES:
                ring.write(kind, head + payload, wire.DROPPED_REPORTS)
                return True
            for start in range(0, len(payload), PIECE_BYTES):
                ring.write(kind, head + payload[start : start + PIECE_BYTES], wire.DROPPED_REPORTS)
        return True

    def _ring_for(self, length: int) -> RingWriter | None:
        # `fits` allows for twice its argument, in case of a wrap. Only one piece can meet that.
        needed = (length + length // 1000 + min(length, PIECE_BYTES)) // 2 + 64
        while self._ring is None or not self._ring.fits(needed):
            if self._rings == len(RING_SIZES):
                return None
            size = RING_SIZES[self._rings]
            try:
                space = os.statvfs(os.path.dirname(link.path))
                if size > space.f_bavail * space.f_frsize // 2:  # loader workers need it too
                    return None
                path = f"{link.path}.reporter{self._rings}{wire.DEVICE_SUFFIX}"
                self._ring = RingWriter(path, size)
            except OSError:
                return None
            self._rings += 1
        return self._ring


channel = Channel()
