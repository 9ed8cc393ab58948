"""Python's garbage collector stopping a rank, and with it the job."""

from otel_ascend.diagnose.pauses import Pauses, rhythm
from otel_ascend.records import Finding
from otel_ascend.units import duration


class GcPause(Pauses):
    column = "gc_time"
    warm_up = 5
    least_pause_s, least_count, least_share, least_cost_s = 0.008, 3, 0.12, 0.4

    def describe(self, pause_s: float, every: float, share: float) -> Finding:
        return Finding(
            "gc_pause",
            None,
            None,
            "Python's garbage collector",
            f"stops for {duration(pause_s)} of garbage collection {rhythm(every)}, "
            f"which is {share:.0%} of its time.",
            "Call gc.freeze() after set-up, and drop any gc.collect() from the loop. Or call "
            "gc.disable(), and collect on all ranks at the same step, every few hundred steps.",
        )
