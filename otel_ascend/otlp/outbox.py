"""A node's recording seen as a queue: the requests that wait, and the cursors that pass them."""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from otel_ascend.errors import UserError, say
from otel_ascend.otlp.delivery import Delivery, read_delivery, write_delivery
from otel_ascend.otlp.segments import Position, Signal, read_frames

# Serialised requests concatenate into one, which lets a slow backend catch up. The size stays
# under the 1 MiB that nginx allows. Metrics stay apart, since one old point would make Prometheus
# refuse all that it was joined with.
_JOINED_BYTES = {"traces": 1 << 19, "logs": 1 << 19, "metrics": 0}


class Outbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock_file: int | None = None
        self._writing = threading.Lock()
        self._said_unwritable = False
        self.is_ours = self._lock()
        try:
            self.delivery = read_delivery(folder)  # replaced whole, so any thread may read it
        except (UserError, OSError) as error:
            say(f"delivery starts from the beginning, since {error}")
            self.delivery = Delivery()

    def _lock(self) -> bool:
        """False if another sender has the folder. One that cannot be locked is still sent."""
        with contextlib.suppress(OSError):
            self._lock_file = os.open(self.folder / "delivery.lock", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    def cursor(self, signal: Signal) -> Position:
        return self.delivery.cursors.get(signal, Position())

    def requests(self, signal: Signal, stop: Position | None) -> Iterator[tuple[bytes, Position]]:
        """What waits, each request with the position after it."""
        frames: list[bytes] = []
        size, end = 0, self.cursor(signal)
        for frame, position in read_frames(self.folder, signal, end, stop):
            if frames and size + len(frame) > _JOINED_BYTES[signal]:
                yield b"".join(frames), end
                frames, size = [], 0
            frames.append(frame)
            size, end = size + len(frame), position
        if frames:
            yield b"".join(frames), end

    def advance(self, signal: Signal, position: Position, rejected: int) -> None:
        with self._writing:
            if not self.is_ours:
                return
            counts = dict(self.delivery.rejected)
            if rejected:
                counts[signal] = counts.get(signal, 0) + rejected
            self.delivery = Delivery({**self.delivery.cursors, signal: position}, counts)
            try:
                write_delivery(self.folder, self.delivery)
            except OSError as error:
                if not self._said_unwritable:
                    self._said_unwritable = True
                    say(
                        f"cannot note in {self.folder} what is delivered ({error.strerror}), "
                        "so a later `send` may repeat it"
                    )

    def close(self) -> None:
        with self._writing:
            self.is_ours = False
            if self._lock_file is not None:
                os.close(self._lock_file)
                self._lock_file = None
