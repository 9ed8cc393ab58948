"""The Reporter that engines and scripts hand their data to. As in C, 0 is success and -1 not."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable

from otel_ascend.probe import wire
from otel_ascend.probe.ascend import profiling_wire
from otel_ascend.probe.ascend.profiling_channel import PIECE_BYTES, channel
from otel_ascend.probe.link import link

OK, FAILED = 0, -1
_TASKS_IN_FRAME = PIECE_BYTES // 32
_BAD_ARGUMENT = (TypeError, ValueError, OverflowError, AttributeError)


class Reporter:
    """A call goes to the device that was started last, unless it names another started one."""

    def __init__(self, device_for: Callable[[int | None], int | None]) -> None:
        self._device_for = device_for

    def report(self, tag: str | bytes, data: bytes | str, device_id: int | None = None) -> int:
        """Copies a payload, which may end anywhere and go on in the next call with its tag."""
        return self._report(profiling_wire.REPORT, tag, data, device_id)

    def report_name(self, task: str, name: str, device_id: int | None = None) -> int:
        """One whole `framework` entry, which no open payload runs into."""
        return self._report(profiling_wire.TASK_NAME, "framework", f"{name} {task};", device_id)

    def report_tasks(
        self,
        task_ids: Iterable[int],
        stream_ids: Iterable[int],
        start_ns: Iterable[int],
        end_ns: Iterable[int],
        device_id: int | None = None,
    ) -> int:
        """Kernels that ran, in four columns of one length. Times count from the epoch."""
        device = self._device_for(device_id)
        if device is None:
            return FAILED
        try:
            columns = [array("q", map(int, c)) for c in (task_ids, stream_ids, start_ns, end_ns)]
        except _BAD_ARGUMENT:
            return _refuse("reporter calls", "malformed", 1)
        count = len(columns[0])
        if any(len(column) != count for column in columns):
            return _refuse("reporter calls", "malformed", 1)
        for first in range(0, count, _TASKS_IN_FRAME):
            payload = b"".join(column[first : first + _TASKS_IN_FRAME] for column in columns)
            if not channel.send(profiling_wire.TASKS, device, b"", payload):
                return _refuse("kernels", "ring full", count - first)
        return OK

    def flush(self) -> int:
        """A call is in the agent's hands once it returns, so nothing is left to wait for."""
        return FAILED if self._device_for(None) is None else OK

    def _report(self, kind: int, tag: str | bytes, data: bytes | str, device_id: int | None) -> int:
        device = self._device_for(device_id)
        if device is None:
            return FAILED
        try:
            tag, data = _as_bytes(tag), _as_bytes(data)
        except _BAD_ARGUMENT:
            return _refuse("reporter calls", "malformed", 1)
        return send(kind, device, tag, data)


def send(kind: int, device: int, tag: bytes, payload: bytes) -> int:
    if kind != profiling_wire.REPORT and len(payload) > PIECE_BYTES:  # only a Report may be cut
        return _refuse("reporter calls", "malformed", 1)
    if channel.send(kind, device, tag, payload):
        return OK
    if link.ring is not None:
        link.ring.words[wire.DROPPED_REPORTS] += 1
    return FAILED


def _as_bytes(value: str | bytes) -> bytes:
    if isinstance(value, bytes):
        return value
    return value.encode() if isinstance(value, str) else memoryview(value).tobytes()


def _refuse(what: str, reason: str, amount: int) -> int:
    if link.ring is not None:
        link.message("dropped", what=what, reason=reason, amount=amount)
    return FAILED
