"""When each kernel is launched and runs, for all ranks and many steps at once.

A host launches forward and backward, waits for the gradients' norm, launches the optimizer and
goes on to the next step while its device still updates the weights. That one wait is common to
all ranks, so the time between two waits depends on no earlier step and needs no loop over steps.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from otel_ascend.records import Floats, Ints
from otel_ascend.simulator import workload
from otel_ascend.simulator.workload import BACKWARD, NORM, OPTIMIZER, Workload

START_NS = 1_000_000_000  # not 0, which in a ring means no time at all
LAUNCH_NS = 15_000  # a host's time for one launch
_DATA_SHARE = 0.015
_PHASE_NS = 20_000  # a phase's own Python
_WAKE_NS = 10_000  # from a kernel's end until a waiting host runs
_VARIANTS = 32
_POOL_KERNELS = 1 << 18


@dataclass(frozen=True)
class Conditions:
    """Factors on the time that things take."""

    device: float | Floats = 1.0  # may be by rank
    kernel: float | Floats = 1.0  # may be by kernel
    launch: float = 1.0


class Played(NamedTuple):
    """Nanoseconds on the job's clock, by rank and step, and for kernels then by kernel."""

    first_step: int
    edges: Ints  # last axis: start, then the ends of data, forward, backward, the wait, the step
    kernel_launch: Ints
    kernel_start: Ints
    kernel_end: Ints
    loss: Floats


class Timeline:
    def __init__(self, work: Workload, ranks: int, seed: int) -> None:
        self._work, self._ranks = work, ranks
        self._random = np.random.default_rng(seed)
        # Drawing noise for every kernel would cost more than all the rest of the simulation.
        variants = min(_VARIANTS, max(_POOL_KERNELS // max(len(work), 1), 2))
        self._variants = work.duration_ns * self._random.lognormal(0, 0.02, (variants, len(work)))
        self._device_bias = self._random.normal(1, 0.002, (ranks, 1))
        self._collectives = work.collective.tolist()
        self.next_step = 1
        self.now = START_NS  # when the last wait ended
        self._host_busy = self._device_busy = np.zeros((ranks, 1), np.int64)  # past `now`

    def play(self, steps: int, conditions: Conditions) -> Played:
        """The next steps. How a job is cut into calls does not change it."""
        work = self._work
        noise = self._random.standard_normal((steps, 5, self._ranks)).transpose(1, 2, 0)
        duration = self._durations(noise[0], noise[1], conditions)
        gap = (LAUNCH_NS * conditions.launch * np.exp(0.03 * noise[2])).astype(np.int64)
        data = _PHASE_NS + work.duration_ns.sum() * _DATA_SHARE * np.exp(0.1 * noise[3])
        launch, end = np.empty_like(duration), np.empty_like(duration)
        backward, norm, split = (work.first_of(part) for part in (BACKWARD, NORM, OPTIMIZER))

        # The optimizer comes first, timed from its own step's wait: it delays the next step.
        woken = np.full_like(gap, _WAKE_NS)
        _launch(launch[..., split:], woken, gap)
        device_busy = self._run(split, len(work), launch, duration, end, woken)
        host_busy = woken + _PHASE_NS + gap * (len(work) - split)
        start = np.hstack([self._host_busy, host_busy[:, :-1]])
        ready = np.hstack([self._device_busy, device_busy[:, :-1]])
        fed = start + data.astype(np.int64)
        _launch(launch[..., :split], fed, gap)
        done = self._run(0, split, launch, duration, end, ready)
        cycle = np.maximum(done, fed + 2 * _PHASE_NS + gap * split).max(axis=0)

        wait_end = self.now + np.cumsum(cycle)
        before = wait_end - cycle
        for times in (launch, end):
            times[..., :split] += before[:, None]
            times[..., split:] += wait_end[:, None]
        launched = [fed + _PHASE_NS + gap * backward, fed + 2 * _PHASE_NS + gap * norm]
        edges = [before + edge for edge in (start, fed, *launched)]
        edges += [wait_end + woken, wait_end + host_busy]
        number = np.arange(self.next_step, self.next_step + steps)
        loss = (1.8 + 9 / np.sqrt(1 + number / 15)) * (1 + 0.008 * noise[4])
        played = Played(self.next_step, np.stack(edges, -1), launch, end - duration, end, loss)
        self.next_step += steps
        self.now = int(wait_end[-1])
        self._host_busy, self._device_busy = host_busy[:, -1:], device_busy[:, -1:]
        return played

    def _durations(self, pick: Floats, noise: Floats, conditions: Conditions) -> Ints:
        rows = (np.abs(pick) * 1e6).astype(np.int64) % len(self._variants)
        variants = self._variants * conditions.kernel
        speed = np.reshape(conditions.device, (-1, 1)) * self._device_bias * (1 + 0.003 * noise)
        duration = np.empty((*rows.shape, len(self._work)), np.int64)
        np.multiply(variants.take(rows, axis=0), speed[..., None], duration, casting="unsafe")
        # A transfer takes all ranks the same time, whatever the speed of their cores.
        duration[..., self._collectives] = variants[:, self._collectives][rows[0]]
        return duration

    def _run(
        self, first: int, last: int, launch: Ints, duration: Ints, end: Ints, ready: Ints
    ) -> Ints:
        """Fills `end` for these kernels, adds waiting to collectives' `duration`, and returns
        when each device is done."""
        stops = [row for row in self._collectives if first <= row < last]
        link_ready, begin = ready, first
        for stop in (*stops, last):
            if stop > begin:
                rows = np.s_[..., begin:stop]
                ready = _queue(launch[rows], duration[rows], ready, end[rows])
            if stop < last:
                arrival = np.maximum(np.maximum(ready, link_ready), launch[..., stop])
                end[..., stop] = link_ready = arrival.max(axis=0) + duration[..., stop]
                duration[..., stop] = link_ready - arrival
                # A bucket of gradients travels while backward goes on, up to the last one.
                if self._work.operator[stop] != workload.REDUCE_SCATTER or self._ends_part(stop):
                    ready = link_ready
            begin = stop + 1
        return ready

    def _ends_part(self, row: int) -> bool:
        return bool(self._work.part[row + 1] != self._work.part[row])


def _launch(launch: Ints, begin: Ints, gap: Ints) -> None:
    np.multiply(gap[..., None], np.arange(1, launch.shape[-1] + 1), out=launch)
    launch += begin[..., None]


def _queue(launch: Ints, duration: Ints, ready: Ints, end: Ints) -> Ints:
    """Runs kernels in order on one stream: each starts once launched and the one before is done."""
    np.cumsum(duration, axis=-1, out=end)
    idle = launch - end
    idle += duration
    np.maximum(idle[..., 0], ready, out=idle[..., 0])
    end += np.maximum.accumulate(idle, axis=-1, out=idle)
    return end[..., -1].copy()
