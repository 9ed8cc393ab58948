"""Finds the rank on which something began, in a job whose ranks infect each other."""

from collections.abc import Collection
from typing import Any

from numpy.typing import NDArray

from otel_ascend.catalog.training import WORLD_SIZE
from otel_ascend.diagnose.rule import Evidence
from otel_ascend.records import Ended, Origin, Pulse

PATIENCE_NS = 5 * 10**9  # for a rank that has not yet told of a step


class Progress:
    """How far each rank has reported, and the time by their clocks."""

    def __init__(self) -> None:
        self.now_ns = 0
        self._reached: dict[Origin, int] = {}
        self._ranks: set[int] = set()
        self._world = 1

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        self.meet(origin)
        self._reached[origin] = int(rows["number"][-1])
        self.now_ns = max(self.now_ns, int(rows["start_ns"][-1] + rows["duration_ns"][-1]))

    def observe(self, record: Evidence) -> None:
        if isinstance(record, Pulse):
            self.meet(record.origin)
            self.now_ns = max(self.now_ns, record.time_ns)
        elif isinstance(record, Ended):
            self._reached.pop(record.origin, None)

    def meet(self, origin: Origin) -> None:
        if origin not in self._reached and origin.rank is not None:
            self._reached[origin] = -1
            self._ranks.add(origin.rank)
            world = str(origin.attributes.get(WORLD_SIZE, ""))
            self._world = max(self._world, int(world) if world.isdecimal() else 1)

    @property
    def over(self) -> bool:
        return not self._reached

    @property
    def partial(self) -> bool:
        """Some ranks are on other nodes."""
        return len(self._ranks) < self._world

    def passed(self, number: int) -> bool:
        return all(reached >= number for reached in self._reached.values())

    def heard_all(self, number: int, since_ns: int) -> bool:
        waited = self.now_ns - since_ns >= PATIENCE_NS
        return self.over or waited or (self.passed(number) and not self.partial)

    def culprit(self, first: Collection[int | None], proven: bool = False) -> int | None:
        """Of the ranks that were first. If all were, it came to them from elsewhere."""
        ranks = sorted(rank for rank in first if rank is not None)
        alone = len(ranks) == 1 and (proven or not self.partial)
        return ranks[0] if ranks and (alone or len(ranks) < len(self._ranks)) else None
