"""Pauses that come again and again: the garbage collector's, and checkpoints."""

import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_ascend.diagnose.rule import Rule, idle_part
from otel_ascend.records import Finding, Origin

_REMEMBERED = 32


class Pause(NamedTuple):
    step: int
    seconds: float
    ended_at: float  # on the rank's own clock: the sum of its steps' durations


@dataclass
class _Rank:
    steps: int = 0
    clock: float = 0.0
    last_step: int = 0
    pauses: deque[Pause] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    onset: int | None = None
    cost: float = 0.0
    finding: Finding | None = None


class Pauses(Rule):
    """One pause is never a finding, however long: only their share of the time between them."""

    column: ClassVar[str]
    warm_up: ClassVar[int]
    least_pause_s: ClassVar[float]
    least_count: ClassVar[int]
    least_share: ClassVar[float]
    least_cost_s: ClassVar[float]

    def __init__(self) -> None:
        self._ranks: dict[int | None, _Rank] = {}
        self._origins: set[Origin] = set()
        self._past: list[Finding] = []

    def describe(self, pause_s: float, every: float, share: float) -> Finding:
        """The finding, but for its rank, step and cost."""
        raise NotImplementedError

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        if origin not in self._origins:
            self._origins.add(origin)
            self._ranks[origin.rank] = _Rank()
        rank = self._ranks[origin.rank]
        ends = rank.clock + np.cumsum(rows["duration_ns"]) / 1e9
        # A pause costs nothing while the device still has work.
        lost = idle_part(rows[self.column], rows["idle"])
        for at in np.flatnonzero(lost >= self.least_pause_s).tolist():
            if rank.steps + at >= self.warm_up:
                self._add(origin, Pause(int(rows["number"][at]), float(lost[at]), float(ends[at])))
        rank.steps, rank.clock = rank.steps + len(rows), float(ends[-1])
        rank.last_step = int(rows["number"][-1])
        self._clear(rank, rank.clock)

    def between_steps(self, origin: Origin, seconds: float) -> None:
        if rank := self._ranks.get(origin.rank):
            rank.clock += seconds
            if seconds >= self.least_pause_s:
                self._add(origin, Pause(rank.last_step, seconds, rank.clock))

    def _clear(self, rank: _Rank, now: float) -> None:
        """When the time since the last pause is long enough to make it cheap."""
        if rank.pauses and rank.pauses[-1].seconds * 3 < self.least_share * (
            now - rank.pauses[-1].ended_at
        ):
            self._past += [rank.finding] if rank.finding else []
            rank.pauses.clear()
            rank.finding, rank.onset, rank.cost = None, None, 0.0

    def _add(self, origin: Origin, pause: Pause) -> None:
        rank = self._ranks[origin.rank]
        self._clear(rank, pause.ended_at - pause.seconds)
        rank.pauses.append(pause)
        rank.onset = pause.step if rank.onset is None else rank.onset
        rank.cost += pause.seconds
        first, *later = rank.pauses
        if len(rank.pauses) < self.least_count or rank.cost < self.least_cost_s:
            return
        share = sum(each.seconds for each in later) / max(pause.ended_at - first.ended_at, 1e-9)
        if share >= self.least_share and pause.step > first.step:
            typical = statistics.median(each.seconds for each in rank.pauses)
            found = self.describe(typical, (pause.step - first.step) / len(later), min(share, 1))
            who = "The job" if origin.rank is None else f"Rank {origin.rank}"
            rank.finding = Finding(
                found.kind,
                origin.rank,
                rank.onset,
                found.where,
                f"{who} {found.summary}",
                found.advice,
                {"pause_s": round(typical, 6), "time_share": round(share, 3)},
                round(rank.cost, 6),
            )

    def findings(self) -> Iterator[Finding]:
        past, self._past = self._past, []
        yield from past
        yield from (rank.finding for rank in self._ranks.values() if rank.finding)


def rhythm(every: float) -> str:
    return "in every step" if round(every) <= 1 else f"every {every:,.0f} steps"
