"""Reads one live process: its rings, where it is now, and how it ended."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from otel_ascend.agent.probe_frames import ProbeDecoder
from otel_ascend.agent.process_end import ProcessEnd
from otel_ascend.agent.vitals import Vitals
from otel_ascend.bridge import stream
from otel_ascend.catalog import core, stalls
from otel_ascend.diagnose.stall_signs import Exit, Position
from otel_ascend.probe import wire
from otel_ascend.probe.ring import RingReader
from otel_ascend.records import Dropped, Ended, Fact, Origin, Pulse, Record, Steps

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
        self._end: ProcessEnd | None = None

    def fill(self) -> float:
        return max((ring.fill() for ring in self.rings.values()), default=0)

    def attach(self, paths: list[Path]) -> None:
        for path in paths:
            if path not in self.rings:
                self.rings[path] = RingReader(str(path))
            # Not left until its hello is read, by when it may be dead.
            if self._end is None and (pid := path.name.partition("-")[0]).isdecimal():
                self._end = ProcessEnd(int(pid), path.with_suffix(""))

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
                epoch_ns, end = hello.get("epoch_ns"), self._end
                if epoch_ns is None and end is None:
                    end = ProcessEnd(hello["pid"], next(iter(self.rings)).with_suffix(""))
                self.rank = Rank(origin, hello["pid"], epoch_ns, self.rings, end)
            else:
                self._early = frames
        return frames


class Rank:
    def __init__(
        self,
        origin: Origin,
        pid: int,
        epoch_ns: int | None,
        rings: dict[Path, RingReader],
        end: ProcessEnd | None,
    ) -> None:
        self.origin, self.pid = origin, pid
        self.simulated = epoch_ns is not None
        self._rings = rings
        self._decoder = ProbeDecoder(origin)
        self._decoder.epoch_ns = epoch_ns or 0
        self._stream = stream.DeviceStream(origin)
        self._counted: dict[tuple[Path, int], int] = {}
        self._end = None if self.simulated else end
        self._vitals = Vitals(pid, self.simulated)
        self._leaving: Fact | None = None
        self._said_goodbye = False

    def is_alive(self) -> bool:
        end, explained = self._end, self._said_goodbye or self._leaving
        return end is None or end.running() or (not explained and end.awaits_note())

    def advance(self, frames: Frames, epoch_ns: int, now_ns: int, final: bool) -> list[Record]:
        decoder, header = self._decoder, self._header()
        if self.simulated:
            now_ns = int(decoder.wall(header[wire.SIMULATED_NOW]))
        else:
            decoder.epoch_ns = epoch_ns
        was_leaving = self._leaving
        records = [*self._decode(frames), *self._drops()]
        still = None if self._leaving else self._vitals.read(records, header)
        oom_killed = bool(self._end and self._end.oom_kills.just_now())
        key, open_step = int(header[wire.KEY]), None
        if header[wire.STEP_START] and key > decoder.last_key:
            open_step = key, int(decoder.wall(header[wire.STEP_START]))
        if final and open_step:
            records += self._close_open_step(header, open_step, now_ns)
        device = [frame for frame in frames if frame[0] >= wire.FIRST_BRIDGE_KIND]
        records = self._stream.advance(records, device, None if final else open_step, now_ns, final)
        records = decoder.settle(records, now_ns, final)
        if not final or (self.simulated and still):
            records.append(self._pulse(header, open_step[1] if open_step else 0, now_ns))
            if still:
                records.append(Fact(self.origin, stalls.STILL_FACT, now_ns, {"still": still}))
        if (final or self._leaving is not was_leaving) and (
            end := self._exit(header, now_ns, final, oom_killed)
        ):
            records.append(Fact(self.origin, stalls.EXIT_FACT, now_ns, {"exit": end}))
        return [*records, Ended(self.origin, now_ns)] if final else records

    def _pulse(self, header: list[float], step_start_ns: int, now_ns: int) -> Pulse:
        position, wall = Position.of(header), self._decoder.wall
        return Pulse(
            self.origin,
            now_ns,
            int(header[wire.KEY] + header[wire.NUMBER_SHIFT]),
            step_start_ns,
            position.phase,
            int(wall(header[wire.PHASE_START])),
            position.collectives,
            int(wall(header[wire.WAITING_SINCE])) if position.in_collective else 0,
        )

    def _exit(self, header: list[float], now_ns: int, final: bool, oom: bool) -> Exit | None:
        """What the rank said as it left comes first: a launcher may kill it on its way out."""
        said = self._leaving.data if self._leaving else {}
        position = Position.of(said.get("header", header))
        status = said.get("code", 0 if self._said_goodbye else None)
        if self._end is None:
            return Exit(position, now_ns, now_ns, status, asked=False, simulated=True)
        time_ns, ended_ns = self._leaving.time_ns if self._leaving else now_ns, None
        if final and not self._end.running():
            note = self._end.own_status()
            ended_ns = int(self._decoder.wall(note.time if note else self._end.gone_at))
            if not (status and note and note.status):
                status = (
                    note.status if note else self._end.job_status() if status is None else status
                )
            time_ns = time_ns if said.get("code") else ended_ns
        elif not said:  # it outlives the launcher, and us
            return None
        when = (time_ns - self._decoder.epoch_ns) / 1e9
        asked = said.get("asked") or self._end.was_asked(status, when)
        errors, frames = said.get("errors", ()), said.get("frames", ())
        return Exit(position, time_ns, ended_ns, status, asked, oom, errors, frames)

    def _header(self) -> list[float]:
        """A process with no Python has no probe, and so is in no step."""
        rings = (ring for path, ring in self._rings.items() if path.suffix == wire.RING_SUFFIX)
        return next((list(ring.reals) for ring in rings), [0.0] * (wire.SIMULATED_NOW + 1))

    def _decode(self, frames: Frames) -> Iterator[Record]:
        for kind, payload in frames:
            if kind != wire.MESSAGE:
                continue
            message = json.loads(payload)
            self._said_goodbye |= message["type"] == "goodbye"
            record = self._decoder.message(message)
            if isinstance(record, Fact) and record.name == stalls.LEAVING_FACT:
                self._leaving = record
            elif record:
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
            if self._end and self._end.running():  # it outlives the launcher, and us
                return
            phase = Position.of(header).phase
            end_ns, failure = now_ns, f"the process ended in {phase or 'this step'}"
        columns = (key, key + int(header[wire.NUMBER_SHIFT]), start_ns, max(start_ns, end_ns))
        keys, numbers, starts, ends = (np.array([value]) for value in columns)
        yield Steps(self.origin, keys, numbers, starts, ends, failure=failure)
