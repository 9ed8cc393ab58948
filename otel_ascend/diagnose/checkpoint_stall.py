"""Checkpoints that take a large share of the job's time."""

from otel_ascend.catalog.core import CHECKPOINT
from otel_ascend.diagnose.pauses import Pauses, rhythm
from otel_ascend.diagnose.rule import Evidence
from otel_ascend.records import Fact, Finding
from otel_ascend.units import duration


class CheckpointStall(Pauses):
    column = "checkpoint"
    warm_up = 0
    least_pause_s, least_count, least_share, least_cost_s = 0.08, 2, 0.2, 0.8

    def observe(self, record: Evidence) -> None:
        if isinstance(record, Fact) and record.name == CHECKPOINT:
            self.between_steps(record.origin, record.data["seconds"])

    def describe(self, pause_s: float, every: float, share: float) -> Finding:
        return Finding(
            "checkpoint_stall",
            None,
            None,
            "checkpoint",
            f"stops for {duration(pause_s)} to save a checkpoint {rhythm(every)}, "
            f"which is {share:.0%} of its time.",
            "Save less often, in the background (torch.distributed.checkpoint.async_save), "
            "in shards, or to faster storage.",
        )
