"""Loss, learning rate and loss scale. Reading a tensor waits for it, so we read only on a CPU,
or after the job itself has waited for the device.
"""

from __future__ import annotations

import functools
import sys
import weakref
from time import monotonic
from typing import Any

from otel_ascend.probe import hooks, wire
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.timeline import timeline

_LOSS = wire.VALUE_CODES["loss"]
_RATE_SECONDS = 0.02  # a schedule is dear to read, and a gauge needs no more

_scalers: weakref.WeakSet[Any] = weakref.WeakSet()
_scaling = False
_rate_due = 0.0


@functools.cache
def on_host() -> bool:
    return bool(sys.modules["mindspore"].get_context("device_target") == "CPU")


def _number(outputs: Any) -> float | None:
    """The first output, if that is one real number."""
    try:
        value = (outputs[0] if type(outputs) is tuple else outputs).item()
    except Exception:
        return None
    return value if type(value) is float else None


def note_loss(outputs: Any, scale: float = 1.0) -> None:
    if (loss := _number(outputs)) is not None and timeline.start:
        timeline.rows += (_LOSS, timeline.key, loss / scale, 0.0)


def note_differentiated(outputs: Any) -> None:
    """What was differentiated is the loss, times the factor of a scaler if the job has one."""
    if not (_scaling and _scalers):
        note_loss(outputs)
    elif len(_scalers) == 1 and (scale := _scale()):
        note_loss(outputs, scale)


def note_returned(outputs: Any) -> None:
    """A compiled step may return its loss scaled or not, so with a scaler we cannot use it."""
    if not (_scaling and _scalers):
        note_loss(outputs)


def note_step_outputs(outputs: Any) -> None:
    """`Model`'s training cells give the loss or, with loss scaling, loss, overflow and scale."""
    note_loss(outputs)
    if type(outputs) is tuple and len(outputs) == 3 and (scale := _number(outputs[2])):
        timeline.value("loss_scale", scale)


def _scale() -> float | None:
    return next((_number(getattr(scaler, "scale_value", None)) for scaler in _scalers), None)


def note_settings(optimizer: Any) -> None:
    """Once in a step, before its update."""
    if timeline.start >= _rate_due:
        _note_settings(optimizer)


@guarded
def _note_settings(optimizer: Any) -> None:
    global _rate_due
    _rate_due = monotonic() + _RATE_SECONDS
    if (rate := _rate(optimizer)) is not None:
        timeline.value("learning_rate", rate)
    if len(_scalers) == 1 and (scale := _scale()):
        timeline.value("loss_scale", scale)


def _rate(optimizer: Any) -> float | None:
    """Not from a `LearningRateSchedule`, which we would have to run."""
    if groups := getattr(optimizer, "param_groups", None):
        rate = groups[0]["lr"]
        return rate if isinstance(rate, float) else _number(rate)
    rate = getattr(optimizer, "learning_rate", None)
    if getattr(optimizer, "is_group_lr", False):
        rate = rate[0]  # type: ignore[index]
    if type(rate).__name__ != "_IteratorLearningRate":
        return _number(rate)
    table = rate.learning_rate.asnumpy()  # type: ignore[union-attr]
    return float(table[min(optimizer.global_step.item(), len(table) - 1)])


def _scaler_made(original: Function) -> Function:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        global _scaling
        original(self, *args, **kwargs)
        _scalers.add(self)
        _scaling = True

    return __init__


def install(mindspore: Any) -> None:
    for scaler in (mindspore.amp.StaticLossScaler, mindspore.amp.DynamicLossScaler):
        hooks.wrap(scaler, "__init__", _scaler_made)
