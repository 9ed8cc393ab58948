"""Reads one live process: its rings, where it is now, and how it ended."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from otel_ascend.agent.probe_frames import ProbeDecoder
from otel_ascend.bridge import stream
from otel_ascend.catalog import core
from otel_ascend.probe import wire
from otel_ascend.probe.ring import RingReader
from otel_ascend.records import Dropped, Ended, Origin, Pulse, Record, Steps

_PHASES = {code: name for name, code in wire.PHASE_CODES.items()}
_FULL = "the agent fell behind the job"
_COUNTERS = {
    wire.RING_SUFFIX: {word: (what, _FULL) for word, what in wire.DROP_WORDS.items()},
    wire.DEVICE_SUFFIX: {word: (what, _FULL) for word, what in stream.DROP_WORDS.items()},
}
_CORRUPT = -1

Frames = list[tuple[int, bytes]]


class Process:
    """The rings of one name. It is a rank once it has said hello."""

    def __init__(self) -> None:
        self.rings: dict[Path, RingReader] = {}
        self.rank: Rank | None = None
        self._early: Frames = []

    def fill(self) -> float:
        return max((ring.fill() for ring in self.rings.values()), default=0)

    def attach(self, paths: list[Path]) -> None:
        for path in paths:
            if path not in self.rings:
                self.rings[path] = RingReader(str(path))

    def read(self) -> Frames:
        # The probe's ring comes last, so that it holds the step of every kernel read before it.
        order = sorted(self.rings, key=lambda path: (path.suffix == wire.RING_SUFFIX, path))
        frames = self._early + [frame for path in order for frame in self.rings[path].read()]
        self._early = []
        if self.rank is None:
            messages = (json.loads(body) for kind, body in frames if kind == wire.MESSAGE)
            if hello := next((m for m in messages if m["type"] == "hello"), None):
                attributes = {core.PID: hello["pid"], **hello.get("attributes", {})}
                own = tuple(hello.get("own", ()))
                origin = Origin(hello["instance"], hello["rank"], attributes, own)
                self.rank = Rank(origin, hello["pid"], hello.get("epoch_ns"), self.rings)
            else:
                self._early = frames
        return frames


class Rank:
    def __init__(
        self, origin: Origin, pid: int, epoch_ns: int | None, rings: dict[Path, RingReader]
    ) -> None:
        self.origin, self.pid = origin, pid
        self.simulated = epoch_ns is not None
        self._rings = rings
        self._decoder = ProbeDecoder(origin)
        self._decoder.epoch_ns = epoch_ns or 0
        self._stream = stream.DeviceStream(origin)
        self._counted: dict[tuple[Path, int], int] = {}
        self._born = _birth(pid)

    def is_alive(self) -> bool:
        return self.simulated or (self._born is not None and _birth(self.pid) == self._born)

    def advance(self, frames: Frames, epoch_ns: int, now_ns: int, final: bool) -> list[Record]:
        decoder, header = self._decoder, self._header()
        if self.simulated:
            now_ns = int(decoder.wall(header[wire.SIMULATED_NOW]))
        else:
            decoder.epoch_ns = epoch_ns
        records = [*self._decode(frames), *self._drops()]
        key, open_step = int(header[wire.KEY]), None
        if header[wire.STEP_START] and key > decoder.last_key:
            open_step = key, int(decoder.wall(header[wire.STEP_START]))
        if final and open_step:
            records += self._close_open_step(header, open_step, now_ns)
        device = [frame for frame in frames if frame[0] >= wire.FIRST_BRIDGE_KIND]
        records = self._stream.advance(records, device, None if final else open_step, now_ns, final)
        records = decoder.settle(records, now_ns, final)
        if final:
            return [*records, Ended(self.origin, now_ns)]
        number, phase = key + int(header[wire.NUMBER_SHIFT]), _PHASES.get(header[wire.PHASE])
        since = int(decoder.wall(header[wire.PHASE_START]))
        start_ns = open_step[1] if open_step else 0
        return [*records, Pulse(self.origin, now_ns, number, start_ns, phase, since)]

    def _header(self) -> list[float]:
        """A process with no Python has no probe, and so is in no step."""
        rings = (ring for path, ring in self._rings.items() if path.suffix == wire.RING_SUFFIX)
        return next((list(ring.reals) for ring in rings), [0.0] * (wire.SIMULATED_NOW + 1))

    def _decode(self, frames: Frames) -> Iterator[Record]:
        for kind, payload in frames:
            if kind == wire.MESSAGE and (record := self._decoder.message(json.loads(payload))):
                yield record
        if ranges := [payload for kind, payload in frames if kind == wire.RANGE]:
            yield self._decoder.ranges(ranges)
        if times := [payload for kind, payload in frames if kind == wire.TIMES]:
            yield from self._decoder.times(times)

    def _drops(self) -> Iterator[Dropped]:
        for path, ring in self._rings.items():
            totals = [(w, ring.words[w], *cause) for w, cause in _COUNTERS[path.suffix].items()]
            totals.append((_CORRUPT, ring.corrupt, "stretches of a ring", "overwritten memory"))
            for word, total, what, reason in totals:
                if total and (amount := total - self._counted.get((path, word), 0)) > 0:
                    self._counted[path, word] = total
                    yield Dropped(self.origin, what, reason, amount)

    def _close_open_step(
        self, header: list[float], open_step: tuple[int, int], now_ns: int
    ) -> Iterator[Steps]:
        key, start_ns = open_step
        end_ns, failure = int(self._decoder.wall(header[wire.COMPLETE_AT])), None
        if not header[wire.COMPLETE_AT]:
            if self.is_alive() and not self.simulated:  # it outlives the launcher, and us
                return
            phase = _PHASES.get(header[wire.PHASE])
            end_ns, failure = now_ns, f"the process ended in {phase or 'this step'}"
        columns = (key, key + int(header[wire.NUMBER_SHIFT]), start_ns, max(start_ns, end_ns))
        keys, numbers, starts, ends = (np.array([value]) for value in columns)
        yield Steps(self.origin, keys, numbers, starts, ends, failure=failure)


def _birth(pid: int) -> int | None:
    """The clock tick at which a running process began, which tells it from a later one."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] in b"ZX" else int(fields[19])
