"""The outermost module call is a forward pass, or part of an evaluation."""

from __future__ import annotations

import sys
from time import monotonic
from typing import Any

from otel_ascend.probe import hooks
from otel_ascend.probe.pytorch import compiler, roles
from otel_ascend.probe.pytorch.compiler import compiling, torch
from otel_ascend.probe.timeline import FORWARD, MAX_ROWS, timeline

_grad_enabled = torch.is_grad_enabled
_EXPECTED_NAMES = ("_compiled_call_impl", "_call_impl")


def _outermost(module: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    plain = not timeline.unsure and _grad_enabled() and getattr(module, "training", True)
    if not plain and roles.is_evaluation(module):
        try:
            return call(*args, **kwargs)
        finally:
            timeline.evaluating(timeline.phase_start, monotonic())
            timeline.resume()
    if not timeline.begin(FORWARD):
        return call(*args, **kwargs)
    if not plain or len(timeline.rows) > MAX_ROWS:
        roles.note_forward(module)
    try:
        result = call(*args, **kwargs)
    except BaseException:
        timeline.abort(FORWARD)
        raise
    timeline.end(FORWARD)
    return result


def _in_place_of(_: hooks.Function) -> hooks.Function:
    """PyTorch's own `__call__` and one test, so that nested modules pay for no second frame."""

    def _wrapped_call_impl(self: Any, *args: Any, **kwargs: Any) -> Any:
        if timeline.idle and not compiling():
            return _outermost(self, self._compiled_call_impl or self._call_impl, args, kwargs)
        if self._compiled_call_impl is not None:
            return self._compiled_call_impl(*args, **kwargs)
        return self._call_impl(*args, **kwargs)

    return _wrapped_call_impl


def _around(original: hooks.Function) -> hooks.Function:
    def _wrapped_call_impl(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not compiling() and timeline.idle:
            return _outermost(self, original, (self, *args), kwargs)
        return original(self, *args, **kwargs)

    return _wrapped_call_impl


def install() -> None:
    module = torch.nn.Module
    original = module.__call__
    familiar = getattr(getattr(original, "__code__", None), "co_names", None) == _EXPECTED_NAMES
    compiler.transparent(_outermost)
    hooks.wrap(module, "__call__", _in_place_of if familiar else _around)
    if familiar and "torch._dynamo" in sys.modules:
        # Dynamo goes straight to `forward` where `__call__` is the one that it saw at its import.
        hooks.rebind("unpatched_nn_module_call", original, module.__call__)
