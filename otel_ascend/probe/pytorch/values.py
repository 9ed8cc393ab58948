"""Loss, learning rate, gradient norm and loss scale, read without waiting for a device."""

from __future__ import annotations

from collections import deque
from math import isfinite
from typing import Any, NamedTuple

from otel_ascend.probe import wire
from otel_ascend.probe.guard import failed, guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.pytorch.compiler import compiling, torch
from otel_ascend.probe.timeline import OUTSIDE, timeline

_RATE = wire.VALUE_CODES["learning_rate"]
_NAMES = {code: name for name, code in wire.VALUE_CODES.items()}
_MAX_READINGS = 4096
_MAX_IN_FLIGHT = 64
_Tensor = torch.Tensor

ELSEWHERE = object()
true_loss: Any = None  # where a backward pass sees it scaled; ELSEWHERE if a trainer gives it
_rated = 0.0
_noted: dict[str, float] = {}  # the key of the step that last had each gauge


class _Copy(NamedTuple):
    key: float
    codes: list[float]
    host: Any
    done: Any


class _DeviceValues:
    """Sends a step's values to pinned memory in one copy, and reads them when it has ended."""

    def __init__(self) -> None:
        self.readings: list[tuple[float, Any]] = []
        self.in_flight: deque[_Copy] = deque()

    def exchange(self, key: float) -> list[float]:
        rows: list[float] = []
        readings, self.readings = self.readings, []
        try:
            while self.in_flight and self.in_flight[0].done.query():
                copy = self.in_flight.popleft()
                for code, value in zip(copy.codes, copy.host.tolist()):
                    rows += (code, copy.key, value, 0.0)
                    if not isfinite(value):
                        timeline.on_overflow(_NAMES[code], copy.key)
                rows += (wire.SETTLED, copy.key, 0.0, 0.0)
            if readings and key != OUTSIDE and len(self.in_flight) < _MAX_IN_FLIGHT:
                self.in_flight.append(_start_copy(key, readings))
                rows += (wire.LATE, key, 0.0, 0.0)
        except Exception as error:
            self.in_flight.clear()
            rows += (wire.SETTLED, key - 1, 0.0, 0.0)
            failed("reading values from the device", error)
        return rows


def _start_copy(key: float, readings: list[tuple[float, Any]]) -> _Copy:
    device = readings[0][1].device
    readings = [(code, tensor) for code, tensor in readings if tensor.device == device]
    values = [tensor.float().reshape(1) for _, tensor in readings]
    joined = torch.cat(values) if len(values) > 1 else values[0]
    return _Copy(key, [code for code, _ in readings], *copy_out(joined))


def copy_out(vector: Any) -> tuple[Any, Any]:
    """Pinned memory that will hold the vector, and the event that says when it does."""
    backend = getattr(torch, vector.device.type)
    host = torch.empty(len(vector), dtype=vector.dtype, device="cpu", pin_memory=True)
    host.copy_(vector, non_blocking=True)
    done = backend.Event()
    done.record(backend.current_stream(vector.device))
    return host, done


@guarded
def note(name: str, value: Any, changes: bool = False) -> None:
    """Adds a number or a one-element tensor to the step. `changes` says that it will, in place."""
    if isinstance(value, (int, float)):
        timeline.value(name, float(value))
    elif type(value) is not _Tensor or value.numel() != 1 or not timeline.start:
        return  # Reading a subclass, such as a sharded tensor, could start a collective.
    elif value.is_cpu:
        timeline.value(name, float(value.item()))
    elif _can_copy(value.device):
        if not isinstance(timeline.late, _DeviceValues):
            timeline.late = _DeviceValues()
        if len(timeline.late.readings) < _MAX_READINGS:
            value = value.detach()
            reading = (wire.VALUE_CODES[name], value.clone() if changes else value)
            timeline.late.readings.append(reading)


def _can_copy(device: Any) -> bool:
    backend = getattr(torch, device.type, None)
    capturing = getattr(backend, "is_current_stream_capturing", bool)
    return hasattr(backend, "Event") and hasattr(backend, "current_stream") and not capturing()


@guarded
def note_once(name: str, value: Any, changes: bool = False) -> None:
    if _noted.get(name) != timeline.key:
        value = _unsharded(value)
        if isinstance(value, (int, float)) or type(value) is _Tensor:
            _noted[name] = timeline.key
            note(name, value, changes)


@guarded
def _unsharded(value: Any) -> Any:
    """A DTensor's own part, where that is all of it."""
    if type(value).__name__ == "DTensor" and all(p.is_replicate() for p in value.placements):
        return value._local_tensor
    return value


@guarded
def note_loss(seen: Any) -> None:
    global true_loss
    if true_loss is not ELSEWHERE:
        loss, true_loss = seen if true_loss is None else true_loss, None
        for part in loss if isinstance(loss, (list, tuple)) else (loss,):
            note("loss", _undressed(part))


def _undressed(value: Any) -> Any:
    """Subclasses such as MONAI's only add metadata to a plain tensor."""
    dispatch = getattr(type(value), "__torch_dispatch__", None)
    if type(value) is _Tensor or dispatch is not _Tensor.__torch_dispatch__:
        return value
    with torch._C.DisableTorchFunctionSubclass():
        return _Tensor.detach(value)


def note_rate(optimizer: Any) -> None:
    """Of the first optimizer to step."""
    global _rated
    if _rated != timeline.key:
        _rated = timeline.key
        try:
            rate = optimizer.param_groups[0]["lr"]
        except Exception:  # not all optimizers have one
            return
        if type(rate) is float:
            timeline.rows += (_RATE, _rated, rate, 0.0)
        else:
            note("learning_rate", rate, changes=True)


def is_scaling() -> bool:
    return "loss_scale" in _noted


@guarded
def note_scale(scaler: Any) -> None:
    note_once("loss_scale", getattr(scaler, "_scale", None), changes=True)


@guarded
def note_skip(scaler: Any, optimizer: Any) -> None:
    state = getattr(scaler, "_per_optimizer_states", {}).get(id(optimizer), {})
    for found in state.get("found_inf_per_device", {}).values():
        note("skipped", found)


def scale(original: Function) -> Function:
    def hook(self: Any, *args: Any, **kwargs: Any) -> Any:
        global true_loss
        if not compiling() and true_loss is not ELSEWHERE:
            loss = next(iter(args or kwargs.values()), None)
            true_loss = loss.detach() if isinstance(loss, _Tensor) else ()
        return original(self, *args, **kwargs)

    return hook


def gradient_norm(original: Function) -> Function:
    def hook(*args: Any, **kwargs: Any) -> Any:
        norm = original(*args, **kwargs)
        if not compiling():
            note_once("gradient_norm", norm)
        return norm

    return hook
