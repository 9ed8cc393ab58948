"""Loss, learning rate and loss scale. Reading a tensor waits for it, so we read only on a CPU,
or after the job itself has waited for the device.

A read also raises the error of any operator that failed before it, and MindSpore raises each only
once. That error is the job's, so no read here is guarded, and each comes outside any phase.
"""

from __future__ import annotations

import functools
import sys
import weakref
from time import monotonic
from typing import Any

from otel_ascend.probe import hooks
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.mindspore.loop import loop
from otel_ascend.probe.timeline import timeline

_STEADY_RATE_SECONDS = 0.1  # between reads of a learning rate that has not been changing
_MAX_UNREAD = 256

_tensor_type: Any = ()
_scalers: weakref.WeakSet[Any] = weakref.WeakSet()
_scaling = False
_scaled_step = 0.0  # the key of the last step whose loss scale was noted
_rate_due, _last_rate = 0.0, -1.0
_unread: list[tuple[float, Any]] = []  # losses that wait for an update, and their step's key


@functools.cache
def on_host() -> bool:
    return bool(sys.modules["mindspore"].get_context("device_target") == "CPU")


def is_scaling() -> bool:
    return bool(_scalers or _scaled_step)


def _scalar(outputs: Any) -> Any:
    """The first output, if that is a tensor of one element."""
    first = outputs[0] if type(outputs) is tuple and outputs else outputs
    return first if isinstance(first, _tensor_type) and first.shape in ((), (1,)) else None


def _number(outputs: Any, kind: type = float) -> Any:
    value = None if (tensor := _scalar(outputs)) is None else tensor.item()
    return value if type(value) is kind else None


def note_loss(outputs: Any, scale: float = 1.0) -> None:
    if (loss := _number(outputs)) is not None:
        timeline.value("loss", loss / scale)


def note_differentiated(outputs: Any) -> None:
    """What was differentiated is the loss, times the factor of a scaler if the job has one."""
    if _scaling and _scalers:
        if len(_scalers) == 1 and (scale := _scale()):
            _note_scale(scale)
            note_loss(outputs, scale)
            loop.scale = scale
    elif timeline.held:
        note_loss(outputs)
    elif len(_unread) < _MAX_UNREAD:
        _unread.append((timeline.key, _scalar(outputs)))  # Another thread is still at work.
    else:
        _read_losses()
        note_loss(outputs)


def _read_losses() -> None:
    while _unread:
        key, loss = _unread.pop()
        if key >= timeline.key - 1:  # the update may just have split its step from the last
            note_loss(loss)


def end_skipped_step() -> None:
    """A scale that has fallen since the backward pass shows that no update will follow it."""
    used, loop.scale = loop.scale, 0.0
    if (_scale() or used) < used:
        timeline.complete()


def note_returned(outputs: Any) -> None:
    """A compiled step may return its loss scaled or not, so with a scaler we cannot use it."""
    if not (_scaling and _scalers):
        note_loss(outputs)


def note_step_outputs(outputs: Any) -> None:
    """`Model`'s training cells give the loss or, with loss scaling, loss, overflow and scale."""
    note_loss(outputs)
    if type(outputs) is tuple and len(outputs) == 3 and (scale := _number(outputs[2])):
        _note_scale(scale)
        if (overflowed := _number(outputs[1], bool)) is not None:
            timeline.value("skipped", float(overflowed))


def _note_scale(scale: float) -> None:
    global _scaled_step
    if _scaled_step != timeline.key:
        _scaled_step = timeline.key
        timeline.value("loss_scale", scale)


def _scale() -> float | None:
    return next((_number(getattr(scaler, "scale_value", None)) for scaler in _scalers), None)


def note_update(optimizer: Any) -> None:
    """Just after it, when most optimizers have waited for their inputs."""
    if _unread:
        _read_losses()
    if timeline.start >= _rate_due:
        _note_rate(optimizer)
    if _scaling and len(_scalers) == 1 and (scale := _scale()):
        _note_scale(scale)


def _note_rate(optimizer: Any) -> None:
    """Not from a `LearningRateSchedule`, which we would have to run."""
    global _rate_due, _last_rate
    rate = _rate_source(optimizer)
    if type(rate).__name__ == "_IteratorLearningRate":
        table, updates = rate.learning_rate.asnumpy(), optimizer.global_step.item()
        rate = float(table[min(max(updates, 1), len(table)) - 1])
    elif not isinstance(rate, float):
        rate = _number(rate)
    _rate_due = monotonic() + (_STEADY_RATE_SECONDS if rate == _last_rate else 0.0)
    _last_rate = rate
    if rate is not None:
        timeline.value("learning_rate", rate)


@guarded
def _rate_source(optimizer: Any) -> Any:
    attributes = getattr(optimizer, "__dict__", {})  # A cell is slow to say that it lacks one.
    if groups := attributes.get("param_groups"):
        return groups[0]["lr"]
    rate: Any = getattr(optimizer, "learning_rate", None)
    return rate[0] if attributes.get("is_group_lr") else rate


def _scaler_made(original: Function) -> Function:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        global _scaling
        original(self, *args, **kwargs)
        _scalers.add(self)
        _scaling = True

    return __init__


def install(mindspore: Any) -> None:
    global _tensor_type
    _tensor_type = mindspore.Tensor
    for scaler in (mindspore.amp.StaticLossScaler, mindspore.amp.DynamicLossScaler):
        hooks.wrap(scaler, "__init__", _scaler_made)
