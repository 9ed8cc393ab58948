"""A rank's process, and the stages of its data pipeline."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from otel_ascend.catalog import host as names
from otel_ascend.host.kernel_files import KernelFiles
from otel_ascend.host.readings import Readings, by_mode
from otel_ascend.probe.pipeline.stage import PROCESS, clock_times, process_times
from otel_ascend.records import Origin, Samples

PAGE = os.sysconf("SC_PAGE_SIZE")
_CHILDREN_EVERY_NS = 15 * 10**9  # Few workers have any, and they are settled with the worker.


def _risen(last: tuple[float, float], user: float, system: float) -> tuple[float, float]:
    """The new total, split so that neither part falls when the ticks move the split."""
    total = user + system
    if total <= last[0] + last[1]:
        return last
    user = max(min(user, total - last[1]), last[0])
    return user, max(total - user, last[1])


class Stage:
    """Its total is what the rank has settled, plus what the kernel shows for living workers.

    The rank settles a worker only once it is reaped, and so has no clock: none counts twice.
    Between the two the total stands still.
    """

    def __init__(self, name: str) -> None:
        self.state: Mapping[str, Any] = {}
        self.cpu = (0.0, 0.0)
        self._children: dict[int, list[float]] = {}  # what each worker's own children have used
        self._children_ns = 0
        self.readings = Readings(
            *by_mode(names.STAGE_CPU_TIME),
            (names.STAGE_WORKERS, ()),
            (names.STAGE_QUEUE, ()),
            (names.STAGE_QUEUE_LIMIT, ()),
            attributes=((names.STAGE, name),),
        )

    def sample(self, now_ns: int) -> None:
        state = self.state
        if abs(now_ns - self._children_ns) >= _CHILDREN_EVERY_NS:
            found = {pid: process_times(pid)[2:] for pid in state["pids"]}
            self._children = {pid: times for pid, times in found.items() if any(times)}
            self._children_ns = now_ns
        user, system = state["user"], state["system"]
        for pid in state["pids"]:
            try:
                own = clock_times(pid, PROCESS)
            except OSError:
                continue
            children = self._children.get(pid, (0.0, 0.0))
            user += own[0] + children[0]
            system += own[1] + children[1]
        self.cpu = _risen(self.cpu, user, system)
        # A loader without workers runs on the training thread: its time is the rank's.
        cpu = self.cpu if state["workers"] or any(self.cpu) else (None, None)
        self.readings.add(now_ns, (*cpu, state["workers"], state["queue"], state["queue_limit"]))


class Rank:
    def __init__(self) -> None:
        self.pid = 0
        self.private_memory = 0  # resident, less mapped files and shared memory
        self.stages: dict[str, Stage] = {}
        self._cpu = (0.0, 0.0)
        self._readings = Readings(
            *by_mode(names.PROCESS_CPU_TIME),
            (names.THREADS, ()),
            (names.PROCESS_VIRTUAL, ()),
            (names.PROCESS_MEMORY, ()),
            (names.CPU_WAIT_TIME, ()),
        )

    def update(self, state: Mapping[str, Any]) -> None:
        """As it leaves, the rank adds its own CPU time, for we may not see it again."""
        self._cpu = _risen(self._cpu, *state["cpu"])
        for name, stage in state["stages"].items():
            if name not in self.stages:
                self.stages[name] = Stage(name)
            self.stages[name].state = stage

    def sample(self, now_ns: int, files: KernelFiles, proc: str) -> None:
        # /proc/<pid>/stat has most of this, but visits every thread several times for it.
        folder = f"{proc}/{self.pid}"
        rest: tuple[float | None, ...] = (None,) * 4
        with contextlib.suppress(OSError):
            self._cpu = _risen(self._cpu, *clock_times(self.pid, PROCESS))
        pages = files.read(folder + "/statm").split()
        if pages and pages[0] != b"0":  # A process that has exited has no memory to show.
            schedule = files.read(folder + "/schedstat").split()
            waited = int(schedule[1]) / 1e9 if schedule else None
            threads = files.count_folders(folder + "/task")
            self.private_memory = (int(pages[1]) - int(pages[2])) * PAGE
            rest = (threads, int(pages[0]) * PAGE, int(pages[1]) * PAGE, waited)
        if any(self._cpu):
            self._readings.add(now_ns, (*self._cpu, *rest))
        for stage in self.stages.values():
            stage.sample(now_ns)

    def allowed_cores(self) -> frozenset[int]:
        """Where its workers may run. Raises OSError once it has gone."""
        pids = [pid for stage in self.stages.values() for pid in stage.state["pids"][:1]]
        return frozenset().union(*map(os.sched_getaffinity, [self.pid, *pids]))

    def drain(self, origin: Origin) -> Iterator[Samples]:
        yield from self._readings.drain(origin)
        for stage in self.stages.values():
            yield from stage.readings.drain(origin)
