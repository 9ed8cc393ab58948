"""Ready-made hooks, for `hooks.wrap`, that time a function as a phase."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic
from typing import Any

from otel_ascend.probe.hooks import Function
from otel_ascend.probe.timeline import CHECKPOINT, EVALUATION, timeline

# A compiler that traces a hook must see it do nothing. Its framework says when that is.
compiling: Callable[[], bool] = bool


def timed(phase: float) -> Callable[[Function], Function]:
    """Data, forward, backward or optimizer. It opens a step if none is open."""

    def make(original: Function) -> Function:
        def hook(*args: Any, **kwargs: Any) -> Any:
            if compiling() or not (timeline.idle and timeline.begin(phase)):
                return original(*args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException:
                timeline.abort(phase)
                raise
            timeline.end(phase)
            return result

        return hook

    return make


def checkpoint(original: Function) -> Function:
    def hook(*args: Any, **kwargs: Any) -> Any:
        if compiling() or not timeline.pause(CHECKPOINT):
            return original(*args, **kwargs)
        start = timeline.phase_start
        try:
            return original(*args, **kwargs)
        finally:
            timeline.resume()
            timeline.saved(start, monotonic())

    return hook


def evaluation(original: Function) -> Function:
    def hook(*args: Any, **kwargs: Any) -> Any:
        if compiling() or not timeline.pause(EVALUATION):
            return original(*args, **kwargs)
        start = timeline.phase_start
        timeline.evaluating(start, start)
        try:
            return original(*args, **kwargs)
        finally:
            timeline.evaluating(start, monotonic())
            timeline.resume()

    return hook


def training(original: Function) -> Function:
    """A framework's whole loop. No step outlasts it."""

    def hook(*args: Any, **kwargs: Any) -> Any:
        try:
            result = original(*args, **kwargs)
        except BaseException:
            timeline.abandon()
            raise
        timeline.rest()
        return result

    return hook
