"""The backward pass, optimizers, gradient scalers and checkpoints."""

from __future__ import annotations

import gc
import weakref
from threading import get_ident
from typing import Any

from otel_ascend.probe import hooks, imports, phases
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.pytorch import compiler, roles, values
from otel_ascend.probe.pytorch.compiler import compiling, torch
from otel_ascend.probe.timeline import BACKWARD, OPTIMIZER, STEP, timeline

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
        self.alone = 0  # the id of the only member, if there is just one
        self.members: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
        self._formed = 0.0  # each member's value is the key of its last step, or 0

    @guarded
    def created(self, optimizer: Any) -> None:
        if timeline.idle and not timeline.held:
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
    def first_in_step(self, optimizer: Any) -> bool:
        if self.members.get(optimizer) == timeline.key and not timeline.held:
            timeline.split()
        first = timeline.key not in self.members.values()
        self.stepped(optimizer)
        return first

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
        if compiling() or not timeline.idle or not (timeline.begin(BACKWARD) or _claim(BACKWARD)):
            return original(tensors, grad_tensors, *args, **kwargs)
        if timeline.unsure:
            roles.note_learning()
        try:
            result = original(tensors, grad_tensors, *args, **kwargs)
        except BaseException:
            timeline.abort(BACKWARD)
            raise
        timeline.end(BACKWARD)
        if grad_tensors is None and values.backward_sees_loss:
            values.note_loss(tensors)
        return result

    return backward


def _claim(phase: float) -> bool:
    """The thread that learns is the training thread."""
    timeline.thread = get_ident()
    return timeline.begin(phase)


def _update(optimizer: Any, call: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not timeline.begin(OPTIMIZER):
        _claim(OPTIMIZER)
    if timeline.unsure:
        roles.note_learning()
    alone = team.alone == id(optimizer) and not timeline.held
    if alone or team.first_in_step(optimizer):
        values.note_rate(optimizer)
    closure = (kwargs or len(args) > 1) and callable(kwargs.get("closure", args[-1]))
    timeline.idle = bool(closure)  # a closure runs the forward and backward passes
    try:
        result = call(*args, **kwargs)
    except BaseException:
        timeline.abort(OPTIMIZER)
        raise
    if closure:
        _follow_the_closure()
    timeline.end(OPTIMIZER)
    timeline.complete(not alone and team.waits())
    return result


def _follow_the_closure() -> None:
    rows = timeline.rows
    ends = (rows[i + 3] for i in range(len(rows) - 4, -1, -4) if rows[i] < STEP)
    timeline.phase_start = max(timeline.phase_start, next(ends, 0.0))


_stepping: list[Any] = []


def optimizer_step(original: Function) -> Function:
    def step(*args: Any, **kwargs: Any) -> Any:
        if compiling() or not args:
            return original(*args, **kwargs)
        if not timeline.idle or _stepping:  # within a wrapper, a scaler or a subclass
            if team.alone != id(args[0]):
                team.stepped(args[0])
            return original(*args, **kwargs)
        _stepping.append(None)
        try:
            return _update(args[0], original, args, kwargs)
        finally:
            _stepping.pop()

    return step


def _scaler_step(original: Function) -> Function:
    """A step counts even if the scaler skips the optimizer."""

    def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if compiling() or not timeline.idle or not getattr(self, "_enabled", True):
            return original(self, optimizer, *args, **kwargs)
        values.note_scale(self)
        return _update(optimizer, original, (self, optimizer, *args), kwargs)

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


def _hook_saving(*names: str) -> Any:
    return lambda module: [hooks.wrap(module, name, phases.checkpoint) for name in names]


def install() -> None:
    optimizer = torch.optim.Optimizer
    compiler.transparent(_update)
    hooks.wrap(torch.autograd, "backward", _backward)
    hooks.wrap(optimizer, "_patch_step_function", _patch_step_function)
    hooks.wrap(torch.nn.utils, "clip_grad_norm_", values.gradient_norm)
    hooks.wrap(torch, "save", phases.checkpoint)
    imports.when_imported("safetensors.torch", _hook_saving("save_file"))
    imports.when_imported(
        "torch.distributed.checkpoint", _hook_saving("save", "async_save", "save_state_dict")
    )
    for name in _SCALERS:
        imports.when_imported(name, _hook_scalers)
    if any(hasattr(kind.step, "hooked") for kind in subclasses(optimizer)):  # we came late
        for item in gc.get_objects():
            if issubclass(type(item), optimizer) and hasattr(item.step, "hooked"):
                _adopt(item)


def subclasses(kind: type) -> list[Any]:
    return [each for child in kind.__subclasses__() for each in (child, *subclasses(child))]
