"""Host or device memory that keeps growing, and the time until it runs out."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from numpy.typing import NDArray

from otel_ascend.catalog import device, hardware, host
from otel_ascend.diagnose.rule import Evidence, Rule
from otel_ascend.records import Fact, Finding, Origin, Samples
from otel_ascend.units import duration, size

_WARM_UP_STEPS = 10
_LEAST_STEPS = 20
_LEAST_GROWTH = 128 << 20
_HORIZON_S = 30 * 86400  # what lasts longer outlasts the job
_POINTS = 4
_ALLOCATED = (device.MEMORY_STATE, "allocated")
_ADVICE = {
    "host": "Look for a list, cache or log that keeps tensors or their graphs: store "
    "loss.item() or .detach(), not the loss. tracemalloc shows the line.",
    "device": "Look for tensors that are kept across steps, such as losses summed without "
    ".detach(). torch_npu.npu.memory_summary() shows the allocator's state.",
}


class _Reading(NamedTuple):
    used: float
    seconds: float
    step: int


@dataclass
class _Growth:
    first: _Reading
    rate: float  # bytes a second
    high: _Reading


class _Level:
    """One memory, seen at every time scale: each scale keeps the lower of two readings of the one
    below it, so that a sawtooth shows only its floor."""

    def __init__(self) -> None:
        self._scales: list[deque[_Reading]] = []
        self._count = 0
        self._began = 0.0
        self.growth: _Growth | None = None
        self.free = float("inf")

    def add(self, reading: _Reading) -> None:
        self._began = self._began or reading.seconds
        self._count += 1
        self._hold_or_clear(reading)
        for depth in range((self._count & -self._count).bit_length()):
            if depth == len(self._scales):
                self._scales.append(deque(maxlen=_POINTS + (depth > 0)))
            if depth:
                reading = min(list(self._scales[depth - 1])[-2:])
            self._scales[depth].append(reading)
            if self.growth is None:
                self.growth = self._judge(list(self._scales[depth]))

    def _judge(self, points: list[_Reading]) -> _Growth | None:
        first, last = points[0], points[-1]
        grown, seconds = last.used - first.used, last.seconds - first.seconds
        if len(points) < _POINTS or grown < _LEAST_GROWTH or seconds <= 0:
            return None
        rate = grown / seconds
        # Caches and allocators level off; a leak is as steep at the end as it was before.
        rises = [(b.used - a.used) / max(b.seconds - a.seconds, 1e-3) for a, b in pairwise(points)]
        steady = min(rises) > 0.5 * rate and rises[-1] > 0.7 * rises[0]
        # A long job has many short rises by chance. They count only if the end is near.
        telling = seconds >= (last.seconds - self._began) / 4 or self.free < 20 * grown
        if steady and telling and last.step - first.step >= _LEAST_STEPS:
            return _Growth(first, rate, last) if self.free < rate * _HORIZON_S else None
        return None

    def _hold_or_clear(self, now: _Reading) -> None:
        if growth := self.growth:
            elapsed = now.seconds - growth.high.seconds
            if now.used - growth.high.used > 0.25 * growth.rate * elapsed > 0:
                growth.high = now
                growth.rate = (now.used - growth.first.used) / (now.seconds - growth.first.seconds)
            elif elapsed > max(min(growth.high.seconds - growth.first.seconds, 3600), 5):
                self.growth, self._scales, self._count = None, [], 0


class MemoryGrowth(Rule):
    def __init__(self) -> None:
        self._steps: dict[Origin, tuple[int, int]] = {}  # how many, and the last one's number
        self._levels: dict[tuple[int | None, str], _Level] = {}
        self._device_size: dict[Origin, float] = {}

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        if origin not in self._steps:
            for place in _ADVICE:
                self._levels.pop((origin.rank, place), None)
        count, _ = self._steps.get(origin, (0, 0))
        self._steps[origin] = count + len(rows), int(rows["number"][-1])

    def observe(self, record: Evidence) -> None:
        if isinstance(record, Fact) and record.name == host.LOAD_FACT:
            if used := record.data.get("memory"):
                self._add(record.origin, "host", record.time_ns, used, record.data["memory_free"])
        elif isinstance(record, Samples) and len(record.values):
            origin, latest = record.origin, record.values[-1]
            if record.metric.name == hardware.MEMORY_LIMIT.name:
                if (hardware.MEMORY_KIND, "hbm") in record.attributes:
                    self._device_size[origin] = latest
            elif record.metric.name == device.MEMORY.name and _ALLOCATED in record.attributes:
                free = max(self._device_size.get(origin, 0) - latest, 0)
                self._add(origin, "device", record.time_ns[-1], latest, free)

    def _add(self, origin: Origin, place: str, time_ns: int, used: float, free: float) -> None:
        count, step = self._steps.get(origin, (0, 0))
        if count >= _WARM_UP_STEPS:
            level = self._levels.setdefault((origin.rank, place), _Level())
            level.free = free
            level.add(_Reading(used, time_ns / 1e9, step))

    def findings(self) -> Iterator[Finding]:
        growing = [
            (key, level, level.growth) for key, level in self._levels.items() if level.growth
        ]
        for (rank, place), level, growth in growing:
            per_step = (growth.high.used - growth.first.used) / max(
                growth.high.step - growth.first.step, 1
            )
            summary = (
                f"Rank {rank}'s {place} memory grows by {size(per_step)} a step, "
                f"and is at {size(growth.high.used)}"
            )
            evidence = {"bytes_per_step": round(per_step), "bytes": round(growth.high.used)}
            if level.free:
                # The ranks of a node draw on the same memory.
                shared = sum(other.rate for key, _, other in growing if key[1] == place)
                left = level.free / (shared if place == "host" else growth.rate)
                summary += f"; at this rate it runs out in {duration(left)}"
                evidence["time_left_s"] = round(left)
            where, step = f"{place} memory", growth.first.step
            yield Finding(
                "memory_growth", rank, step, where, f"{summary}.", _ADVICE[place], evidence
            )
