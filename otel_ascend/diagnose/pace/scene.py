"""What a check knows of the job besides the block in hand, and what it answers with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from otel_ascend.diagnose.pace.block import (
    FIRST_OPERATOR,
    ON_DEVICE,
    STARVED,
    TOTAL,
    WORK,
    Block,
    median,
    widened,
)
from otel_ascend.records import Finding, Floats

LEAST_LOSS_S = 0.001  # in a step; less is the scheduler's noise
_PAST_BLOCKS = 12
_SUSPECT, _BETTER = 1.35, 0.9  # a step's time, against the past's


class Past:
    """The job's usual step: as it began, or as it has since improved."""

    def __init__(self) -> None:
        self.typical: Floats | None = None  # by rank and column
        self._gathered: list[Floats] = []
        self._settled = False

    def learn(self, block: Block) -> None:
        if self.typical is not None and not self.fits(block):
            self.__init__()  # type: ignore[misc]
        usual = np.inf if self.typical is None else float(median(self.typical[:, TOTAL]))
        if not self._settled and block.step_s > _SUSPECT * usual:
            return
        if self._settled and block.step_s > _BETTER * usual:
            self._gathered = []
            return
        self._gathered.append(block.typical)
        full = len(self._gathered) >= _PAST_BLOCKS
        if full or not self._settled:
            self.typical = median(np.stack(widened(self._gathered)), 0)
        if full:
            self._gathered, self._settled = [], True

    def fits(self, block: Block) -> bool:
        """The host's times and the device's cannot be compared."""
        return self.typical is not None and bool(self.typical[0, ON_DEVICE]) == block.on_device


@dataclass
class Scene:
    ranks: list[int] = field(default_factory=list)  # in the order of a block's rows
    world_size: int = 0
    stages: dict[int, int | None] = field(default_factory=dict)  # of a model pipeline, by rank
    totals_only: bool = False  # an import with no kernels, which would show a pipeline
    operators: dict[tuple[str, bool], int] = field(default_factory=dict)  # type, on the AI CPU
    bad_links: dict[int, str] = field(default_factory=dict)  # by rank: the evidence
    cores: float = np.inf
    quota: float | None = None  # a container's CPU limit, while the job runs into it
    past: Past = field(default_factory=Past)

    @property
    def is_partial(self) -> bool:
        return self.world_size > len(self.ranks)

    @property
    def only_rank(self) -> int | None:
        """What concerns all ranks is a rank's finding only if the job has no other."""
        return self.ranks[0] if len(self.ranks) == 1 and not self.is_partial else None

    def usual(self, block: Block) -> Floats | None:
        """The past by rank and column, scaled up for steps that now hold more samples or tokens."""
        if self.past.typical is None or not self.past.fits(block):
            return None
        usual = widened([self.past.typical, block.typical])[0]
        then, now = usual[:, WORK].sum(), block[WORK].sum() / block.steps
        return usual * now / then if then and now > 1.05 * then else usual

    def starved_more(self, block: Block) -> float:
        """Seconds by which a step's wait for a core has grown, on all ranks together."""
        usual = self.past.typical
        share = block.typical[:, STARVED] / np.maximum(block.typical[:, TOTAL], 1e-9)
        if usual is not None:
            share = share - usual[:, STARVED] / np.maximum(usual[:, TOTAL], 1e-9)
        return float(np.maximum(share, 0).sum()) * block.step_s

    def operator_at(self, column: int) -> str:
        return list(self.operators)[column - FIRST_OPERATOR][0]


class Sign(NamedTuple):
    """What one block shows."""

    rank: int | None
    severity: float
    lost: Floats  # seconds in each step
    # Where chance alone can give the sign: its size, and the variance of what chance gives.
    effect: float = 0.0
    variance: float = 0.0


class Proof(NamedTuple):
    """A sign is a finding once it has been this severe for this many steps and seconds."""

    severity: float
    steps: int
    seconds: float


class Check(NamedTuple):
    signs: Callable[[Block, Scene], Iterable[Sign]]
    explain: Callable[[Block, Scene, int | None], Finding]  # of the latest blocks with the sign
    proofs: tuple[Proof, ...]  # the graver the sign, the sooner
    plain_at: float = np.inf  # the severity that is beyond doubt in a capture of a few steps
