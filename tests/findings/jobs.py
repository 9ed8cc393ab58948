"""Synchronous jobs made by hand: each rank's own time in, and the waiting follows from it."""

from dataclasses import dataclass, field

import numpy as np

from otel_ascend.catalog import core, host, training
from otel_ascend.records import Ended, Label, Origin, Ranges, Samples, Steps
from otel_ascend.report.recordings import open_nodes
from otel_ascend.report.verdict import findings_of
from tests.core.builders import EPOCH, pipeline

PHASES = {"data": core.DATA, "forward": core.FORWARD, "checkpoint": core.CHECKPOINT}


@dataclass
class Job:
    """Arrays are seconds by rank and step."""

    ranks: int = 4
    steps: int = 200
    noise: float = 0.03
    seed: int = 0
    values: dict = field(default_factory=dict)

    def __post_init__(self):
        shape = (self.ranks, self.steps)
        self.forward = 0.1 * np.random.default_rng(self.seed).lognormal(0, self.noise, shape)
        self.data = np.full(shape, 0.001)
        self.checkpoint, self.gc, self.starved, self.clock = np.zeros((4, *shape))
        self.transfer = np.full(self.steps, 0.005)

    def origin(self, rank):
        return Origin(f"rank-{rank}", rank, {training.WORLD_SIZE: self.ranks})

    def records(self, rank, first, last):
        own = self.data + self.forward + self.checkpoint + self.gc + self.starved
        duration = own.max(0) + self.transfer
        end = EPOCH + ((np.cumsum(duration) + self.clock[rank]) * 1e9).astype(np.int64)
        start = end - (duration * 1e9).astype(np.int64)
        rows, key, origin = slice(first, last), np.arange(1, self.steps + 1), self.origin(rank)
        for name, span in PHASES.items():
            stop = start + (getattr(self, name)[rank] * 1e9).astype(np.int64)
            ranges = Ranges(origin, [Label(span)], key * 0, key, start, stop).take(rows)
            yield ranges.take(ranges.end_ns > ranges.start_ns)
        values = {"collective_wait": duration - own[rank], "gc_time": self.gc[rank]}
        values |= {name: column[rank] for name, column in self.values.items()}
        yield Steps(origin, key, key, start, end, values).take(rows)
        yield Samples(origin, host.CPU_WAIT_TIME, (), end[rows], self.starved[rank].cumsum()[rows])

    def watch(self, folder, ranks=None, first=(), chunk=10, last_step=None, **settings):
        """Plays some ranks to one agent, and gives its cases."""
        agent = pipeline(folder, "live", run_id="job", **{"trace": "none"} | settings)
        ranks = range(self.ranks) if ranks is None else ranks
        for record in first:
            agent.feed(record)
        for step in range(0, last_step or self.steps, chunk):
            for rank in ranks:
                for record in self.records(rank, step, step + chunk):
                    agent.feed(record)
            agent.settle()
        if last_step is None:
            for rank in ranks:
                agent.feed(Ended(self.origin(rank), 0))
            agent.close()
        return agent.summary.cases


def verdicts(cases):
    return [(case.finding.kind, case.finding.rank, case.finding.step) for case in cases]


def reported(folder):
    return [(each.kind, each.rank, each.step) for each in findings_of(open_nodes(folder))]
