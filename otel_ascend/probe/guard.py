"""Keeps our failures out of the job: each is said once, and the job goes on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from otel_ascend.errors import say

F = TypeVar("F", bound=Callable[..., Any])

_said: set[str] = set()


def failed(action: str, error: BaseException) -> None:
    if action not in _said:
        _said.add(action)
        say(f"{action} failed, and the job goes on: {type(error).__name__}: {error}")


def guarded(function: F) -> F:
    """For our own code that the job's threads run. After a failure the call gives None."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            failed(f"{function.__module__}.{function.__qualname__}", error)
            return None

    return cast(F, call)
