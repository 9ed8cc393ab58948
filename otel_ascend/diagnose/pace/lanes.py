"""Holds each rank's steps until all ranks have done them, and cuts them into blocks."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog.imported import CLOCK, JOBS_APART_NS
from otel_ascend.diagnose.pace import block
from otel_ascend.diagnose.pace.block import NUMBER, SECONDS, START, STARVED, Block, widened
from otel_ascend.records import Floats, Origin

BLOCK_STEPS, BLOCK_SECONDS = 6, 0.1
_MOST_BLOCKS = 64  # at one go: a backlog is judged in longer blocks, at a bounded cost
_MOST_HELD = 50_000
_SAMPLE_PATIENCE_NS = 2.5e9


class Lane:
    """One rank."""

    def __init__(self, warm_up: int) -> None:
        self.ended = False
        self.starved: deque[tuple[float, float]] = deque(maxlen=512)  # time and running total
        self._warm_up = warm_up
        self._tables: list[Floats] = []

    def add(self, rows: NDArray[Any], operators: Floats | None) -> None:
        table = block.columns_of(rows)
        if operators is not None:
            table = np.hstack((table, operators))
        self._tables.append(table[self._warm_up :])
        self._warm_up = max(self._warm_up - len(rows), 0)

    def held(self) -> Floats:
        if len(self._tables) != 1:
            tables = self._tables or [np.zeros((0, block.FIRST_OPERATOR))]
            self._tables = [np.concatenate(widened(tables))[-_MOST_HELD:]]
        return self._tables[0]

    def drop(self, count: int) -> None:
        self._tables = [self.held()[count:].copy()]

    def ready(self) -> int:
        """Steps wait a moment for the CPU sample that covers them."""
        held = self.held()
        if self.ended or not self.starved or not len(held):
            return len(held)
        covered = max(self.starved[-1][0], held[-1, START] - _SAMPLE_PATIENCE_NS)
        late = held[:, START] + held[:, SECONDS] * 1e9 > covered
        return int(late.argmax()) if late.any() else len(held)

    def take(self, count: int) -> Floats:
        table = self.held()[:count]
        self.drop(count)
        if len(self.starved) > 1:
            times, totals = np.array(self.starved).T
            shares = np.diff(totals) / np.maximum(np.diff(times) / 1e9, 1e-3)
            sample = np.searchsorted(times[1:-1], table[:, START] + table[:, SECONDS] * 5e8)
            table[:, STARVED] = np.clip(shares[sample], 0, 1) * table[:, SECONDS]
            while len(self.starved) > 2 and self.starved[1][0] < table[-1, START]:
                self.starved.popleft()
        return table


def captured_together(lanes: Mapping[Origin, Lane]) -> list[dict[Origin, Lane]]:
    """One import may bring several jobs, and several captures of each."""
    groups: dict[tuple[int, int], dict[Origin, Lane]] = defaultdict(dict)
    job, latest, repeats = 0, 0.0, Counter[tuple[int, int | None]]()
    starts = {
        origin: lane.held()[0, START] * (CLOCK not in origin.attributes)
        for origin, lane in lanes.items()
        if len(lane.held())
    }
    for origin in sorted(starts, key=starts.__getitem__):
        job += bool(latest and starts[origin] - latest > JOBS_APART_NS)
        latest = starts[origin]
        groups[job, repeats[job, origin.rank]][origin] = lanes[origin]
        repeats[job, origin.rank] += 1
    return list(groups.values())


def _common_steps(lanes: list[Lane]) -> int:
    """Drops the steps that some rank lacks, and counts those that all have from there on."""
    while all(len(lane.held()) for lane in lanes):
        firsts = [lane.held()[0, NUMBER] for lane in lanes]
        if min(firsts) == (first := max(firsts)):
            count = min(lane.ready() for lane in lanes)
            numbers = np.array([lane.held()[:count, NUMBER] for lane in lanes])
            differ = (numbers != numbers[0]).any(0)
            if not differ.any():
                return count
            if (count := int(differ.argmax())) >= BLOCK_STEPS:
                return count
            for lane in lanes:
                lane.drop(count)
        else:
            for lane in lanes:
                reached = lane.held()[:, NUMBER] >= first
                lane.drop(int(reached.argmax()) if reached.any() else len(reached))
    return 0


def blocks_of(lanes: list[Lane], least_last: int | None) -> Iterator[Block]:
    """With `least_last` nothing more will come, and a last block of that many steps will do."""
    while count := _common_steps(lanes):
        reach = np.cumsum(lanes[0].held()[:count, SECONDS])
        least = max(BLOCK_STEPS, count // _MOST_BLOCKS)
        cuts = [0]
        while True:
            before = reach[cuts[-1] - 1] if cuts[-1] else 0
            cut = max(cuts[-1] + least, int(reach.searchsorted(before + BLOCK_SECONDS)) + 1)
            if cut > count:
                break
            cuts.append(cut)
        if least_last and count - cuts[-1] >= least_last:
            cuts.append(count)
        if len(cuts) == 1:
            held = lanes[0].held()[:, NUMBER]
            if count == min(lane.ready() for lane in lanes) or count == len(held):
                return
            for lane in lanes:  # too few before a gap
                lane.drop(count)
            continue
        table = np.stack(widened([lane.take(cuts[-1]) for lane in lanes]))
        for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
            yield Block(table[:, start:stop].copy())
