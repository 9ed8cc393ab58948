"""Steps that the host has finished and the device perhaps has not."""

import numpy as np

from otel_ascend.probe.ascend import STEP_MARKS
from otel_ascend.records import NO_STEP, Ints, Steps

NEVER = 2**63 - 1


class HeldSteps:
    """Knows which step a launch belongs to.

    torch_npu launches from a queue, so a step's last launches may come after its end. The probe
    then queues a mark behind them, and the step's launches are cut at that mark.
    """

    def __init__(self) -> None:
        self._batches: list[Steps] = []
        self.key = self.start = self.end = np.empty(0, np.int64)
        self.last_key = 0
        self._last_end_ns = 0
        self._marks: dict[int, int] = {}  # the last one stays, to show that marks are in use

    def __len__(self) -> int:
        return len(self.key)

    def add(self, steps: Steps) -> None:
        self._batches.append(steps)
        self.key = np.concatenate([self.key, steps.key])
        self.start = np.concatenate([self.start, steps.start_ns])
        self.end = np.concatenate([self.end, steps.end_ns])
        self.last_key, self._last_end_ns = int(steps.key[-1]), int(steps.end_ns[-1])

    def add_mark(self, number: int, time_ns: int) -> None:
        newest = self.last_key + STEP_MARKS // 8  # a mark may overtake its step's record
        self._marks[newest - (newest - number) % STEP_MARKS] = time_ns

    def cuts(self) -> Ints:
        """For each step, when its last launch was over."""
        if not self._marks:
            return self.end
        marked = np.array([self._marks.get(key, 0) for key in self.key.tolist()], np.int64)
        marked[self.key > max(self._marks)] = NEVER
        return np.maximum.accumulate(np.maximum(marked, self.end))

    def known_until(self, queued: bool) -> int:
        """No step to come can claim a time before this."""
        return int(self.cuts()[-1]) if queued and len(self) else self._last_end_ns

    def find(self, times: Ints, queued: bool, open_step: tuple[int, int] | None) -> Ints:
        """The key of the step that holds each time, or NO_STEP."""
        open_key, open_start = open_step or (NO_STEP, NEVER)
        ends = self.cuts() if queued else self.end
        # Steps alternate with the gaps between them, so one search answers both.
        edges = np.empty(2 * len(self) + 1, np.int64)
        edges[:-1:2], edges[1::2], edges[-1] = self.start, ends, open_start
        keys = np.full(len(edges) + 1, NO_STEP)
        keys[1:-1:2], keys[-1] = self.key, open_key
        return np.asarray(keys[np.searchsorted(np.maximum.accumulate(edges), times, "right")])

    def release(self, count: int) -> list[Steps]:
        self.key, self.start, self.end = self.key[count:], self.start[count:], self.end[count:]
        released = []
        while count:
            batch = self._batches.pop(0)
            if len(batch) > count:
                self._batches.insert(0, batch.take(slice(count, None)))
                batch = batch.take(slice(count))
            released.append(batch)
            count -= len(batch)
        if released and self._marks:
            kept = min(int(released[-1].key[-1]), max(self._marks))
            self._marks = {key: time for key, time in self._marks.items() if key >= kept}
        return released
