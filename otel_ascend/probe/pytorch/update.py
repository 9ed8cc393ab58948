"""The backward pass, optimizers, gradient scalers and checkpoints."""

from __future__ import annotations

import gc
import weakref
from threading import get_ident
from time import monotonic
from typing import Any

from otel_ascend.probe import hooks, imports, phases
from otel_ascend.probe.guard import failed, guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.pytorch import compiler, roles, values
from otel_ascend.probe.pytorch.compiler import compiling, torch
from otel_ascend.probe.timeline import BACKWARD, OPTIMIZER, timeline
from otel_ascend.probe.wire import COMPLETE_AT, PHASE, PHASE_START, VALUE_CODES

_LOSS = VALUE_CODES["loss"]
_Tensor = torch.Tensor
_note_rate = guarded(values.note_rate)
_PATIENCE = 20  # steps for which an optimizer that has never stepped is waited for
_SCALERS = (
    "torch.amp.grad_scaler",
    "torch.cuda.amp.grad_scaler",
    "torch.distributed.fsdp.sharded_grad_scaler",
    "torch_npu.npu.amp.grad_scaler",
    "torch_npu.npu.amp.sharded_grad_scaler",
)


class _Team:
    """Optimizers that take turns within one step. A step is over when one of them comes again."""

    def __init__(self) -> None:
        self.stepping = False
        self.in_backward = False  # the backward pass in progress has updated weights
        self.alone = 0  # the id of the only member, if there is just one
        self.members: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
        self._formed = 0.0  # each member's value is the key of its last step, or 0

    @guarded
    def created(self, optimizer: Any) -> None:
        if timeline.idle and not timeline.held:
            if not timeline.start:  # a first guess at the training thread
                timeline.thread = get_ident()
            timeline.split()
            if timeline.complete_at:  # another stage of training
                timeline.close(timeline.complete_at)
                self.members.clear()
            elif timeline.unsure and not any(self.members.values()) and not timeline.evaluation:
                timeline.withdraw()  # a look at the data while setting up
        roles.add_optimizer(optimizer)
        self.members[optimizer] = 0.0
        self.alone, self._formed = 0, timeline.key

    @guarded
    def take_turn(self, optimizer: Any) -> None:
        if self.members.get(optimizer) == timeline.key and not timeline.held:
            timeline.split()
        self.stepped(optimizer)

    @guarded
    def stepped(self, optimizer: Any) -> None:
        self.members[optimizer] = timeline.key

    @guarded
    def waits(self) -> bool:
        if timeline.key > self._formed + _PATIENCE:
            for member in [member for member, key in self.members.items() if not key]:
                del self.members[member]
        self.alone = id(next(iter(self.members))) if len(self.members) == 1 else 0
        return any(key != timeline.key for key in self.members.values())


team = _Team()


def _backward(original: Function) -> Function:
    def backward(tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> Any:
        if compiling() or not timeline.idle:
            return original(tensors, grad_tensors, *args, **kwargs)
        start = monotonic()
        if timeline.unsure or not timeline.steady:
            _learning(BACKWARD, start)
        timeline.idle = False
        header = timeline.header
        header[PHASE] = BACKWARD
        header[PHASE_START] = start
        try:
            result = original(tensors, grad_tensors, *args, **kwargs)
        finally:
            timeline.rows += (BACKWARD, timeline.key, start, monotonic())
            timeline.idle = True
        header[PHASE] = 0.0
        if grad_tensors is None:  # so it is a real scalar
            if values.true_loss is None and type(tensors) is _Tensor and tensors.is_cpu:
                try:
                    loss = tensors.item()
                    timeline.rows += (_LOSS, timeline.key, loss, 0.0)
                    if loss - loss:  # NaN or infinity
                        timeline.on_overflow("loss", timeline.key)
                except Exception as error:
                    failed("reading the loss", error)
            else:
                values.note_loss(tensors)
        elif isinstance(tensors, _Tensor) and not tensors.dim():
            values.note_loss(tensors)
        if team.in_backward:
            team.in_backward = False
            timeline.complete(team.waits())
        return result

    return backward


@guarded
def _learning(phase: float, start: float) -> None:
    """The thread that learns is the training thread."""
    timeline.thread = get_ident()
    if not timeline.steady:
        timeline.advance(phase, start)
    if timeline.unsure:
        roles.note_learning()


def _update(optimizer: Any, call: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _learning(OPTIMIZER, monotonic())
    timeline.begin(OPTIMIZER)
    alone = team.alone == id(optimizer)
    if not alone:
        team.take_turn(optimizer)
    _note_rate(optimizer)
    closure = callable(kwargs.get("closure", args[-1] if len(args) > 1 else None))
    timeline.idle = closure  # a closure runs the forward and backward passes
    team.stepping = True
    try:
        result = call(*args, **kwargs)
    except BaseException:
        timeline.abort(OPTIMIZER)
        raise
    finally:
        team.stepping = False
    if closure:
        timeline.phase_start = max(timeline.phase_start, roles.last_phase()[3])
    timeline.end(OPTIMIZER)
    timeline.complete(not alone and team.waits())
    return result


def optimizer_step(original: Function) -> Function:
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        if compiling():
            return original(self, *args, **kwargs)
        if not timeline.idle or team.stepping:  # within a wrapper, a scaler or a subclass
            if team.alone != id(self):
                team.stepped(self)
            team.in_backward = timeline.header[PHASE] == BACKWARD
            return original(self, *args, **kwargs)
        plain = team.alone == id(self) and timeline.steady
        if not plain or args or kwargs or timeline.unsure or timeline.held:
            return _update(self, original, (self, *args), kwargs)
        timeline.idle = False
        header = timeline.header
        header[PHASE] = OPTIMIZER
        header[PHASE_START] = start = monotonic()
        try:
            result = original(self)
        finally:
            timeline.idle = True
        header[PHASE] = 0.0
        header[COMPLETE_AT] = timeline.complete_at = end = monotonic()
        timeline.steady = False
        timeline.rows += (OPTIMIZER, timeline.key, start, end)
        try:
            values.note_rate(self)
        except Exception as error:
            failed("reading the learning rate", error)
        return result

    return step


def _scaler_step(original: Function) -> Function:
    """A step counts even if the scaler skips the optimizer."""

    def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if compiling() or not timeline.idle or not getattr(self, "_enabled", True):
            return original(self, optimizer, *args, **kwargs)
        values.note_scale(self)
        result = _update(optimizer, original, (self, optimizer, *args), kwargs)
        values.note_skip(self, optimizer)
        return result

    return step


def _hook_class(kind: type) -> None:
    owner = next(base for base in kind.__mro__ if "step" in vars(base))
    if not getattr(vars(owner)["step"], "_otel_ascend", False):
        hooks.wrap(owner, "step", optimizer_step)
        vars(owner)["step"]._otel_ascend = True


@guarded
def _adopt(optimizer: Any) -> None:
    _hook_class(type(optimizer))
    if optimizer not in roles.optimizers:  # `load_state_dict` comes this way too
        team.created(optimizer)


def _patch_step_function(original: Function) -> Function:
    """PyTorch calls this for each optimizer that it makes, of whatever class."""

    def hook(self: Any) -> None:
        original(self)
        if not compiling():
            _adopt(self)

    return hook


def _hook_scalers(module: Any) -> None:
    for name in ("GradScaler", "ShardedGradScaler"):
        kind = vars(module).get(name)
        if kind is not None and kind.__module__ == module.__name__:
            hooks.wrap(kind, "step", _scaler_step)
            hooks.wrap(kind, "scale", values.scale)


def _hook_saving(module: Any) -> None:
    for name in ("save", "async_save", "save_state_dict", "save_file"):
        if module.__name__ != "safetensors.torch" or name == "save_file":
            hooks.wrap(module, name, phases.checkpoint)


def _hook_fsdp(module: Any) -> None:
    hooks.wrap(module.FullyShardedDataParallel, "clip_grad_norm_", values.gradient_norm)


def install() -> None:
    optimizer = torch.optim.Optimizer
    compiler.transparent(_update)
    hooks.wrap(torch.autograd, "backward", _backward)
    hooks.wrap(optimizer, "_patch_step_function", _patch_step_function)
    hooks.wrap(torch.nn.utils, "clip_grad_norm_", values.gradient_norm)
    hooks.wrap(torch, "save", phases.checkpoint)
    for name in ("safetensors.torch", "torch.distributed.checkpoint"):
        imports.when_imported(name, _hook_saving)
    imports.when_imported("torch.distributed.fsdp", _hook_fsdp)
    for name in _SCALERS:
        imports.when_imported(name, _hook_scalers)
    if any(hasattr(kind.step, "hooked") for kind in hooks.subclasses(optimizer)):  # we came late
        for item in gc.get_objects():
            if issubclass(type(item), optimizer) and hasattr(item.step, "hooked"):
                _adopt(item)
