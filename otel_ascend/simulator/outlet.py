"""A simulated rank's rings. Unlike a job, it keeps what does not fit until the agent makes room."""

import functools
import json
import os
import platform
import shutil
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.probe import wire
from otel_ascend.probe.ring import ORDERED, RingWriter

# All rings together fit a container's default /dev/shm of 64 MB. Where there is more, a large job
# takes more, since the agent's cost is by the batch.
_PROBE_BYTES, _DEVICE_BYTES = 8 << 20, 24 << 20
_LEAST_BYTES = 8 << 10
_RANKS_IN_ONE_SHARE = 64


@functools.cache
def _shares(session: str, ranks: int) -> int:
    affordable = shutil.disk_usage(session).free // 4 // (_PROBE_BYTES + _DEVICE_BYTES)
    return max(min(ranks // _RANKS_IN_ONE_SHARE, affordable), 1)


def _size(total: int, session: str, ranks: int) -> int:
    return max(total * _shares(session, ranks) // max(ranks, 4), _LEAST_BYTES) & -8


class Outlet:
    def __init__(self, session: str, rank: int, ranks: int) -> None:
        path = os.path.join(session, f"simulated-{rank}")
        self.device = RingWriter(path + wire.DEVICE_SUFFIX, _size(_DEVICE_BYTES, session, ranks))
        self.probe = RingWriter(path + wire.RING_SUFFIX, _size(_PROBE_BYTES, session, ranks))
        # x86 keeps stores in order, so there frames need no checksum, as the shim's need none.
        self.device.words[ORDERED] = platform.machine() == "x86_64"
        self._waiting: deque[tuple[RingWriter, int, Any]] = deque()

    def put(self, ring: RingWriter, kind: int, payload: bytes | memoryview) -> None:
        self._waiting.append((ring, kind, payload))

    def put_rows(self, ring: RingWriter, kind: int, rows: NDArray[Any]) -> None:
        """The rows must stay as they are until `flush` is done."""
        most = ring.capacity // 4 // max(rows[:1].nbytes, 1)
        for first in range(0, len(rows), most):
            self.put(ring, kind, rows[first : first + most].reshape(-1).view(np.uint8).data)

    def say(self, message_type: str, **fields: Any) -> None:
        self.put(self.probe, wire.MESSAGE, json.dumps({"type": message_type, **fields}).encode())

    def flush(self) -> bool:
        """Writes what fits, and says whether that was all."""
        while self._waiting and self._waiting[0][0].fits(len(self._waiting[0][2])):
            ring, kind, payload = self._waiting.popleft()
            ring.write(kind, payload, wire.DROPPED_MESSAGES)
        return not self._waiting
