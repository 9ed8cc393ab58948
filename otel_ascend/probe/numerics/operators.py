"""Finds the first real overflow among dumped operators, which are known only by statistics."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from otel_ascend.catalog import numerics
from otel_ascend.probe.numerics.tensors import GRADIENTS, PARAMETER, Place, Tensor, is_backward

FINITE, NEGATIVE, OVERFLOWED = range(3)  # -inf alone may be a mask

_UNINITIALISED = re.compile(r"(new_?)?empty(_?like|_?strided)?(ext)?|resize_?(as_)?|to_empty")
_FILLS = re.compile(
    r"(inplace)?(new_?)?(masked_?fill|index_?fill|full|fill).*|(_foreach_)?(tensor|scalar_?to_?tensor)"
    r"|as_tensor|where|select(v2)?|__setitem__"
)
# Their buffers hold garbage until the call has ended, which may be long after it returns.
_COLLECTIVES = re.compile(
    r"_?(i?recv|i?send|receive|batch_isend|broadcast$|all_?(reduce|gather|to_?all)|reduce_?scatter).*"
)


class Operator(NamedTuple):
    kind: str
    name: str
    tensors: list[tuple[Place, Tensor]]
    time_us: int = 0
    communicates: bool = False
    infinite_constant: bool = False  # among its arguments
    flagged: bool = False  # by the device itself

    @property
    def backward(self) -> bool:
        return is_backward(self.name)

    def levels(self, role: str) -> list[int]:
        return [level_of(tensor) for place, tensor in self.tensors if place.role == role]


def level(low: float, high: float) -> int:
    return OVERFLOWED if not high < math.inf or low != low else int(low == -math.inf)


def level_of(tensor: Tensor) -> int:
    """By its extremes and counts. A norm or a mean overflows on its own, so only NaN counts."""
    found = tensor.statistics
    if "float" not in tensor.dtype or not math.prod(tensor.shape):
        return FINITE
    low, high = found.get("min", 0), found.get("max", 0)
    if found.get("nan count") or found.get("positive inf count"):
        return OVERFLOWED
    if "nan count" not in found and math.isnan(found.get("l2norm", 0)):
        return OVERFLOWED
    return max(level(low, high), NEGATIVE if found.get("negative inf count") else FINITE)


def group(dumped: Iterable[tuple[Place, Tensor]]) -> list[Operator]:
    """A call's inputs come before its outputs. Calls are given in the order of their ends."""
    calls: list[dict[tuple[str, int], tuple[Place, Tensor]]] = []
    latest: dict[tuple[Any, ...], dict[tuple[str, int], tuple[Place, Tensor]]] = {}
    for place, tensor in sorted(dumped, key=lambda item: (item[0].time_us, item[0].role)):
        call = latest.get(place[:4])
        if call is None or (place.role, place.slot) in call:
            calls.append(call := {})
            latest[place[:4]] = call
        call[place.role, place.slot] = place, tensor
    members = (list(call.values()) for call in calls)
    found = [Operator(*each[0][0][:2], each, each[-1][0].time_us) for each in members]
    return sorted(found, key=lambda operator: operator.time_us)


class Culprit(NamedTuple):
    operator: Operator
    made_it: bool  # or else it is only the first to show what came from something undumped


def first_overflow(operators: Sequence[Operator]) -> Culprit | None:
    garbage: set[tuple[int, ...]] = set()  # the shapes of buffers that nothing has filled yet
    negative: Culprit | None = None  # where an unbroken run of -inf began
    for operator in operators:
        if operator.flagged:
            return Culprit(operator, True)
        kind = operator.kind.lower()
        before, after = (max(operator.levels(role), default=0) for role in ("input", "output"))
        bad = [(place.role, x) for place, x in operator.tensors if level_of(x)]
        if _UNINITIALISED.fullmatch(kind):
            garbage.update(_sizes(bad))
        elif operator.communicates or _COLLECTIVES.fullmatch(kind):
            if after == OVERFLOWED and not before and _reduces(operator):
                return Culprit(operator, False)
        elif not after:
            negative = None if before else negative
        elif before and garbage.intersection(_sizes(x for x in bad if x[0] == "input")):
            garbage.update(_sizes(bad))
        elif operator.infinite_constant or (after == NEGATIVE and _FILLS.fullmatch(kind)):
            garbage.update(_sizes(bad) if after == OVERFLOWED else ())
        elif after == OVERFLOWED:
            made_it = before != OVERFLOWED and bool(operator.levels("input"))
            return (before == NEGATIVE and negative) or Culprit(operator, made_it)
        elif not before and operator.levels("input") and not _is_mask(bad[-1][1]):
            negative = Culprit(operator, True)
        elif negative and math.prod(bad[-1][1].shape) == 1:  # it has reached the loss
            return negative
    return None


def _sizes(bad: Iterable[tuple[str, Tensor]]) -> list[tuple[int, ...]]:
    return [(math.prod(tensor.shape),) for _, tensor in bad]


def _is_mask(tensor: Tensor) -> bool:
    return bool(tensor.statistics.get("max") == 0)


def _reduces(operator: Operator) -> bool:
    """A sum over ranks can overflow, or bring another rank's overflow."""
    return bool(re.fullmatch(r"all_?reduce", operator.kind.lower()))


def describe_overflow(culprit: Culprit) -> tuple[str, dict[str, Any]]:
    """The body and the attributes of its event."""
    operator = culprit.operator
    name = operator.name.removeprefix(GRADIENTS)
    attributes: dict[str, Any] = {
        numerics.OVERFLOWED: "tensor",
        numerics.MODULE: name,
        numerics.PASS: "backward" if operator.backward else "forward",
    }
    if operator.kind == PARAMETER or not culprit.made_it:
        attributes[numerics.INHERITED] = True
        return f"{name} is the first to show values that are not finite.", attributes
    return f"{name} turned finite inputs into an output that is not finite.", attributes
