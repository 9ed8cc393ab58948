"""Compiled graphs. We see whether one trains by what the compiler meets as it builds it."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Hashable
from threading import get_ident
from typing import Any, NamedTuple

from otel_ascend.probe import hooks, imports
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.mindspore import values
from otel_ascend.probe.mindspore.loop import loop
from otel_ascend.probe.timeline import GRAPH, timeline

_PARSERS = ("mindspore.graph._parse.parser", "mindspore._extends.parse.parser")
_GRADIENT_MAKERS = ("_Grad", "GradOperation", "value_and_grad", "grad")
_MAX_GRAPHS = 4096

optimizer_types: list[type] = []


class _Role(NamedTuple):
    """A graph that computes gradients. With an optimizer it also completes the step."""

    optimizer: weakref.ref[Any] | None


_LEARNS, _UNKNOWN = _Role(None), _Role(None)  # told apart by identity


class _Compilation:
    def __init__(self) -> None:
        self.optimizer: Any = None
        self.gradients = False

    def meets(self, found: Any) -> None:
        owner = getattr(found, "__self__", found) if callable(found) else None
        if isinstance(owner, tuple(optimizer_types)):
            self.optimizer = self.optimizer or owner
        elif callable(found):
            named = found if hasattr(type(found), "__code__") else type(found)
            ours = str(named.__module__).startswith("mindspore.ops")
            self.gradients |= ours and named.__qualname__.partition(".")[0] in _GRADIENT_MAKERS

    def role(self) -> _Role | None:
        if self.optimizer is not None:
            return _Role(weakref.ref(self.optimizer))
        return _LEARNS if self.gradients else None


_roles: dict[Hashable, _Role | None] = {}
_compilation: _Compilation | None = None  # of the outermost graph call, if that compiled


def _enter(key: Hashable) -> _Role | None:
    """A graph not known to train opens no step. One that turns out to is timed afterwards."""
    global _compilation
    role = _roles.get(key) or (_LEARNS if loop.in_model and timeline.held else None)
    if role:
        if not timeline.begin(GRAPH):
            return None
        _learning(role)
        return role
    if not timeline.pause():
        return None
    _compilation = None
    return _UNKNOWN


def _leave(role: _Role | None, key: Hashable, cell: Any, result: Any) -> None:
    if role is _UNKNOWN:
        timeline.resume()
        if not (role := _remember(key, cell) if _compilation or key not in _roles else None):
            return
        start, users_span = timeline.phase_start, timeline.span_start
        timeline.span_start = users_span or start
        timeline.begin(GRAPH)
        timeline.phase_start, timeline.span_start = start, 0.0
        _learning(role)
    if role:
        timeline.end(GRAPH)
        if not loop.in_model and values.on_host():
            values.note_returned(result)
            if role.optimizer:
                values.note_update(role.optimizer())
        if role.optimizer:
            loop.updated()


def _fail(role: _Role | None) -> None:
    if role is _UNKNOWN:
        timeline.resume()
    elif role:
        timeline.abort(GRAPH)


def _run(key: Hashable, cell: Any, call: Function, args: Any, kwargs: Any) -> Any:
    role = _enter(key)
    try:
        result = call(*args, **kwargs)
    except BaseException:
        _fail(role)
        raise
    _leave(role, key, cell, result)
    return result


@guarded
def _remember(key: Hashable, cell: Any) -> _Role | None:
    global _compilation
    seen, _compilation = _compilation or _Compilation(), None
    # With a cache of compiled graphs, the compiler meets nothing.
    for _, part in cell.cells_and_names() if hasattr(cell, "cells_and_names") else ():
        seen.meets(part)
    if len(_roles) > _MAX_GRAPHS:
        for other in [other for other, role in _roles.items() if not role]:
            del _roles[other]
    role = _roles[key] = seen.role()
    return role


def _learning(role: _Role) -> None:
    if role.optimizer is None:
        loop.learning()
    else:
        loop.updating(id(role.optimizer()))


def _function_call(original: Function) -> Function:
    def __call__(*args: Any, **kwargs: Any) -> Any:
        if not timeline.idle:
            return original(*args, **kwargs)
        function, owner = args[0].fn, args[0].obj
        return _run((function, id(owner)), owner, original, args, kwargs)

    return __call__


def _cell_call(original: Function) -> Function:
    def compile_and_run(*args: Any, **kwargs: Any) -> Any:
        if not timeline.idle:
            return original(*args, **kwargs)
        return _run(args[0]._create_time, args[0], original, args, kwargs)

    return compile_and_run


def _hook_bytecode_capture(context: type) -> None:
    """Our part comes before the capture is on and after it is off, so it captures none of it."""
    entered: list[_Role | None] = []

    def enter(original: Function) -> Function:
        def __enter__(self: Any) -> Any:
            if get_ident() == timeline.thread:
                entered.append(_enter((self.fn, 0)) if timeline.idle else None)
            return original(self)

        return __enter__

    def leave(original: Function) -> Function:
        def __exit__(self: Any, kind: Any, *error: Any) -> Any:
            result = original(self, kind, *error)
            if entered and get_ident() == timeline.thread:
                role = entered.pop()
                _fail(role) if kind else _leave(role, (self.fn, 0), None, self.ret)
            return result

        return __exit__

    hooks.wrap(context, "__enter__", enter)
    hooks.wrap(context, "__exit__", leave)


@guarded
def _met(found: Any) -> None:
    global _compilation
    _compilation = _compilation or _Compilation()
    _compilation.meets(found)


def _object_key(original: Function) -> Function:
    def get_object_key(found: Any) -> Any:
        _met(found)
        return original(found)

    return get_object_key


def install(mindspore: Any) -> None:
    api = sys.modules[mindspore.jit.__module__]
    executor = getattr(api, "_JitExecutor", None) or api._MindsporeFunctionExecutor
    hooks.wrap(executor, "__call__", _function_call)
    hooks.wrap(mindspore.nn.Cell, "compile_and_run", _cell_call)
    if hasattr(api, "PIJitCaptureContext"):
        _hook_bytecode_capture(api.PIJitCaptureContext)
    for name in _PARSERS:
        imports.when_imported(
            name, lambda parser: hooks.wrap(parser, "get_object_key", _object_key)
        )
