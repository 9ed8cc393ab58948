"""Chooses the steps that become traces."""

import numpy as np

from otel_ascend.probe.wire import is_scheduled
from otel_ascend.records import Ints, Steps

REASONS = ("scheduled", "slow", "event", "failed")
UNTRACED = -1
_WINDOW = 32
_SLOW_FACTOR = 1.5
_LEAST_DELAY_NS = 5_000_000  # less than this is the scheduler's noise


class Sampler:
    def __init__(self, trace: str, every: int) -> None:
        self.follow(trace, every)
        self._recent: list[int] = []
        self._kept: set[int] = set()
        self._stepless = 0

    def follow(self, trace: str, every: int) -> None:
        self.enabled = trace != "none"
        self._trace, self._every = trace, every

    def keep(self, key: int) -> None:
        self._kept.add(key)

    def takes_stepless(self) -> bool:
        """Batches outside steps are sampled as if each were a step."""
        self._stepless += 1
        return bool(is_scheduled(self._trace, self._every, self._stepless, self._stepless))

    def choose(self, steps: Steps) -> Ints:
        """For each step, its index in REASONS or UNTRACED."""
        reasons = np.full(len(steps), UNTRACED)
        if self.enabled:
            reasons[is_scheduled(self._trace, self._every, steps.key, steps.number)] = 0
            if steps.failure:
                reasons[:] = REASONS.index("failed")
            else:
                reasons[self._slow(steps.end_ns - steps.start_ns)] = REASONS.index("slow")
                if self._kept:
                    reasons[np.isin(steps.key, list(self._kept))] = REASONS.index("event")
        self._kept = {key for key in self._kept if key > steps.key[-1]}
        return reasons

    def _slow(self, durations: Ints) -> Ints:
        """Steps well beyond both the median and the usual spread of those just before."""
        limits = np.empty(len(durations))
        for first in range(0, len(durations), _WINDOW):
            block = durations[first : first + _WINDOW].tolist()
            usual = sorted(self._recent + block[: _WINDOW - len(self._recent)])
            low, median, high = (usual[(len(usual) - 1) * quarter // 4] for quarter in (1, 2, 3))
            delay = max(median * (_SLOW_FACTOR - 1), 3 * (high - low), _LEAST_DELAY_NS)
            limits[first : first + _WINDOW] = median + delay
            self._recent = (self._recent + block)[-_WINDOW:]
        return np.flatnonzero(durations > limits)
