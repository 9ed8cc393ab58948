"""Time in collectives that even the last rank to arrive must wait."""

from collections.abc import Iterator

import numpy as np

from otel_ascend.diagnose.pace.block import STARVED, WAIT, Block, median
from otel_ascend.diagnose.pace.scene import Check, Proof, Scene, Sign
from otel_ascend.records import Finding
from otel_ascend.units import duration

_ON_DEVICE = 0.35  # of a step
# A toy model on CPU ranks spends most of a step in collectives, and nothing is wrong with it.
_ON_HOST, _ON_HOST_S, _GROWN_S = 0.55, 0.04, 0.005


def _signs(block: Block, scene: Scene) -> Iterator[Sign]:
    waits = block[WAIT].min(0)
    wait, usual = float(median(waits)), scene.usual(block)
    share = wait / block.step_s
    if share < 0.15:
        return
    if usual is not None:
        grown = wait - (then := float(usual[:, WAIT].min()))
        noise = 0 if block.on_device else max(_GROWN_S, 3 * scene.starved_more(block))
        if grown >= max(0.2 * block.step_s, noise):
            yield Sign(None, grown / block.step_s, waits - then)
            return
    if scene.stages:  # a pipeline's bubbles are by design
        return
    unhurried = block.typical[:, STARVED].max() < 0.1 * block.step_s
    on_host = share >= _ON_HOST and wait >= _ON_HOST_S and unhurried
    if share >= _ON_DEVICE if block.on_device else on_host:
        yield Sign(None, share, waits)


def _explain(block: Block, scene: Scene, _: int | None) -> Finding:
    wait = float(np.mean(block[WAIT].min(0)))
    share = min(float(median(block[WAIT].min(0))) / block.step_s, 1)
    evidence = {"wait_share": round(share, 3), "wait_s_per_step": round(wait, 6)}
    amount = f"{share:.0%} of each step ({duration(wait)})"
    if len(suspects := scene.bad_links.keys() & set(scene.ranks)) == 1:
        (rank,) = suspects
        return Finding(
            "straggler",
            rank,
            None,
            "link",
            f"All ranks spend {amount} in collectives. The cause is rank {rank}'s link: "
            f"{scene.bad_links[rank]}.",
            "Check that device's cable, optics and switch port, or move the job off its node.",
            {"cause": "link", **evidence},
        )
    if scene.is_partial or len(scene.ranks) == 1:
        summary = f"The ranks seen here wait for another node, or for the network, for {amount}."
        advice = "Run `otel-ascend report` over all nodes' recordings to see which rank is slow."
    else:
        summary = f"Communication that no computing hides takes {amount}, on every rank."
        advice = (
            "Check the links' errors and bandwidth. Else overlap communication with computing, "
            "or compute more for each exchange: larger batches, or gradient accumulation."
        )
    return Finding("communication_bound", None, None, "collectives", summary, advice, evidence)


COMMUNICATION_BOUND = Check(
    _signs, _explain, (Proof(0.4, 15, 0.6), Proof(0.3, 24, 2), Proof(0.2, 48, 10)), plain_at=0.5
)
