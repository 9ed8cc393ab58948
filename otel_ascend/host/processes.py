"""A rank's process, and the stages of its data pipeline."""

import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

from otel_ascend.catalog import host as names
from otel_ascend.host.kernel_files import KernelFiles
from otel_ascend.host.readings import Readings, by_mode
from otel_ascend.probe.pipeline_stage import TICK, cpu_ticks
from otel_ascend.records import Origin, Samples

PAGE = os.sysconf("SC_PAGE_SIZE")
# Fields of /proc/<pid>/stat, counted from the one after the name, which may itself hold ") ".
_RANK_FIELDS = operator.itemgetter(11, 12, 17, 20, 21)  # user, system, threads, virtual, resident


class Stage:
    """Its total is what the rank has settled, plus what the kernel shows for living workers.

    The rank settles a worker only once it is reaped, and so gone from /proc: none counts twice.
    Between the two the total stands still.
    """

    def __init__(self, name: str) -> None:
        self.state: Mapping[str, Any] = {}
        self.user = self.system = 0.0
        self.readings = Readings(
            *by_mode(names.STAGE_CPU_TIME),
            (names.STAGE_WORKERS, ()),
            (names.STAGE_QUEUE, ()),
            (names.STAGE_QUEUE_LIMIT, ()),
            attributes=((names.STAGE, name),),
        )

    def sample(self, now_ns: int, files: KernelFiles, proc: str) -> None:
        state = self.state
        user_ticks = system_ticks = 0
        for pid in state["pids"]:
            if stat := files.read(f"{proc}/{pid}/stat"):
                user, system, child_user, child_system = cpu_ticks(stat)
                user_ticks += user + child_user
                system_ticks += system + child_system
        self.user = max(self.user, state["user"] + user_ticks * TICK)
        self.system = max(self.system, state["system"] + system_ticks * TICK)
        # A loader without workers runs on the training thread: its time is the rank's.
        cpu = (self.user, self.system) if self.user or self.system or state["workers"] else ()
        row = (*(cpu or (None, None)), state["workers"], state["queue"], state["queue_limit"])
        self.readings.add(now_ns, row)


class Rank:
    def __init__(self) -> None:
        self.pid = 0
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
        """Takes the rank's own account, which also covers the time after our last look at it."""
        self._raise_cpu(*state["cpu"])
        for name, stage in state["stages"].items():
            if name not in self.stages:
                self.stages[name] = Stage(name)
            self.stages[name].state = stage

    def _raise_cpu(self, user: float, system: float) -> None:
        self._cpu = max(self._cpu[0], user), max(self._cpu[1], system)

    def sample(self, now_ns: int, files: KernelFiles, proc: str) -> None:
        rest: tuple[float | None, ...] = (None,) * 4
        if stat := files.read(f"{proc}/{self.pid}/stat"):
            fields = _RANK_FIELDS(stat[stat.rindex(b")") + 2 :].split(None, 22))
            user, system, threads, virtual, resident = map(int, fields)
            self._raise_cpu(user * TICK, system * TICK)
            if virtual:  # A process that has exited has no memory left to show.
                schedule = files.read(f"{proc}/{self.pid}/schedstat").split()
                waited = int(schedule[1]) / 1e9 if schedule else None
                rest = (threads, virtual, resident * PAGE, waited)
        if stat or any(self._cpu):
            self._readings.add(now_ns, (*self._cpu, *rest))
        for stage in self.stages.values():
            stage.sample(now_ns, files, proc)

    def allowed_cores(self) -> frozenset[int]:
        """Where its workers may run. Raises OSError once it has gone."""
        pids = [pid for stage in self.stages.values() for pid in stage.state["pids"][:1]]
        return frozenset().union(*map(os.sched_getaffinity, [self.pid, *pids]))

    def drain(self, origin: Origin) -> Iterator[Samples]:
        yield from self._readings.drain(origin)
        for stage in self.stages.values():
            yield from stage.readings.drain(origin)
