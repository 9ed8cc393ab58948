"""Measures what the probe adds to a step, from inside a job.

Microseconds are lost in the noise between processes, so it takes the hooks out and puts them back
between short blocks of steps, and compares neighbouring blocks.
"""

import statistics
import sys
import time

BLOCK, WARM_UP = 40, 8


class Stopwatch:
    """Told of the end of each step."""

    def __init__(self):
        self.steps, self.blocks, self.start = 0, [], 0.0
        self.hooks = sys.modules["otel_ascend.probe.hooks"].replaced

    def tick(self):
        self.steps += 1
        if self.steps % BLOCK == WARM_UP:
            self.start = time.thread_time()
        elif self.steps % BLOCK == 0:
            self.blocks.append((time.thread_time() - self.start) / (BLOCK - WARM_UP))
            self.switch(on=len(self.blocks) % 2 == 0)

    def switch(self, on):
        for owner, name, original, ours in self.hooks if on else reversed(self.hooks):
            setattr(owner, name, ours if on else original)

    def result(self):
        on, off = self.blocks[2::2], self.blocks[3::2]
        added = statistics.median(a - b for a, b in zip(on, off, strict=False))
        return {"added": added, "bare": statistics.median(off)}
