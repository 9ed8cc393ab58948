"""The rank that the others wait for."""

from collections.abc import Iterator

import numpy as np

from otel_ascend.diagnose.pace.block import (
    COMPUTING,
    FED_LATE,
    FIRST_OPERATOR,
    FIRST_PHASE,
    IDLE,
    OWN,
    PHASES,
    STARVED,
    WAIT,
    WORK,
    Block,
    median,
)
from otel_ascend.diagnose.pace.scene import LEAST_LOSS_S, Check, Proof, Scene, Sign
from otel_ascend.records import Finding, Floats
from otel_ascend.units import duration

_FLOOR = 0.045
_LEAST_SHARE = 0.035  # of a step
_MOST_NAMED = 8
_FITFUL = 0.5  # the severity that the mean must add to count for a rank that is slow now and then


def _of_peers(values: Floats, scene: Scene, waits: bool = False) -> Floats:
    """For each rank, the middle value of those with the same work. Of two, the faster rank's."""
    result = np.empty_like(values)
    stages = [scene.stages.get(rank) for rank in scene.ranks]
    for stage in set(stages):
        rows = [row for row, own in enumerate(stages) if own == stage]
        middle = len(rows) // 2 if waits else (len(rows) - 1) // 2
        result[rows] = np.partition(values[rows], middle, 0)[middle]
    return result


def _behind(values: Floats, usual: Floats | None, scene: Scene, waits: bool = False) -> Floats:
    """How far each rank is above its peers. Stages that cannot be told apart differ by design,
    so among those only the change from their own past counts."""
    if None in scene.stages.values():
        values = values - usual if usual is not None else np.zeros_like(values)
    return values - _of_peers(values, scene, waits)


def _delays(block: Block, scene: Scene) -> Floats:
    """By rank and step, the seconds that it took longer and that its peers therefore waited."""
    usual = scene.past.typical if scene.past.fits(block) else None
    own, wait = (None if usual is None else usual[:, column, None] for column in (OWN, WAIT))
    longer = _behind(block[OWN], own, scene)
    delays: Floats = np.minimum(longer, -_behind(block[WAIT], wait, scene, waits=True))
    return delays


def _severities(block: Block, scene: Scene, delays: Floats) -> Floats:
    own = np.maximum(block.typical[:, OWN] - median(delays), 1e-9)
    return np.asarray(np.maximum(median(delays) / own, delays.mean(1) / own - _FITFUL))


def _signs(block: Block, scene: Scene) -> Iterator[Sign]:
    if len(scene.ranks) < 2:
        return
    delays = _delays(block, scene)
    severity = _severities(block, scene, delays)
    if severity.max() < _FLOOR:
        return
    delay = np.maximum(median(delays), delays.mean(1))
    starved = block.typical[:, STARVED] - _of_peers(block.typical[:, STARVED], scene)
    guilty = (severity >= max(_FLOOR, 0.6 * severity.max())) & (starved < delay / 2)
    guilty &= delay >= max(LEAST_LOSS_S, _LEAST_SHARE * block.step_s)
    if scene.totals_only and not scene.stages and (guilty.sum() > 1 or len(guilty) < 3):
        return  # Only a lone outlier is surely no pipeline stage.
    for row in np.flatnonzero(guilty)[:_MOST_NAMED].tolist():
        # With uneven batches, each rank is the last one now and then.
        lead = delays[row] - np.delete(delays, row, 0).mean(0)
        spread = np.delete(block[OWN], row, 0).var(1).mean()
        variance = min(lead.var(), 2 * spread) * block.steps
        yield Sign(scene.ranks[row], float(severity[row]), delays[row], lead.sum(), variance)


def _cause(block: Block, scene: Scene, row: int, delay: float) -> tuple[str, str, str]:
    """The cause, its place, and what to do."""
    rank, means = scene.ranks[row], block.table.mean(1)
    excess = _behind(means, scene.usual(block), scene)[row]
    if excess[FED_LATE] >= delay / 2:
        return "data", "data", f"Look at rank {rank}'s shard, storage and loader workers."
    if means[row, WORK] and excess[WORK] >= 0.5 * means[row, WORK] * delay / means[row, OWN]:
        return "compute", "larger batches", "Give the ranks equal numbers of samples or tokens."
    if block.on_device and excess[COMPUTING] >= excess[IDLE]:
        operators = excess[FIRST_OPERATOR:]
        where = "device"
        if len(operators) and operators.max() >= 0.6 * excess[COMPUTING]:
            where = scene.operator_at(FIRST_OPERATOR + int(operators.argmax()))
        advice = "Check that device's clock, heat and other users; swap it out if it stays slow."
        return "compute", where, advice
    # The peers' waiting hides in one of their phases, mostly in backward.
    phases = {name: excess[place] for place, name in enumerate(PHASES, FIRST_PHASE) if place}
    phases["code between phases"] = -sum(phases.values()) if not block.on_device else 0
    where = max(phases, key=lambda name: phases[name])
    where = where if phases[where] >= delay / 2 else "backward"
    advice = (
        f"Look for work that only rank {rank} does, and at its node's load; "
        "`otel-ascend capture` records its operators."
    )
    return "compute", where, advice


def _explain(block: Block, scene: Scene, rank: int | None) -> Finding:
    assert rank is not None
    row, delays = scene.ranks.index(rank), _delays(block, scene)
    delay = max(float(delays[row].mean()), 1e-9)
    slower = delay / max(float(block[OWN][row].mean()) - delay, 1e-9)
    cause, where, advice = _cause(block, scene, row, delay)
    return Finding(
        "straggler",
        rank,
        None,
        where,
        f"Rank {rank} is {slower:.0%} slower than its peers, which wait {duration(delay)} a step "
        f"for it. The cause is {cause}" + ("." if where == cause else f" ({where})."),
        advice,
        {"cause": cause, "slower_by": round(slower, 3), "delay_s_per_step": round(delay, 6)},
    )


STRAGGLER = Check(
    _signs,
    _explain,
    (Proof(0.35, 15, 0.5), Proof(0.15, 24, 1.5), Proof(0.07, 42, 2.5)),
    plain_at=0.3,
)
