"""Replaces a framework's functions, and puts them back."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

Function = Callable[..., Any]

replaced: list[tuple[Any, str, Any, Any]] = []
wrappers: list[FunctionType] = []
on_wrap: list[Callable[[FunctionType], object]] = []  # a compiler must be told to skip them


def wrap(owner: Any, name: str, make: Callable[[Any], Function]) -> None:
    """Sets a class's or module's own function to `make(original)`, if it has one by that name."""
    original = vars(owner).get(name)
    if original is None:
        return
    wrapper: Any = functools.wraps(original)(make(original))
    announce(wrapper)
    assign(owner, name, wrapper)
    if isinstance(owner, ModuleType):
        rebind(name, original, wrapper)


def announce(wrapper: Any) -> None:
    wrappers.append(wrapper)
    for listener in on_wrap:
        listener(wrapper)


def assign(owner: Any, name: str, value: Any) -> None:
    replaced.append((owner, name, vars(owner)[name], value))
    setattr(owner, name, value)


def rebind(name: str, original: Any, replacement: Any) -> None:
    """Reaches the copies that `from module import name` has made."""
    for module in list(sys.modules.values()):
        # Not `vars`, which would make a lazy module load.
        names = issubclass(type(module), ModuleType) and object.__getattribute__(module, "__dict__")
        if names and names.get(name) is original:
            assign(module, name, replacement)


def restore() -> None:
    """Leaves a wrapper that someone has wrapped in turn: it passes calls on."""
    while replaced:
        owner, name, original, ours = replaced.pop()
        if vars(owner).get(name) is ours:
            setattr(owner, name, original)
    wrappers.clear()
    on_wrap.clear()


def subclasses(kind: type) -> list[Any]:
    children: list[type] = kind.__subclasses__()
    return [each for child in children for each in (child, *subclasses(child))]
