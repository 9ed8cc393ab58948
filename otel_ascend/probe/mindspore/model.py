"""`Model.train`, `fit` and `eval`, and checkpoints.

We wrap the manager that calls the callbacks, so the job's own list of them stays as it is.
"""

from __future__ import annotations

import sys
from threading import get_ident
from typing import Any

from otel_ascend.probe import hooks, phases
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.mindspore import values
from otel_ascend.probe.mindspore.loop import loop
from otel_ascend.probe.timeline import timeline

_optimizer: Any = None  # of the model that is training
_waited = False  # the job has waited for the device since the step's last launch


@guarded
def _optimizer_of(model: Any) -> Any:
    """A model that is given a whole training cell has none of its own."""
    return model._optimizer or getattr(model._train_network, "optimizer", None)


def _train(original: Function) -> Function:
    def _train(*args: Any, **kwargs: Any) -> Any:
        global _optimizer
        if loop.in_model or timeline.held:
            return original(*args, **kwargs)
        timeline.thread = get_ident()
        timeline.split()
        timeline.interrupt()
        timeline.withdraw()
        loop.in_model, _optimizer = True, _optimizer_of(args[0])
        try:
            result = original(*args, **kwargs)
        except BaseException:
            loop.recover()
            timeline.abandon()
            raise
        finally:
            loop.in_model, _optimizer = False, None
        timeline.interrupt()
        return result

    return _train


def _step_begin(original: Function) -> Function:
    def on_train_step_begin(manager: Any, context: Any) -> Any:
        if loop.in_model:
            state = context.original_args()
            timeline.hold(state.get("cur_step_num"))
            loop.lessons += 1
            if state.get("dataset_sink_mode"):
                _count_sunk(state)
        return original(manager, context)

    return on_train_step_begin


@guarded
def _count_sunk(state: Any) -> None:
    """The device fetches for itself, and in graph mode runs a whole sink between two callbacks."""
    context = sys.modules["mindspore"].context
    whole_sink = context.get_context("mode") == context.GRAPH_MODE
    steps = state["dataset_helper"].sink_size() if whole_sink else 1
    if (size := state["train_dataset"].get_batch_size()) > 1:
        timeline.value("samples", size * steps)


def _note_values(state: Any) -> None:
    values.note_step_outputs(state.get("net_outputs"))
    values.note_update(_optimizer)


def _step_end(original: Function) -> Function:
    def on_train_step_end(manager: Any, context: Any) -> Any:
        global _waited
        if not loop.in_model:
            return original(manager, context)
        state, on_host, _waited = context.original_args(), values.on_host(), False
        if on_host:
            _note_values(state)
        timeline.release()  # first, since a callback may evaluate
        result = original(manager, context)
        if _waited and not on_host:
            _note_values(state)
        return result

    return on_train_step_end


def _waits(original: Function) -> Function:
    def hook(*args: Any) -> Any:
        global _waited
        result = original(*args)
        _waited = True
        return result

    return hook


def install(mindspore: Any) -> None:
    model = mindspore.train.Model
    callbacks = sys.modules["mindspore.train.callback._callback"]
    hooks.wrap(model, "_train", _train)
    hooks.wrap(model, "eval", phases.evaluation)
    hooks.wrap(model, "_eval_in_fit", phases.evaluation)
    hooks.wrap(callbacks.CallbackManager, "on_train_step_begin", _step_begin)
    hooks.wrap(callbacks.CallbackManager, "on_train_step_end", _step_end)
    hooks.wrap(mindspore.train.serialization, "save_checkpoint", phases.checkpoint)
    hooks.wrap(callbacks, "_handle_loss", _waits)  # `LossMonitor` reads the loss through it
    hooks.wrap(sys.modules[mindspore.jit.__module__]._PyNativeExecutor, "sync", _waits)
