"""Keeps `torch.compile` from noticing us.

Dynamo meets our code in two ways. It traces a hook that compiled code calls, and then
`compiling()` is true and the hook just calls on. And it is offered each frame that runs between
two graphs, unless the frame's code is marked as skipped.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

from otel_ascend.probe import api, guard, hooks, phases

torch: Any = sys.modules["torch"]

compiling: Callable[[], bool] = getattr(
    getattr(torch, "compiler", None), "is_dynamo_compiling", None
) or getattr(torch._utils, "is_compiling", bool)


def skip(code: CodeType, callees: bool) -> None:
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    if frames is None:
        return
    if hasattr(frames, "set_code_exec_strategy"):
        action = frames._FrameAction
        below = action.SKIP if callees else action.DEFAULT
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, below))
    else:
        frames.skip_code(code)


def transparent(function: Any) -> None:
    """For a function that calls the job's code, which must still be compiled."""
    skip(function.__code__, callees=False)


def _functions(owner: Any, module: str) -> Iterator[FunctionType]:
    for value in vars(owner).values():
        if isinstance(value, FunctionType) and value.__module__ == module:
            yield value
        elif isinstance(value, type) and value.__module__ == module:
            yield from _functions(value, module)


def hide(*modules: Any) -> None:
    """For our bookkeeping: neither it nor what it calls is compiled."""
    for module in modules:
        for function in _functions(module, module.__name__):
            skip(function.__code__, callees=True)


def install() -> None:
    phases.compiling = compiling
    hide(api, *(m for name, m in list(sys.modules.items()) if name.startswith("otel_ascend.probe")))
    skip(guard.guarded(skip).__code__, callees=True)
    for wrapper in hooks.wrappers:
        transparent(wrapper)
    hooks.on_wrap.append(transparent)
