"""One sign, from the block in which it first shows until it has gone."""

import statistics
from collections import deque
from dataclasses import replace

import numpy as np

from otel_ascend.diagnose.pace.block import NUMBER, Block, joined
from otel_ascend.diagnose.pace.scene import Check, Scene, Sign
from otel_ascend.records import Finding

_EXPLAINED_CELLS = 1 << 17  # what is kept to explain a finding is saved with the agent
_QUIET_TO_CLEAR = 4
_QUIET_TO_FORGET = 2
_BEYOND_CHANCE = 7  # standard deviations, since a long job gives chance millions of tries


class Episode:
    def __init__(self, check: Check, rank: int | None, before: Block | None) -> None:
        self._check, self._rank, self._before = check, rank, before
        self.finding: Finding | None = None
        self._opening: list[tuple[np.ndarray, np.ndarray]] = []  # step numbers and their losses
        self._history: deque[tuple[float, int, float]] = deque()  # severity, steps, seconds
        self._latest: deque[Block] = deque(maxlen=5)
        self._quiet = self._unexplained = 0
        self._cost = self._effect = self._variance = 0.0

    @property
    def is_over(self) -> bool:
        return self._quiet >= (_QUIET_TO_CLEAR if self.finding else _QUIET_TO_FORGET)

    def add(self, block: Block, sign: Sign | None, scene: Scene) -> None:
        self._quiet = 0 if sign else self._quiet + 1
        if sign:
            if len(self._opening) < 32:
                self._opening.append((block[NUMBER][0].copy(), sign.lost.copy()))
            self._cost += max(float(sign.lost.sum()), 0)
            self._effect += sign.effect
            self._variance += sign.variance
            self._unexplained += 1
            keep = max(_EXPLAINED_CELLS // block.table[:, 0].size, 6)
            self._latest.append(
                block if block.steps <= keep else Block(block.table[:, -keep:].copy())
            )
        if self.finding is None:
            self._remember(sign.severity if sign else 0, block)
        if sign and (self._unexplained >= 16 if self.finding else self._is_proven()):
            self.explain(scene)

    def _remember(self, severity: float, block: Block) -> None:
        history = self._history
        history.append((severity, block.steps, block.seconds))
        if len(history) > 96:  # the older half becomes coarser
            old = [history.popleft() for _ in range(48)]
            pairs = zip(old[::2], old[1::2], strict=True)
            merged = [((a[0] + b[0]) / 2, a[1] + b[1], a[2] + b[2]) for a, b in pairs]
            history.extendleft(reversed(merged))

    def _is_proven(self) -> bool:
        if self._effect < _BEYOND_CHANCE * self._variance**0.5:
            return False
        for proof in self._check.proofs:
            severities, steps, seconds = [], 0, 0.0
            for severity, more_steps, more_seconds in reversed(self._history):
                severities.append(severity)
                steps, seconds = steps + more_steps, seconds + more_seconds
                if steps >= proof.steps and seconds >= proof.seconds and len(severities) > 1:
                    steady = sorted(severities)[len(severities) // 4] >= 0.6 * proof.severity
                    if steady and statistics.median(severities) >= proof.severity:
                        return True
                    break
        return False

    def is_plain(self) -> bool:
        """For a capture: whether its last steps leave no doubt."""
        severities = [severity for severity, _, _ in self._history]
        return not self._quiet and statistics.median(severities or [0]) >= self._check.plain_at

    def explain(self, scene: Scene) -> None:
        if self._unexplained:
            latest = [
                block for block in self._latest if block.on_device == self._latest[-1].on_device
            ]
            found = self._check.explain(joined(latest), scene, self._rank)
            step = self.finding.step if self.finding else self._onset(scene)
            if self.finding and (found.kind, found.rank) != (self.finding.kind, self.finding.rank):
                found = self.finding  # it has been said, and is said once
            self.finding = replace(found, step=step, cost_s=round(self._cost, 6))
            self._unexplained = 0

    def _onset(self, scene: Scene) -> int:
        """The step from which on most steps lost at least half of what they lose now."""
        numbers, lost = map(np.concatenate, zip(*self._opening, strict=True))
        half = np.median(self._opening[-1][1]) / 2
        votes = np.where(lost >= half, 1, -1)
        onset = int(numbers[np.cumsum(votes[::-1])[::-1].argmax()])
        before, self._before = self._before, None
        if before and onset == numbers[0]:  # too few of that block's steps had it to show
            for at in range(before.steps)[:-65:-1]:
                signs = self._check.signs(Block(before.table[:, at : at + 1]), scene)
                if not any(sign.rank == self._rank and sign.lost[0] >= half for sign in signs):
                    break
                onset = int(before[NUMBER][0, at])
        return onset
