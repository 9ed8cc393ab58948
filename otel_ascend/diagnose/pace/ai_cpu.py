"""Operators that have fallen back to the device's AI CPU, which is far slower than its cores."""

from collections.abc import Iterator

from otel_ascend.diagnose.pace.block import FIRST_OPERATOR, Block, median
from otel_ascend.diagnose.pace.scene import Check, Proof, Scene, Sign
from otel_ascend.records import Finding
from otel_ascend.units import duration

_SHARE = 0.1  # of a step


def _columns(block: Block, scene: Scene) -> list[int]:
    places = (FIRST_OPERATOR + at for (_, on_ai_cpu), at in scene.operators.items() if on_ai_cpu)
    return [place for place in places if place < block.table.shape[2]]


def _signs(block: Block, scene: Scene) -> Iterator[Sign]:
    if columns := _columns(block, scene):
        lost = block.table[:, :, columns].sum(2).max(0)
        if (share := float(median(lost)) / block.step_s) >= _SHARE:
            yield Sign(scene.only_rank, share, lost)


def _explain(block: Block, scene: Scene, rank: int | None) -> Finding:
    times = {column: float(block.typical[:, column].max()) for column in _columns(block, scene)}
    column = max(times, key=lambda column: times[column])
    name, share = scene.operator_at(column), sum(times.values()) / block.step_s
    return Finding(
        "slow_kernel",
        rank,
        None,
        name,
        f"Kernels on the AI CPU take {share:.0%} of each step, "
        f"{name} the most with {duration(times[column])}.",
        f"Give {name} types and shapes that the AI cores serve (int64 and float64 are common "
        "causes), or replace it.",
        {"ai_cpu_share": round(share, 3), "kernel_s": round(times[column], 6)},
    )


AI_CPU = Check(_signs, _explain, (Proof(_SHARE, 18, 0),), plain_at=_SHARE)
