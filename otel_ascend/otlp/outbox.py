"""A node's recording seen as a queue: the requests that wait, and the cursors that pass them."""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from otel_ascend.errors import UserError, say
from otel_ascend.otlp.delivery import Delivery, read_delivery, write_delivery
from otel_ascend.otlp.segments import (
    MAX_FRAME_BYTES,
    Position,
    Signal,
    read_frames,
    segment_numbers,
    segment_path,
)

# Serialised requests concatenate into one, which lets a slow backend catch up. The size stays
# under the 1 MiB that nginx allows.
_JOINED_BYTES = 1 << 19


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
        self._first_cursors = self.delivery.cursors
        self._read_to: dict[tuple[Signal, int], int] = {}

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
        """What waits, each request with the position after it.

        Metrics are joined across ranks but not across time, since one old point makes Prometheus
        refuse a whole request.
        """
        joined_sources: set[bytes] = set()
        frames: list[bytes] = []
        size, end = 0, self.cursor(signal)
        for frame, position in read_frames(self.folder, signal, end, stop):
            sources = _metric_sources(frame) if signal == "metrics" else set()
            is_full = size + len(frame) > _JOINED_BYTES or sources & joined_sources
            if frames and (is_full or position.segment != end.segment):
                yield b"".join(frames), end
                frames, size, joined_sources = [], 0, set()
            joined_sources |= sources
            frames.append(frame)
            self._read_to[signal, position.segment] = position.offset
            size, end = size + len(frame), position
        if frames:
            yield b"".join(frames), end

    def is_evicted(self, signal: Signal, position: Position) -> bool:
        """If so the writer has counted it as dropped, and to send it would make that untrue."""
        return not segment_path(self.folder, signal, position.segment).exists()

    def unread_tails(self, signal: Signal) -> Iterator[tuple[Path, int, bool]]:
        """Once all is read: each file with bytes left over, how many, and whether it is damaged.

        A file that is not damaged merely ends within a frame.
        """
        first = self._first_cursors.get(signal, Position())
        for number in segment_numbers(self.folder, signal):
            if number < first.segment:
                continue
            start = first.offset if number == first.segment else 0
            offset = self._read_to.get((signal, number), start)
            path = segment_path(self.folder, signal, number)
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                left = file.seek(0, os.SEEK_END) - offset
                file.seek(offset)
                length = int.from_bytes(file.read(4), "big")
                is_damaged = left >= 4 and not 0 < length <= MAX_FRAME_BYTES
                if is_damaged or 0 < left < 4 + length:  # else it is new since we read
                    yield path, left, is_damaged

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


def _metric_sources(frame: bytes) -> set[bytes]:
    try:
        groups = ExportMetricsServiceRequest.FromString(frame).resource_metrics
    except DecodeError:
        return set()
    return {group.resource.SerializeToString() for group in groups}
