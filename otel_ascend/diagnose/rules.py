"""The rules that every run, simulation and import goes through."""

from otel_ascend.diagnose.input_bound import InputBound
from otel_ascend.diagnose.rule import Rule


def all_rules() -> list[Rule]:
    return [InputBound()]
