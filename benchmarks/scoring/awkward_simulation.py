"""A healthy but awkward simulated job. Arguments: NAME RANKS STEPS SEED OUT."""

import sys

import numpy as np

from otel_ascend.agent.supervisor import Supervisor
from otel_ascend.settings import Settings
from otel_ascend.simulator.job import Job, Player
from otel_ascend.simulator.timeline import Conditions

name, (ranks, steps, seed), out = sys.argv[1], map(int, sys.argv[2:5]), sys.argv[5]


class Awkward(Job):
    def conditions(self, step):
        random = np.random.default_rng([seed, step])
        if name == "warm_up":
            return Conditions(launch=1 + 300 / step**2, kernel=1 + 2 / step**2)
        if name == "uneven_batches":
            return Conditions(device=random.uniform(0.75, 1.25, ranks))
        in_burst = np.random.default_rng([seed, 0, step // 4]).random() < 0.15
        return Conditions(launch=random.uniform(5, 15) if in_burst else random.lognormal(0, 0.4))


supervisor = Supervisor(Settings(out=out, trace="none"), "simulated")
player = Player(Awkward(ranks, steps, 600, seed, None, False), supervisor.settings)
player._batch = 1  # conditions hold for a whole batch
player.play(str(supervisor.session), lambda: True)
sys.exit(supervisor.finish())
