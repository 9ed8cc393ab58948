"""The faults that can be planted, and what a correct diagnosis says of each."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from otel_ascend.errors import UserError
from otel_ascend.simulator.timeline import LAUNCH_NS, Conditions
from otel_ascend.simulator.workload import OPERATORS, REDUCE_SCATTER, Workload


class Kind(NamedTuple):
    finding: str
    on_one_rank: bool
    least_ranks: int = 1


KINDS = {
    "slow_device": Kind("straggler", True, 2),
    "slow_link": Kind("communication_bound", False, 2),
    "launch_bound": Kind("launch_bound", False),
    "slow_kernel": Kind("slow_kernel", False),
    "overflow": Kind("overflow", True),
    "hang": Kind("hang", True),
    "crash": Kind("crash", True),
    "ecc_errors": Kind("device_fault", True),
    "overheating": Kind("device_fault", True),
}
THROTTLED = 0.8  # of its clock, for a device that overheats
_SLOW_DEVICE = 1.5
_SLOW_KERNEL = 6.0
_SLOW_LINK_SHARE = 1.5  # transfers, against computing
_SLOW_LAUNCH_SHARE = 2.5  # a launch, against the mean kernel


@dataclass(frozen=True)
class Fault:
    name: str
    step: int
    rank: int | None
    where: str | None
    conditions: Conditions

    def hits(self, name: str, rank: int, step: int) -> bool:
        return self.name == name and self.rank == rank and step >= self.step

    def ground_truth(self) -> dict[str, Any]:
        kind = KINDS[self.name].finding
        place = {"rank": self.rank, "step": self.step, "where": self.where}
        return {"fault": self.name, "kind": kind, **place}


def plant(name: str, work: Workload, ranks: int, steps: int, seed: int) -> Fault:
    """The seed chooses the rank, and a step near the middle of the job."""
    kind = KINDS[name]
    if ranks < kind.least_ranks:
        raise UserError(f"--fault {name} needs --ranks {kind.least_ranks} or more")
    if len(work) < 2 or steps < 2:
        raise UserError("--fault needs at least 2 steps and 2 kernels")
    random = np.random.default_rng([seed, 1])
    rank = int(random.integers(ranks))
    step = max(int(steps * random.uniform(0.4, 0.5)), 1) + 1
    collective = work.operator >= REDUCE_SCATTER
    computing = work.duration_ns[~collective].sum()
    conditions, where = Conditions(), None
    if name in ("slow_device", "overheating"):
        factor = _SLOW_DEVICE if name == "slow_device" else 1 / THROTTLED
        conditions = Conditions(device=np.where(np.arange(ranks) == rank, factor, 1.0))
    elif name == "slow_link":
        factor = _SLOW_LINK_SHARE * computing / work.duration_ns[collective].sum()
        conditions = Conditions(kernel=np.where(collective, factor, 1.0))
    elif name == "launch_bound":
        conditions = Conditions(launch=_SLOW_LAUNCH_SHARE * computing / len(work) / LAUNCH_NS)
    elif name == "slow_kernel":
        totals = np.bincount(work.operator[~collective], work.duration_ns[~collective])
        slow = random.choice(np.flatnonzero(totals >= totals.max() / 3))
        conditions = Conditions(kernel=np.where(work.operator == slow, _SLOW_KERNEL, 1.0))
        where = OPERATORS[slow].type
    return Fault(name, step, rank if kind.on_one_rank else None, where, conditions)
