"""The outermost module call is a forward pass, or part of an evaluation."""

from __future__ import annotations

import sys
from threading import get_ident
from time import monotonic
from typing import Any

from otel_ascend.probe import hooks
from otel_ascend.probe.guard import failed
from otel_ascend.probe.link import link
from otel_ascend.probe.pytorch import compiler, roles
from otel_ascend.probe.pytorch.compiler import compiling, torch
from otel_ascend.probe.timeline import FORWARD, MAX_ROWS, timeline
from otel_ascend.probe.wire import PHASE, PHASE_START

_grad_enabled = torch.is_grad_enabled
_EXPECTED_NAMES = ("_compiled_call_impl", "_call_impl")


def _outermost(module: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    training = getattr(module, "training", True)
    if timeline.unsure or get_ident() != timeline.thread or not (training and _grad_enabled()):
        return _in_doubt(module, call, args, kwargs)
    start = monotonic()
    if not timeline.steady:
        try:
            timeline.advance(FORWARD, start)
        except Exception as error:
            failed("opening a step", error)
    elif len(timeline.rows) > MAX_ROWS:
        timeline.trim()
    timeline.idle = False
    header = timeline.header
    header[PHASE] = FORWARD
    header[PHASE_START] = start
    try:
        result = call(*args, **kwargs)
    finally:
        timeline.rows += (FORWARD, timeline.key, start, monotonic())
        timeline.idle = True
    header[PHASE] = 0.0
    return result


def _in_doubt(module: Any, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if roles.is_evaluation(module):
        try:
            return call(*args, **kwargs)
        finally:
            timeline.evaluating(timeline.phase_start, monotonic())
            timeline.resume()
    if not timeline.begin(FORWARD):
        return call(*args, **kwargs)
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
    if roles.note_exit not in link.on_leave:
        link.on_leave.append(roles.note_exit)
    compiler.transparent(_outermost)
    compiler.transparent(_in_doubt)
    hooks.wrap(module, "__call__", _in_place_of if familiar else _around)
    if familiar and "torch._dynamo" in sys.modules:
        # Dynamo goes straight to `forward` where `__call__` is the one that it saw at its import.
        hooks.rebind("unpatched_nn_module_call", original, module.__call__)
