"""The rules that every run, simulation and import goes through."""

from otel_ascend.diagnose.input_bound import InputBound
from otel_ascend.diagnose.loss_spike import LossSpike
from otel_ascend.diagnose.overflow import Overflow
from otel_ascend.diagnose.rule import Rule
from otel_ascend.settings import Settings


def all_rules(settings: Settings) -> list[Rule]:
    return [InputBound(), Overflow(), LossSpike()]
