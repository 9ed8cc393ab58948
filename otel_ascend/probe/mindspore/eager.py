"""Forward and backward passes and optimizers, where Python runs them one by one."""

from __future__ import annotations

import sys
from time import monotonic
from typing import Any

from otel_ascend.probe import hooks, imports
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.mindspore import graphs, values
from otel_ascend.probe.mindspore.loop import loop
from otel_ascend.probe.timeline import BACKWARD, FORWARD, MAX_ROWS, OPTIMIZER, timeline

_outputs: Any = None  # of the last forward pass, until its backward pass
_switched_off = (0, 0.0, -1)  # the cell that last left training mode, when, and the lessons by then


def _new_graph(original: Function) -> Function:
    def new_graph(executor: Any, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        if loop.scale and timeline.idle:
            values.end_skipped_step()
        if (timeline.idle or (obj is loop.forward and loop.recover())) and timeline.begin(FORWARD):
            loop.forward = obj
            if len(timeline.rows) > MAX_ROWS:
                timeline.trim()
        return original(executor, obj, *args, **kwargs)

    return new_graph


def _end_graph(original: Function) -> Function:
    def end_graph(executor: Any, obj: Any, output: Any, /, *args: Any, **kwargs: Any) -> Any:
        global _outputs
        result = original(executor, obj, output, *args, **kwargs)
        if obj is loop.forward:
            loop.forward = None
            timeline.end(FORWARD)
            if not loop.in_model and values.on_host():
                _outputs = output
        return result

    return end_graph


def _grad(original: Function) -> Function:
    def grad(*args: Any) -> Any:
        global _outputs
        if not (timeline.idle and timeline.begin(BACKWARD)):
            return original(*args)
        loop.learning()
        try:
            result = original(*args)
        except BaseException:
            timeline.abort(BACKWARD)
            raise
        timeline.end(BACKWARD)
        if _outputs is not None:
            outputs, _outputs = _outputs, None
            values.note_differentiated(outputs)
        return result

    return grad


def _optimizer_call(original: Function) -> Function:
    def __call__(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not ((timeline.idle or loop.recover()) and timeline.begin(OPTIMIZER)):
            return original(optimizer, *args, **kwargs)
        loop.updating(id(optimizer))
        try:
            result = original(optimizer, *args, **kwargs)
        except BaseException:
            timeline.abort(OPTIMIZER)
            raise
        timeline.end(OPTIMIZER)
        if not loop.in_model and values.on_host():
            values.note_update(optimizer)
        loop.updated()
        return result

    return __call__


def _set_train(original: Function) -> Function:
    """A cell that leaves training mode and returns, with nothing learnt between, was evaluated."""

    def set_train(cell: Any, mode: Any = True) -> Any:
        global _switched_off
        if timeline.idle and not (loop.in_model or timeline.held) and loop.lessons:
            which, since, lessons = _switched_off
            waiting = lessons == loop.lessons
            if not mode and not waiting:
                _switched_off = (id(cell), monotonic(), loop.lessons)
            elif mode and waiting and which == id(cell):
                _switched_off = (0, 0.0, -1)
                timeline.split()
                if timeline.complete_at or timeline.evaluation:
                    timeline.evaluating(since, monotonic())
                elif timeline.start > since:
                    timeline.evaluating(timeline.start, monotonic())
        return original(cell, mode)

    return set_train


def _hook_optimizers(module: Any) -> None:
    graphs.optimizer_types.append(module.Optimizer)
    module.Optimizer.__call__ = module.Optimizer.__call__  # its own, so other cells pay nothing
    hooks.wrap(module.Optimizer, "__call__", _optimizer_call)


def install(mindspore: Any) -> None:
    executor = sys.modules[mindspore.jit.__module__]._PyNativeExecutor
    hooks.wrap(executor, "new_graph", _new_graph)
    hooks.wrap(executor, "end_graph", _end_graph)
    hooks.wrap(executor, "grad", _grad)
    hooks.wrap(mindspore.nn.Cell, "set_train", _set_train)
    imports.when_imported("mindspore.nn.optim.optimizer", _hook_optimizers)
    imports.when_imported("mindspore.experimental.optim.optimizer", _hook_optimizers)
