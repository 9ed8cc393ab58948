"""The names of one rank's kernels. A graph may have 100,000, so they stay text until traced."""

from array import array

import numpy as np

from otel_ascend.bridge import frames
from otel_ascend.bridge.names import carries_collective, is_collective, operator_type
from otel_ascend.catalog import core
from otel_ascend.records import Ints, Operator, OperatorTable

# The runtime's names for cores, where the vendor's profiler does more than drop the prefix.
_CORES = {"AICORE": "AI_CORE", "AIVEC": "AI_VECTOR_CORE", "AICPU": "AI_CPU"}


def _nameless(name: str, kind: str, unit: str) -> Operator:
    communication = unit == frames.COLLECTIVE_CORE or is_collective(name)
    unit = unit.removeprefix("KERNEL_")
    attributes = ((core.CORE, _CORES.get(unit, unit)),) if unit and not communication else ()
    return Operator(kind or operator_type(name), "", communication, attributes)


class Operators(OperatorTable):
    """It only ever grows, so all batches share it."""

    def __init__(self) -> None:
        self.carriers: list[int] = []
        self._types: dict[Operator, int] = {}
        self._nameless: list[Operator] = []
        self._type_of = array("q")
        self._text, self._ends = bytearray(), array("q", [0])

    def add(self, name: str, kind: str, unit: str) -> None:
        if carries_collective(name):
            self.carriers.append(len(self))
        nameless = _nameless(name, kind, unit)
        if nameless not in self._types:
            self._types[nameless] = len(self._nameless)
            self._nameless.append(nameless)
        self._type_of.append(self._types[nameless])
        self._text += name.encode()
        self._ends.append(len(self._text))

    def __len__(self) -> int:
        return len(self._type_of)

    def at(self, index: int) -> Operator:
        kind, _, communication, attributes = self._nameless[self._type_of[index]]
        name = self._text[self._ends[index] : self._ends[index + 1]].decode()
        return Operator(kind, name, communication, attributes)

    def types(self, label: Ints) -> tuple[list[Operator], Ints]:
        return self._nameless, np.frombuffer(self._type_of, np.int64)[label]
