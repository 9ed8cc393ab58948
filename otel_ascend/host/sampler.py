"""Samples the machine, the job's container, each rank and its data pipeline, from the agent."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from otel_ascend.catalog.host import LOAD_FACT, STATE_FACT
from otel_ascend.host.container import Container
from otel_ascend.host.kernel_files import KernelFiles
from otel_ascend.host.machine import Machine
from otel_ascend.host.processes import Rank
from otel_ascend.records import Fact, Origin, Record

MIN_LOAD_SECONDS = 0.4  # The kernel counts in ticks of 10 ms: a shorter span is mostly rounding.


class _Totals(NamedTuple):
    time_ns: int
    cores: frozenset[int]
    cores_idle: float
    machine_idle: float
    container_used: float
    stages: dict[str, float]


class HostSampler:
    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._files = KernelFiles()
        self._machine = Machine(self._files, proc)
        self._container: Container | None = None
        self._ranks: dict[Origin, Rank] = {}
        self._totals: dict[Origin, _Totals] = {}
        self._present: set[Origin] = set()
        self._node: Origin | None = None
        self._time_ns = 0

    def _rank(self, origin: Origin) -> Rank:
        return self._ranks.get(origin) or self._ranks.setdefault(origin, Rank())

    def observe(self, fact: Fact) -> None:
        if fact.name == STATE_FACT:
            self._rank(fact.origin).update(fact.data)

    def sample(self, now_ns: int, node: Origin, ranks: Mapping[int, Origin]) -> None:
        """Reads everything once. `ranks` holds all ranks by pid; one left out is forgotten."""
        self._node, self._time_ns, self._present = node, now_ns, set(ranks.values())
        self._machine.sample(now_ns)
        for pid, origin in ranks.items():
            rank = self._rank(origin)
            rank.pid = pid
            rank.sample(now_ns, self._files, self._proc)
            if self._container is None and (process := Path(self._proc, str(pid))).exists():
                self._container = Container(self._files, process)
        if self._container:
            self._container.sample(now_ns)
        self._files.close_unused()

    def drain(self) -> list[Record]:
        """The readings since the last call."""
        if self._node is None:
            return []
        records: list[Record] = list(self._machine.drain(self._node))
        if self._container:
            records += self._container.drain(self._node)
        for origin, rank in list(self._ranks.items()):
            records += rank.drain(origin)
            if origin in self._present:
                with contextlib.suppress(OSError):
                    if load := self._load(origin, rank):
                        records.append(Fact(origin, LOAD_FACT, self._time_ns, load))
            elif rank.pid:
                del self._ranks[origin]
                self._totals.pop(origin, None)
        return records

    def _load(self, origin: Origin, rank: Rank) -> dict[str, Any] | None:
        """What the rules need to know of the time since the last such account."""
        then = self._totals.get(origin)
        seconds = (self._time_ns - then.time_ns) / 1e9 if then else 0.0
        machine, container = self._machine, self._container
        if not (machine.cores and container) or (then and 0 <= seconds < MIN_LOAD_SECONDS):
            return None
        cores = rank.allowed_cores()
        now = self._totals[origin] = _Totals(
            self._time_ns,
            cores,
            machine.idle_time(cores),
            machine.idle_time(range(machine.cores)),
            container.used,
            {name: sum(stage.cpu) for name, stage in rank.stages.items()},
        )
        if not then or seconds < 0 or then.cores != cores:
            return None
        idle = (now.cores_idle - then.cores_idle) / seconds
        unused_quota = container.limit - (now.container_used - then.container_used) / seconds
        return {
            "machine_busy": 1 - (now.machine_idle - then.machine_idle) / seconds / machine.cores,
            "free_cores": max(0.0, min(idle, unused_quota)),
            "quota": container.limit if unused_quota < idle else None,
            "memory": rank.private_memory,
            "memory_free": min(machine.available_memory, container.memory.free),
            "stages": {
                name: (total - then.stages.get(name, 0.0)) / seconds / workers
                for name, total in now.stages.items()
                if (workers := rank.stages[name].state["workers"])
            },
        }
