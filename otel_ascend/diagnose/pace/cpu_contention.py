"""Training threads that are ready to run but get no core."""

from collections.abc import Iterator

import numpy as np

from otel_ascend.diagnose.pace.block import IDLE, SECONDS, STARVED, TOTAL, Block, median
from otel_ascend.diagnose.pace.scene import Check, Proof, Scene, Sign
from otel_ascend.records import Finding, Floats

_FLOOR = 0.2
_KEPT = 0.42  # of its fair share of a core: with less, a rank is starved whatever its past


def _shares(block: Block) -> Floats:
    shares: Floats = block[STARVED].sum(1) / np.maximum(block[SECONDS].sum(1), 1e-9)
    return shares


def _signs(block: Block, scene: Scene) -> Iterator[Sign]:
    shares = _shares(block)
    if (worst := float(shares.max())) < _FLOOR:
        return
    if block.on_device and block.typical[:, IDLE].max() < 0.15 * block.step_s:
        return
    row, usual = int(shares.argmax()), scene.usual(block)
    alone = len(shares) > 1 and np.sort(shares)[(len(shares) - 1) // 2] < worst / 3
    grown = (
        usual is not None
        and (block.step_s > 1.3 * median(usual[:, TOTAL]))
        and scene.starved_more(block) > 0.15 * block.step_s
    )
    crowded = 1 - worst < _KEPT * min(1, scene.cores / len(shares))
    if grown or crowded or scene.quota or (alone and worst > 1.5 * _FLOOR):
        yield Sign(scene.ranks[row] if alone else scene.only_rank, worst, block[STARVED][row])


def _explain(block: Block, scene: Scene, rank: int | None) -> Finding:
    share = float(_shares(block).max())
    who = "The ranks wait" if rank is None else f"Rank {rank} waits"
    summary = f"{who} for a CPU core {share:.0%} of the time"
    if scene.quota:
        where = "container CPU limit"
        summary += f": the container is throttled at its limit of {scene.quota:g} cores."
        advice = "Raise the container's CPU limit, or use fewer threads and loader workers."
    else:
        where = "host CPU"
        summary += ": other threads or processes hold the cores that it may use."
        advice = (
            "Find them with `top`, and stop or move them. If they are the job's own, "
            "lower OMP_NUM_THREADS or num_workers."
        )
    evidence = {"starved_share": round(share, 3)}
    return Finding("cpu_contention", rank, None, where, summary, advice, evidence)


CPU_CONTENTION = Check(
    _signs, _explain, (Proof(0.45, 18, 3), Proof(0.3, 24, 5), Proof(0.2, 48, 30))
)
