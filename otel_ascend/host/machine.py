"""The whole machine: /proc/stat and /proc/meminfo."""

import re
from collections.abc import Collection, Iterator

from otel_ascend.catalog import host as names
from otel_ascend.host.kernel_files import KernelFiles
from otel_ascend.host.readings import Readings, by_mode
from otel_ascend.probe.pipeline.stage import TICK
from otel_ascend.records import Origin, Samples

MODES = ("user", "nice", "system", "idle", "iowait", "interrupt", "steal")
_MEMORY = re.compile(rb"MemTotal: +(\d+) kB\nMemFree: +(\d+) kB\nMemAvailable: +(\d+)")
_CORE = re.compile(rb"\ncpu(\d+) \d+ \d+ \d+ (\d+) (\d+)")
_STAT_BYTES = 1 << 18  # /proc/stat has a line for each core and a number for each interrupt


def _number_after(text: bytes, key: bytes) -> int:
    start = text.rfind(key)
    return 0 if start < 0 else int(text[start + len(key) : text.index(b"\n", start + 1)])


class Machine:
    def __init__(self, files: KernelFiles, proc: str) -> None:
        self._files, self._proc = files, proc
        self._readings = Readings(
            *by_mode(names.SYSTEM_CPU_TIME, MODES),
            (names.CONTEXT_SWITCHES, ()),
            (names.RUNNABLE, ((names.PROCESS_STATE, "running"),)),
            *(
                (names.SYSTEM_MEMORY, ((names.MEMORY_STATE, state),))
                for state in ("used", "cached", "free")
            ),
            (names.SYSTEM_MEMORY_LIMIT, ()),
            (names.CPU_COUNT, ()),
        )
        self._shares = Readings(*by_mode(names.SYSTEM_CPU_UTILIZATION, MODES))
        self._baseline: list[float] = []
        self._totals = self._drained = [0.0] * (len(MODES) + 1)
        self._core_lines = b""
        self._time_ns = 0
        self.cores = self.available_memory = 0

    def sample(self, now_ns: int) -> None:
        stat = self._files.read(f"{self._proc}/stat", _STAT_BYTES)
        memory = _MEMORY.match(self._files.read(f"{self._proc}/meminfo", 128))
        if not stat or not memory:
            return
        *ticks, hard, soft, steal = map(int, stat[: stat.index(b"\n")].split()[1:9])
        totals = [count * TICK for count in (*ticks, hard + soft, steal)]
        totals.append(_number_after(stat, b"\nctxt "))
        self._baseline = self._baseline or totals
        # The kernel's I/O wait can step back.
        self._totals = [
            max(now - first, last)
            for now, first, last in zip(totals, self._baseline, self._totals, strict=True)
        ]
        self._core_lines = stat[: stat.find(b"\nintr")]
        self._time_ns, self.cores = now_ns, self._core_lines.count(b"\ncpu")
        total, free, available = (int(kilobytes) * 1024 for kilobytes in memory.groups())
        self.available_memory = available
        usage = (total - available, max(available - free, 0), min(free, available))
        runnable = _number_after(stat, b"\nprocs_running ")
        self._readings.add(now_ns, (*self._totals, runnable, *usage, total, self.cores))

    def idle_time(self, cores: Collection[int]) -> float:
        """Seconds for which these cores had nothing to run, from an arbitrary start."""
        if len(cores) >= self.cores:
            return self._totals[MODES.index("idle")] + self._totals[MODES.index("iowait")]
        lines = _CORE.findall(self._core_lines)
        return TICK * sum(int(idle) + int(io) for core, idle, io in lines if int(core) in cores)

    def drain(self, node: Origin) -> Iterator[Samples]:
        spent = [now - then for now, then in zip(self._totals, self._drained, strict=True)][:-1]
        if (whole := sum(spent)) > 0:
            self._drained = self._totals
            self._shares.add(self._time_ns, tuple(part / whole for part in spent))
        yield from self._readings.drain(node)
        yield from self._shares.drain(node)
