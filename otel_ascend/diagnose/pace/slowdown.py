"""Steps that have grown against the job's own past, and the phase or kernel that grew."""

from collections.abc import Iterator

import numpy as np

from otel_ascend.diagnose.pace.block import (
    COMPUTING,
    FED_LATE,
    FIRST_OPERATOR,
    FIRST_PHASE,
    OWN,
    PHASES,
    TOTAL,
    Block,
    median,
)
from otel_ascend.diagnose.pace.launch_bound import IDLE_SHARE, idle_share
from otel_ascend.diagnose.pace.scene import LEAST_LOSS_S, Check, Proof, Scene, Sign
from otel_ascend.records import Finding, Floats
from otel_ascend.units import duration

_FLOOR = 0.08
_ON_DEVICE = 3  # a device's times are steadier than a host's, so the same growth says more


def _growth(block: Block, usual: Floats) -> Floats:
    """By step, on most ranks. Waits for data, peers and pauses have findings of their own."""
    if block.on_device and idle_share(block) >= IDLE_SHARE:
        grown = block[COMPUTING] - usual[:, COMPUTING, None]
    else:
        grown = block[OWN] - block[FED_LATE] - (usual[:, OWN] - usual[:, FED_LATE])[:, None]
    most: Floats = np.sort(grown, 0)[(len(grown) - 1) // 2]
    return most


def _signs(block: Block, scene: Scene) -> Iterator[Sign]:
    if (usual := scene.usual(block)) is None:
        return
    growth, then = _growth(block, usual), max(float(median(usual[:, TOTAL])), 1e-9)
    grown = min(float(median(growth)), block.step_s - then)
    noise = 0 if block.on_device else max(2 * LEAST_LOSS_S, 3 * scene.starved_more(block))
    if grown >= max(_FLOOR * then, noise):
        yield Sign(scene.only_rank, grown / then * (_ON_DEVICE if block.on_device else 1), growth)


def _explain(block: Block, scene: Scene, rank: int | None) -> Finding:
    usual = scene.usual(block)
    assert usual is not None
    before, now = median(usual, 0), median(block.typical, 0)
    then, grown = float(before[TOTAL]), float(median(_growth(block, usual)))
    steps = f"Steps take {duration(block.step_s)}, up from {duration(then)}"
    evidence = {"step_s": round(block.step_s, 6), "step_s_before": round(then, 6)}
    operators = (now - before[: len(now)])[FIRST_OPERATOR:]
    if len(operators) and operators.max() >= 0.6 * grown:
        column = FIRST_OPERATOR + int(operators.argmax())
        name = scene.operator_at(column)
        return Finding(
            "slow_kernel",
            rank,
            None,
            name,
            f"{steps}: {name} takes {duration(now[column])} a step, "
            f"up from {duration(before[column])}.",
            f"Compare {name}'s shapes, types and core in a trace from before and one from now.",
            {**evidence, "kernel_s": round(now[column], 6)},
        )
    changes = {name: now[at] - before[at] for at, name in enumerate(PHASES, FIRST_PHASE)}
    changes["code between phases"] = now[TOTAL] - before[TOTAL] - sum(changes.values())
    del changes["data"]
    if block.on_device and now[COMPUTING] - before[COMPUTING] >= grown / 2:
        changes = {"device": now[COMPUTING] - before[COMPUTING]}
    where = max(changes, key=lambda name: changes[name])
    return Finding(
        "slowdown",
        rank,
        None,
        where,
        f"{steps}: the time in {where} grew by {duration(changes[where])}.",
        "Look at what changed at that step: shapes, a schedule, a growing list or cache, or the "
        "machine. `otel-ascend capture` records the operators of the next steps.",
        evidence,
    )


SLOWDOWN = Check(
    _signs,
    _explain,
    (Proof(0.8, 18, 0.8), Proof(0.45, 30, 2.5), Proof(0.25, 48, 15), Proof(0.12, 100, 300)),
)
