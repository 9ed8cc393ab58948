"""The rules that every run, simulation and import goes through."""

from otel_ascend.diagnose.checkpoint_stall import CheckpointStall
from otel_ascend.diagnose.crash import Crash
from otel_ascend.diagnose.device_fault import DeviceFault
from otel_ascend.diagnose.gc_pause import GcPause
from otel_ascend.diagnose.graph_problem import GraphProblem
from otel_ascend.diagnose.hang import Hang
from otel_ascend.diagnose.input_bound import InputBound
from otel_ascend.diagnose.loss_spike import LossSpike
from otel_ascend.diagnose.memory_growth import MemoryGrowth
from otel_ascend.diagnose.overflow import Overflow
from otel_ascend.diagnose.pace.rule import Pace
from otel_ascend.diagnose.rule import Rule
from otel_ascend.settings import Settings


def all_rules(settings: Settings, imported: bool = False) -> list[Rule]:
    hang = Hang(settings)
    return [
        hang,
        Crash(hang),
        DeviceFault(),
        Overflow(),
        LossSpike(),
        GraphProblem(),
        InputBound(),
        GcPause(),
        CheckpointStall(),
        MemoryGrowth(),
        Pace(capture=imported),
    ]
