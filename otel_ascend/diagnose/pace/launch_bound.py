"""Devices that finish kernels faster than their hosts launch them."""

from collections.abc import Iterator

from otel_ascend.diagnose.pace.block import FIRST_PHASE, IDLE, PHASES, Block, median
from otel_ascend.diagnose.pace.scene import Check, Proof, Scene, Sign
from otel_ascend.records import Finding
from otel_ascend.units import duration

IDLE_SHARE = 0.3


def idle_share(block: Block) -> float:
    """Of the least idle rank: a single idle one is a straggler."""
    return float(block.typical[:, IDLE].min()) / block.step_s


def _signs(block: Block, scene: Scene) -> Iterator[Sign]:
    if block.on_device and (share := idle_share(block)) >= IDLE_SHARE:
        yield Sign(scene.only_rank, share, block[IDLE].min(0))


def _explain(block: Block, scene: Scene, rank: int | None) -> Finding:
    share = idle_share(block)
    phases = median(block.typical[:, FIRST_PHASE + 1 : FIRST_PHASE + len(PHASES)], 0)
    reason = "the host is slow to launch kernels, or to fetch data"
    if block[FIRST_PHASE].any():
        reason = "it has its data, but the host launches kernels too slowly"
    return Finding(
        "launch_bound",
        rank,
        None,
        PHASES[1 + int(phases.argmax())] if phases.any() else "host",
        f"The device is idle for {share:.0%} of the time ({duration(share * block.step_s)} from "
        f"one step to the next): {reason}.",
        "Launch fewer and larger kernels: larger batches, fused operators or a compiled graph. "
        "Remove `.item()` calls from the step, and bind each rank to cores near its device.",
        {"idle_share": round(share, 3), "idle_s_per_step": round(share * block.step_s, 6)},
    )


LAUNCH_BOUND = Check(_signs, _explain, (Proof(0.4, 15, 0), Proof(IDLE_SHARE, 30, 2)), plain_at=0.5)
