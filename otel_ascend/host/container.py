"""The CPU quota and memory limit of the job's cgroup, v1 or v2, and how near the job is to them."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

from otel_ascend.catalog import host as names
from otel_ascend.host.kernel_files import KernelFiles
from otel_ascend.host.readings import Readings
from otel_ascend.records import Origin, Samples

_NO_MEMORY_LIMIT = 1 << 62  # cgroup v1 has no word for it, only a huge number


def cgroup_folders(process: Path, controller: str) -> list[Path]:
    """The process's cgroup and its visible ancestors. No controller means cgroup v2."""
    lines = (line.split(":", 2) for line in (process / "cgroup").read_text().splitlines())
    groups = [Path(path) for _, used, path in lines if controller in used.split(",")]
    for mount in (process / "mountinfo").read_text(errors="replace").splitlines():
        fields = mount.split(" ")
        root, point, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1].split(",")
        wanted = kind == "cgroup" and controller in options if controller else kind == "cgroup2"
        if wanted and groups and groups[0].is_relative_to(root):
            inside = groups[0].relative_to(root)
            return [point / level for level in (inside, *inside.parents)]
    return []


def _counts(text: bytes) -> dict[bytes, int]:
    words = text.split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=False))


class _Memory:
    def __init__(self, files: KernelFiles, process: Path) -> None:
        self._files = files
        self.readings = Readings((names.CONTAINER_MEMORY_LIMIT, ()), (names.CONTAINER_MEMORY, ()))
        self.free = math.inf
        levels: list[Path] = []
        with contextlib.suppress(OSError):
            levels = cgroup_folders(process, "memory")
            self._v1 = bool(levels)
            levels = levels or cgroup_folders(process, "")
        self._folder = min(map(str, levels), key=self._limit, default="")

    def _limit(self, folder: str) -> float:
        name = "memory.limit_in_bytes" if self._v1 else "memory.max"
        text = self._files.read(f"{folder}/{name}").strip()
        return int(text) if text.isdigit() and int(text) < _NO_MEMORY_LIMIT else math.inf

    def sample(self, now_ns: int) -> None:
        self.free = math.inf
        if not self._folder or (limit := self._limit(self._folder)) == math.inf:
            return
        name, prefix = ("usage_in_bytes", b"total_") if self._v1 else ("current", b"")
        if charged := self._files.read(f"{self._folder}/memory.{name}"):
            stat = _counts(self._files.read(f"{self._folder}/memory.stat", 8192))
            cache = sum(stat.get(prefix + key, 0) for key in (b"active_file", b"inactive_file"))
            used = max(int(charged) - cache, 0)
            self.free = max(limit - used, 0)
            self.readings.add(now_ns, (limit, used))


class Container:
    """Follows the level with the tightest quota: a pod's or a Slurm job's binds those below it."""

    def __init__(self, files: KernelFiles, process: Path) -> None:
        self._files = files
        self._readings = Readings(
            (names.CONTAINER_CPU_LIMIT, ()),
            (names.CONTAINER_CPU_TIME, ()),
            (names.THROTTLED_TIME, ()),
            (names.PERIODS, ()),
            (names.THROTTLED_PERIODS, ()),
        )
        self.memory = _Memory(files, process)
        self._baseline: list[float] = []
        self.limit = math.inf
        self.used = 0.0
        self._folder = self._accounting = ""
        with contextlib.suppress(OSError):
            self._find(process)

    def _find(self, process: Path) -> None:
        levels = cgroup_folders(process, "cpu")
        self._v1 = bool(levels)
        if levels := levels or cgroup_folders(process, ""):
            level = min(range(len(levels)), key=lambda at: self._quota(str(levels[at])))
            self._folder = str(levels[level])
            if accounting := cgroup_folders(process, "cpuacct"):
                self._accounting = f"{accounting[min(level, len(accounting) - 1)]}/cpuacct.usage"

    def _quota(self, folder: str) -> float:
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if self._v1 else ("cpu.max",)
        words = b" ".join(self._files.read(f"{folder}/{name}") for name in files).split()
        return int(words[0]) / int(words[1]) if len(words) == 2 and words[0].isdigit() else math.inf

    def sample(self, now_ns: int) -> None:
        self.memory.sample(now_ns)
        if not self._folder or not (stat := _counts(self._files.read(f"{self._folder}/cpu.stat"))):
            return
        if self._v1:
            used = int(self._files.read(self._accounting) or 0) / 1e9
            throttled = stat.get(b"throttled_time", 0) / 1e9
        else:
            used, throttled = stat[b"usage_usec"] / 1e6, stat.get(b"throttled_usec", 0) / 1e6
        totals = [used, throttled, stat.get(b"nr_periods", 0), stat.get(b"nr_throttled", 0)]
        self._baseline = self._baseline or totals
        since = [now - first for now, first in zip(totals, self._baseline, strict=True)]
        self.limit, self.used = self._quota(self._folder), since[0]
        if self.limit < math.inf:
            self._readings.add(now_ns, (self.limit, *since))

    def drain(self, node: Origin) -> Iterator[Samples]:
        yield from self._readings.drain(node)
        yield from self.memory.readings.drain(node)
