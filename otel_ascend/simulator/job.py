"""Plays a job into a session's rings, in batches of steps."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from otel_ascend.probe import wire
from otel_ascend.settings import Settings
from otel_ascend.simulator import encode, faults, workload
from otel_ascend.simulator.rank import Rank
from otel_ascend.simulator.timeline import START_NS, Conditions, Played, Timeline

_BATCH_KERNELS = 1 << 18
_BATCH_STEPS = 1 << 14  # of all ranks together
_TICK_NS = 100_000_000
_HANG_NS = 30_000_000_000
_HANG_TICKS = 25  # in which a hang passes without --realtime; the agent looks once a second
# How many of its step's edges a rank passes before it is stuck.
_IN_DATA, _IN_BACKWARD, _WAITING = 1, 3, 4


@dataclass(frozen=True)
class Job:
    ranks: int
    steps: int
    kernels: int
    seed: int
    fault_name: str | None
    realtime: bool

    @cached_property
    def work(self) -> workload.Workload:
        return workload.plan(self.kernels, self.ranks)

    @cached_property
    def fault(self) -> faults.Fault | None:
        if self.fault_name is None:
            return None
        return faults.plant(self.fault_name, self.work, self.ranks, self.steps, self.seed)

    @property
    def stalls(self) -> bool:
        return self.fault_name in ("hang", "crash")

    @property
    def completed_steps(self) -> int:
        return self.fault.step - 1 if self.fault and self.stalls else self.steps

    def conditions(self, step: int) -> Conditions:
        return self.fault.conditions if self.fault and step >= self.fault.step else Conditions()

    def step_ns(self, step: int) -> int:
        """About how long a step takes."""
        steps = max(min(_BATCH_KERNELS // 4 // max(self.kernels * self.ranks, 1), 64), 1)
        timeline = Timeline(self.work, self.ranks, self.seed)
        edges = timeline.play(steps + 1, self.conditions(step)).edges
        return int(edges[0, -1, -1] - edges[0, 0, -1]) // steps


class Player:
    """Setting `stopped` ends the job early."""

    def __init__(self, job: Job, settings: Settings) -> None:
        self._job, self._settings = job, settings
        self._alive: Callable[[], bool] = lambda: True
        self.stopped = False
        self._timeline = Timeline(job.work, job.ranks, job.seed)
        step_ns = job.step_ns(1)
        self._hang_ns = max(_HANG_NS, 30 * step_ns) if job.fault_name == "hang" else 0
        most = min(_BATCH_KERNELS // max(job.kernels, 1), _BATCH_STEPS) // job.ranks
        self._batch = max(min(most, _TICK_NS // step_ns if job.realtime else job.steps), 1)
        self._kernel_rows = encode.KernelRows(job.work, job.ranks, self._batch)
        healthy = job.fault.step - 1 if job.fault else job.steps
        faulty = job.completed_steps - healthy
        length = healthy * step_ns + (faulty * job.step_ns(job.steps) if faulty else 0)
        self.length_ns = int(1.02 * length) + step_ns + self._hang_ns
        self._next_reading = self._epoch_ns = 0
        self._ranks: list[Rank] = []

    def play(self, session: str, alive: Callable[[], bool]) -> None:
        """`alive` says whether anyone still reads the rings."""
        self._alive = alive
        job, timeline = self._job, self._timeline
        self._epoch_ns = time.time_ns() - START_NS - (0 if job.realtime else self.length_ns)
        for rank in range(job.ranks):
            self._ranks.append(Rank(session, rank, job.ranks, self._epoch_ns, job.fault))
        self._flush()
        # These end a batch, so that conditions hold for all of one and sensors are read after.
        marks = {1, job.completed_steps}
        marks |= {job.fault.step - 1, job.fault.step} if job.fault else set()
        while (first := timeline.next_step) <= job.completed_steps and not self.stopped:
            last = min(first + self._batch - 1, *(mark for mark in marks if mark >= first))
            self._complete(timeline.play(last - first + 1, job.conditions(first)), last in marks)
        crashed = None
        if job.fault and job.stalls and not self.stopped:
            self._stall(job.fault, timeline.play(1, Conditions()))
            crashed = job.fault.rank if job.fault.name == "crash" else None
        else:
            for each in self._ranks:
                each.close_step()
        for rank, each in enumerate(self._ranks):
            each.leave(in_good_order=rank != crashed)
        self._flush()

    def _complete(self, played: Played, read_sensors: bool) -> None:
        last = played.first_step + played.loss.shape[1] - 1
        ends = played.edges[:, -1, -1]
        if self._job.realtime:
            self._wait_for(int(played.kernel_end.max(initial=ends.max())), played)
            if self.stopped:
                return
        if self._job.fault and self._job.fault.name == "overflow":
            self._overflow(self._job.fault, played)
        if self._settings.device_health and (read_sensors or ends[0] >= self._next_reading):
            self._read_sensors(played, last)
        kernels = self._kernel_rows.fill(played, self._epoch_ns)
        for rank, steps, own_kernels, end in zip(
            self._ranks, encode.step_rows(played), kernels, ends.tolist(), strict=True
        ):
            rank.complete(steps, own_kernels, end)
        self._flush()
        for rank, edges in zip(self._ranks, played.edges[:, -1, -1:], strict=True):
            rank.stand(last + 1, edges, int(edges[0]))

    def _wait_for(self, until: int, played: Played) -> None:
        while (now := time.time_ns() - self._epoch_ns) < until and not self.stopped:
            for rank, edges in zip(self._ranks, played.edges[:, 0], strict=True):
                rank.stand(played.first_step, edges, now)
            time.sleep(min(until - now, _TICK_NS) * 1e-9)

    def _overflow(self, fault: faults.Fault, played: Played) -> None:
        """One rank's loss goes first. Its gradients then spoil the weights of all."""
        if played.first_step == fault.step and fault.rank is not None:
            played.loss[fault.rank] = np.inf
            self._ranks[fault.rank].overflow(fault.step, int(played.edges[fault.rank, 0, 4]))
        elif played.first_step > fault.step:
            played.loss[:] = np.inf

    def _read_sensors(self, played: Played, step: int) -> None:
        durations = played.kernel_end[:, -1] - played.kernel_start[:, -1]
        computing = durations.sum(axis=1) - durations[:, self._job.work.collective].sum(axis=1)
        start, end = played.edges[:, -1, 0], played.edges[:, -1, -1]
        busy = np.minimum(computing / (end - start), 1)
        for rank, share, now in zip(self._ranks, busy.tolist(), end.tolist(), strict=True):
            rank.read_sensors(step, share, now)
        self._next_reading = int(end[0] + self._settings.device_health_interval * 1e9)

    def _stall(self, fault: faults.Fault, played: Played) -> None:
        """One rank stops within a step, and the others get as far as waiting for it."""
        passed = [_WAITING] * len(self._ranks)
        passed[fault.rank or 0] = _IN_DATA if fault.name == "hang" else _IN_BACKWARD
        for rank, rows, count in zip(self._ranks, encode.step_rows(played), passed, strict=True):
            rank.outlet.put_rows(rank.outlet.probe, wire.TIMES, rows[: count - 1])
        self._flush()
        began = int(played.edges[:, 0, _WAITING].max())
        ticks = self._hang_ns // _TICK_NS if self._job.realtime else _HANG_TICKS
        for waited in np.linspace(0, self._hang_ns, ticks if self._hang_ns else 1).tolist():
            for rank, edges, count in zip(self._ranks, played.edges[:, 0], passed, strict=True):
                died = count == _IN_BACKWARD
                now = int(edges[count - 1] + 1 if died else began + waited)
                rank.stand(fault.step, edges[:count], now)
            if self.stopped:
                break
            time.sleep(_TICK_NS * 1e-9)

    def _flush(self) -> None:
        outlets = [rank.outlet for rank in self._ranks]
        while outlets := [outlet for outlet in outlets if not outlet.flush()]:
            if not self._alive():
                self.stopped = True
                return
            time.sleep(0.004)
