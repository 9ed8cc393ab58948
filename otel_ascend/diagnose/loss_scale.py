"""Tells a collapsing loss scale from a gradient scaler's ordinary search for its level."""

import itertools
import statistics
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

WINDOW_STEPS = 200
FALL = 2.0**10  # from a scale that worked; a healthy one wanders by a few halvings
SKIPS_AT_THE_FLOOR = 8  # by which a scale has come down to 1, where it scales nothing
SKIPS_STUCK = 25  # in a row, at a scale that does not move
STEPS_TO_ESTABLISH = 5
STEPS_TO_CLEAR = 50


class _Skip(NamedTuple):
    index: int  # type: ignore[assignment]
    number: int
    scale: float
    established: bool
    seconds: float


class Collapse(NamedTuple):
    step: int
    scale_before: float
    scale: float
    skips: int
    cost_s: float


class ScaleWatch:
    def __init__(self) -> None:
        self.collapse: Collapse | None = None
        self.over = False
        self._skips: deque[_Skip] = deque()
        self._steps = self._skipped = 0

    def add(self, rows: NDArray[Any]) -> None:
        for at in np.flatnonzero(rows["skipped"] > 0).tolist():
            row, index = rows[at], self._steps + at
            established = index - self._skipped >= STEPS_TO_ESTABLISH
            scale, seconds = float(row["loss_scale"]), float(row["duration_ns"]) / 1e9
            self._skipped += 1
            self._add(_Skip(index, int(row["number"]), scale, established, seconds))
        self._steps += len(rows)
        if self.collapse and self._steps - self._skips[-1].index > STEPS_TO_CLEAR:
            self.over = True

    def forget(self) -> None:
        self.collapse, self.over = None, False
        self._skips.clear()

    def _add(self, skip: _Skip) -> None:
        skips = self._skips
        skips.append(skip)
        while skips[0].index < skip.index - WINDOW_STEPS:
            skips.popleft()
        if collapse := self.collapse:
            scale, cost_s = min(collapse.scale, skip.scale), collapse.cost_s + skip.seconds
            self.collapse = collapse._replace(scale=scale, skips=collapse.skips + 1, cost_s=cost_s)
        elif self._has_collapsed():
            run = self._latest_run()
            cost_s = sum(each.seconds for each in run)
            self.collapse = Collapse(run[0].number, run[0].scale, skip.scale, len(run), cost_s)

    def _has_collapsed(self) -> bool:
        skips, last = self._skips, self._skips[-1]
        if len(skips) >= SKIPS_STUCK:
            first = skips[-SKIPS_STUCK]
            if last.index - first.index < SKIPS_STUCK and not last.scale < first.scale:
                return True
        if len(skips) >= SKIPS_AT_THE_FLOOR and last.scale <= 1:
            first = skips[-SKIPS_AT_THE_FLOOR]
            in_a_row = last.index - first.index < SKIPS_AT_THE_FLOOR
            if in_a_row or first.scale >= 16 * last.scale:
                return True
        return any(skip.established and skip.scale >= FALL * last.scale for skip in skips)

    def _latest_run(self) -> list[_Skip]:
        """Leaves out an ordinary skip that came a while before the fall."""
        skips = list(self._skips)
        gaps = [later.index - skip.index for skip, later in itertools.pairwise(skips)]
        longest = 3 * statistics.median(gaps[-SKIPS_AT_THE_FLOOR:] or [1])
        return skips[max((at + 1 for at, gap in enumerate(gaps) if gap > longest), default=0) :]
