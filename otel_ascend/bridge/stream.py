"""Puts one rank's device work into the steps that launched it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import TypeAlias

import numpy as np

from otel_ascend.bridge import frames as wire
from otel_ascend.bridge.decoder import Decoder
from otel_ascend.bridge.held_steps import NEVER, HeldSteps
from otel_ascend.bridge.markers import Markers
from otel_ascend.bridge.reporter.stream import ReporterStream
from otel_ascend.records import (
    Dropped,
    Ended,
    Kernels,
    OperatorTable,
    Origin,
    Ranges,
    Record,
    Steps,
)

# Header words of the device ring, as in native/frames.h: what found no room in it.
DROP_WORDS = {16: "kernels", 17: "launches", 18: "ranges", 19: "reporter calls"}

SECOND = 10**9
QUIET_NS = 10 * SECOND  # a device that has caught up may be this silent before its steps go on
STALL_NS = 60 * SECOND  # and one that has not
UNCLAIMED_NS = 5 * SECOND  # how long work waits for a finished step to claim it
MAX_HELD_STEPS = 20_000
MAX_UNPLACED = 500_000

Frames: TypeAlias = list[tuple[int, bytes]]
Unplaced: TypeAlias = tuple[Kernels | Ranges, bool]  # and whether it was launched from a queue


class DeviceStream:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._active = self._stepping = False
        self._decoder = Decoder(origin)
        self._markers = Markers(origin)
        self._reporter: ReporterStream | None = None
        self._steps = HeldSteps()
        self._unplaced: list[Unplaced] = []
        self._progress_ns: int | None = None
        self._latest_launch_ns = 0
        self._heard_ns = 0

    def advance(
        self,
        records: list[Record],
        frames: Frames,
        open_step: tuple[int, int] | None,
        now_ns: int,
        final: bool,
    ) -> list[Record]:
        """Passes the records on with the device's work added, and steps held until it is in."""
        self._stepping = (
            self._stepping or bool(open_step) or any(isinstance(r, Steps) for r in records)
        )
        if not (self._active or frames):
            return records
        self._active = True
        passed: list[Record] = []
        for record in records:
            if not isinstance(record, Steps):
                passed.append(record)
            elif len(record):
                self._steps.add(record)
        arrived = list(self._decode(frames))
        arrived += self._markers.drain(final or self._progress_ns == wire.STOPPED)
        for record in self._reported(frames, now_ns, final):
            if self._stepping and isinstance(record, Kernels) and len(record):
                arrived.append((replace(record, step=record.start_ns), False))
            else:
                passed.append(record)
        self._note(arrived, now_ns)
        passed += self._place(open_step, now_ns, final)
        passed += self._losses(frames)
        passed += self._steps.release(len(self._steps) if final else self._settled(now_ns))
        return sorted(passed, key=lambda record: isinstance(record, Ended))

    def _decode(self, frames: Frames) -> Iterator[Unplaced]:
        # Taking the other kinds out first lets long runs of rows be decoded as one.
        for kind, payload in frames:
            if kind == wire.PROGRESS:
                (self._progress_ns,) = wire.PROGRESS_BODY.unpack(payload)
            elif kind == wire.MARKER and (mark := self._markers.add(payload)):
                self._steps.add_mark(*mark)
        rows = (frame for frame in frames if frame[0] in (wire.NAMES, wire.KERNELS, wire.LAUNCHES))
        for kind, run in groupby(rows, itemgetter(0)):
            payloads = map(itemgetter(1), run)
            if kind == wire.NAMES:
                for payload in payloads:
                    self._decoder.add_names(payload)
            elif kind == wire.LAUNCHES:
                yield self._decoder.launches(b"".join(payloads)), True
            elif kernels := self._decoder.kernels(b"".join(payloads)):
                yield kernels, True

    def _reported(self, frames: Frames, now_ns: int, final: bool) -> list[Record]:
        calls = [frame for frame in frames if frame[0] in wire.REPORTER_KINDS]
        if calls and self._reporter is None:
            self._reporter = ReporterStream(self._origin)
        if self._reporter is None:
            return []
        self._reporter.framework_steps = self._stepping
        return self._reporter.advance(calls, now_ns, final)

    def _losses(self, frames: Frames) -> list[Dropped]:
        counts = [wire.LOSSES_BODY.unpack(body) for kind, body in frames if kind == wire.LOSSES]
        lost = [pair for row in counts for pair in zip(wire.LOSS_CAUSES, row, strict=True)]
        lost.append((("ranges", "no start or no end"), self._markers.unfinished))
        self._markers.unfinished = 0
        return [Dropped(self._origin, *cause, amount) for cause, amount in lost if amount]

    def _note(self, arrived: list[Unplaced], now_ns: int) -> None:
        for batch, queued in arrived:
            if queued or isinstance(batch, Kernels):
                self._heard_ns = now_ns
                self._latest_launch_ns = max(self._latest_launch_ns, int(batch.step.max()))
        self._unplaced += arrived

    def _place(
        self, open_step: tuple[int, int] | None, now_ns: int, final: bool
    ) -> list[Kernels | Ranges]:
        """The open step may yet be split or withdrawn, so it takes only what has waited long."""
        if open_step and open_step[0] <= self._steps.last_key:
            open_step = None
        force = final or sum(len(batch) for batch, _ in self._unplaced) > MAX_UNPLACED
        batches, self._unplaced = self._unplaced, []
        placed = []
        for batch, queued in batches:
            known_ns = max(self._steps.known_until(queued), now_ns - UNCLAIMED_NS)
            early = batch.step >= (NEVER if force else known_ns)
            if early.any():
                waiting = batch.take(early)
                shared = isinstance(batch.labels, OperatorTable)
                self._unplaced.append((waiting if shared else waiting.compact(), queued))
                batch = batch.take(~early)
            if len(batch):
                placed.append(replace(batch, step=self._steps.find(batch.step, queued, open_step)))
        return placed

    def _settled(self, now_ns: int) -> int:
        """How many of the held steps have all their work in."""
        steps, progress = self._steps, self._progress_ns
        if progress == wire.STOPPED and not self._reporter:
            return len(steps)
        cuts = steps.cuts()
        silence = now_ns - np.maximum(steps.end, self._heard_ns)
        caught_up = cuts <= (NEVER if progress is None else progress)
        # Waiting for the next step's first kernel lets the gap before it count as idle time.
        ready = caught_up & ((cuts <= self._latest_launch_ns) | (silence > QUIET_NS))
        if self._reporter:
            ready &= ~self._reporter.awaited(steps.start, steps.end)
        waiting = np.flatnonzero(~(ready | (silence > STALL_NS)))
        return max(int(waiting[0]) if len(waiting) else len(steps), len(steps) - MAX_HELD_STEPS)
