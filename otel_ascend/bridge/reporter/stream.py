"""The reporter calls of one live rank, as records."""

import itertools
import json
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.bridge.reporter.decoder import Decoder
from otel_ascend.bridge.reporter.descriptions import parse_name
from otel_ascend.bridge.reporter.join import Join
from otel_ascend.bridge.reporter.tasks import decode_tasks
from otel_ascend.catalog import core, reporter
from otel_ascend.probe.ascend import profiling_wire as wire
from otel_ascend.records import NO_STEP, Dropped, Ints, Label, Notice, Origin, Ranges, Record

HOLD_NS = 15 * 10**9  # how long a task waits for its name and step, and a step for its tasks
MAX_DEVICES = 64
_HEAD = wire.CALL_HEAD.size
_ESTIMATED = Notice(
    "reporter calls gave times on the device's counter: durations are exact, but their place on"
    " the wall clock is estimated from when they arrived"
)


@dataclass
class _Device:
    decoder: Decoder
    session: dict[str, Any] | None = None
    turns: deque[tuple[int, int]] = field(default_factory=deque)  # by the time they were reached
    old_turn: int = 0
    anchored: bool = False

    def release(self, now_ns: int, final: bool) -> Iterator[Record]:
        join = self.decoder.join
        if final:
            self.decoder.finish()
            self.turns.clear()
            self.old_turn = join.turn
        elif join.turn > (self.turns[-1][1] if self.turns else self.old_turn):
            self.turns.append((now_ns, join.turn))
            if not self.anchored:
                self._estimate_clock(now_ns)
        while self.turns and self.turns[0][0] <= now_ns - HOLD_NS:
            self.old_turn = self.turns.popleft()[1]
        if final and not self.anchored:
            self._estimate_clock(now_ns)
        records = [*join.release_tasks(self.old_turn, final), *join.release_steps(self.old_turn)]
        if records and join.shift_ns and not self.anchored:
            self.anchored = True
            yield _ESTIMATED
        yield from records

    def _estimate_clock(self, now_ns: int) -> None:
        """Nothing arrives before it happens, so the smallest shift is the closest."""
        join = self.decoder.join
        if join.latest_device_ns:
            shift = now_ns - join.latest_device_ns
            join.shift_ns = min(join.shift_ns or shift, shift)


class ReporterStream:
    """Set `framework_steps` once the probe has seen a step: step marks then make no steps."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.framework_steps = False
        self._devices: dict[int, _Device] = {}
        self._stepping: int | None = None  # the one device whose marks are the rank's steps
        self._refused: Counter[tuple[str, str]] = Counter()

    def advance(self, frames: list[tuple[int, bytes]], now_ns: int, final: bool) -> list[Record]:
        records: list[Record] = []
        for (kind, head), run in itertools.groupby(frames, lambda f: (f[0], f[1][:_HEAD])):
            records += self._read(kind, head, [frame[_HEAD:] for _, frame in run], now_ns)
        for number, device in self._devices.items():
            if final:
                records += self._stop(number, now_ns, now_ns)
            else:
                records += self._release(number, now_ns, final=False)
            self._refused["reporter calls", "malformed"] += device.decoder.take_refused()
        records += [Dropped(self.origin, *why, n) for why, n in self._refused.items() if n]
        self._refused.clear()
        return records

    def awaited(self, start_ns: Ints, end_ns: Ints) -> NDArray[np.bool_]:
        """Whether each stretch of time has a task that still waits for its name."""
        waits = np.zeros(len(start_ns), bool)
        for device in self._devices.values():
            held = np.sort(device.decoder.join.held_starts())
            waits |= held.searchsorted(start_ns) < held.searchsorted(end_ns)
        return waits

    def _read(self, kind: int, head: bytes, payloads: list[bytes], now_ns: int) -> list[Record]:
        number, tag = wire.CALL_HEAD.unpack(head)
        if number not in self._devices:
            if len(self._devices) == MAX_DEVICES:
                self._refused["reporter calls", "too many devices"] += len(payloads)
                return []
            join = Join(self.origin, number if number >= 0 else None)
            self._devices[number] = _Device(Decoder(join))
        decoder = self._devices[number].decoder
        if kind != wire.REPORT:
            return [r for payload in payloads for r in self._call(kind, number, payload, now_ns)]
        if stream := wire.stream_of(tag.partition(b"\0")[0].decode(errors="replace")):
            decoder.feed(stream, payloads)
        else:
            self._refused["reporter calls", "unknown tag"] += len(payloads)
        return []

    def _call(self, kind: int, number: int, payload: bytes, now_ns: int) -> Iterator[Record]:
        device = self._devices[number]
        if kind == wire.TASKS:
            rows, impossible = decode_tasks(payload)
            device.decoder.join.add_tasks(rows)
            self._refused["kernels", "impossible ids or times"] += impossible
        elif kind == wire.TASK_NAME:
            try:
                device.decoder.join.name(parse_name(payload[:-1].decode()))
            except ValueError:
                self._refused["reporter calls", "malformed"] += 1
        elif kind == wire.STARTED:
            device.session = json.loads(payload)
        elif kind == wire.STOPPED:
            yield from self._stop(number, json.loads(payload)["time_ns"], now_ns)

    def _release(self, number: int, now_ns: int, final: bool) -> Iterator[Record]:
        device = self._devices[number]
        join = device.decoder.join
        if self._stepping is None and join.marks.running:
            self._stepping = number
        join.gives_steps = not self.framework_steps and self._stepping in (None, number)
        return device.release(now_ns, final)

    def _stop(self, number: int, end_ns: int, now_ns: int) -> Iterator[Record]:
        yield from self._release(number, now_ns, final=True)
        device = self._devices[number]
        device.decoder.join.marks.restart()
        session, device.session = device.session, None
        if session:
            attributes = (
                (reporter.JOB_ID, session["job"]),
                (core.DEVICE_ID, number),
                (reporter.FEATURES, tuple(session["features"])),
                (reporter.ENGINES, tuple(session["engines"])),
                (reporter.START_CONFIG, session["config"]),
            )
            start_ns = session["time_ns"]
            row = np.array([[0], [NO_STEP], [start_ns], [max(start_ns, end_ns)]])
            yield Ranges(self.origin, [Label(reporter.SESSION, attributes)], *row)
