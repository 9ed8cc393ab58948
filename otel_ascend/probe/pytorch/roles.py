"""Tells training from evaluation in a loop that does not say which is which.

A forward pass without gradients is evaluation if it runs the trained model in eval mode between
steps or on a new loader, or if nothing is learnt from its batch. Otherwise it helps the step, as
a teacher's does.
"""

from __future__ import annotations

import weakref
from itertools import islice, takewhile
from threading import get_ident
from typing import Any

from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.pytorch.compiler import torch
from otel_ascend.probe.timeline import (
    BACKWARD,
    DATA,
    EVALUATION,
    FORWARD,
    OPTIMIZER,
    timeline,
)
from otel_ascend.probe.wire import STEP

optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
_trained: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_seen_training: weakref.WeakSet[Any] = weakref.WeakSet()
_learners: weakref.WeakSet[Any] = weakref.WeakSet()  # trained, though in no optimizer
_candidates: weakref.WeakSet[Any] = weakref.WeakSet()
_MOST_HELPS = 3  # calls in a row
_UNSEEN = -1  # stands for a model whose call we may not see, as within a compiled function
_helper = 0  # the id of the last module that ran without gradients, while the step is unsure


def add_optimizer(optimizer: Any) -> None:
    optimizers.add(optimizer)
    _trained.clear()


def _is_trained(module: Any) -> bool:
    known = module in _learners or _trained.get(module)
    if known is None:
        own = {id(p) for p in islice((p for p in module.parameters() if p.requires_grad), 64)}
        groups = [group for each in optimizers for group in getattr(each, "param_groups", ())]
        known = _trained[module] = bool(own) and any(
            id(parameter) in own for group in groups for parameter in group["params"]
        )
    return known


def _learns(module: Any) -> bool:
    # A model that was never put in training mode trains in eval mode.
    return torch.is_grad_enabled() and (module.training or module not in _seen_training)


def last_phase() -> list[float]:
    rows = timeline.rows
    starts = (i for i in range(len(rows) - 4, -1, -4) if rows[i] < STEP)
    return next((rows[i : i + 4] for i in starts), [0.0, 0.0, 0.0, 0.0])


def _helpers_were_evaluating() -> None:
    global _helper
    _helper = 0
    timeline.split()
    timeline.evaluating(timeline.start, last_phase()[3])


@guarded
def is_evaluation(module: Any) -> bool:
    """If it is, the timeline is paused for the call."""
    if timeline.held or get_ident() != timeline.thread:
        return False
    trained = _is_trained(module)
    if trained and _learns(module):
        if _helper == id(module) and timeline.unsure and DATA not in timeline.rows[::4]:
            _helpers_were_evaluating()
        return False
    if trained and not module.training:
        evaluates = (timeline.unsure or last_phase()[0] != FORWARD) and not _may_help(module)
    else:  # such as the criterion
        evaluates = bool(timeline.evaluation) and not timeline.start and not _learns_alone(module)
    if not (evaluates and timeline.pause(EVALUATION)):
        return False
    timeline.evaluating(timeline.phase_start, timeline.phase_start)
    return True


def _may_help(module: Any) -> bool:
    """The model in eval mode may label the step's own batch, or predict it for a log."""
    if torch.is_grad_enabled() or timeline.complete_at or not timeline.start:
        return False
    if timeline.unsure and _helper != id(module):  # as after `iter(loader)`
        return False
    lately = list(takewhile(BACKWARD.__ne__, timeline.rows[-4::-4]))
    return lately.count(DATA) <= 1 and lately.count(FORWARD) < _MOST_HELPS


def _learns_alone(module: Any) -> bool:
    """Under master weights, no optimizer holds the model's own parameters."""
    return _learns(module) and any(p.requires_grad for p in module.parameters())


@guarded
def note_forward(module: Any) -> None:
    global _helper
    timeline.trim()
    if timeline.held:
        return
    if not _learns(module):
        if not (timeline.complete_at or {BACKWARD, OPTIMIZER}.intersection(timeline.rows[::4])):
            first = timeline.unsure or FORWARD not in timeline.rows[::4]
            if first and (not _helper or next(module.parameters(), None) is not None):
                _helper, timeline.unsure = id(module), True
    elif timeline.unsure and _is_trained(module):
        if module.training:
            _seen_training.add(module)
        _helper = 0
        timeline.confirm()
    elif _learns_alone(module):
        _candidates.add(module)
        _helper = 0


@guarded
def note_fetch() -> None:
    """A new batch, and nothing was learnt from the last."""
    global _helper
    if not timeline.held and get_ident() == timeline.thread:
        if _helper and timeline.start:
            _helpers_were_evaluating()
        _helper = 0 if torch.is_grad_enabled() else _UNSEEN
    timeline.trim()


def note_exit() -> None:
    if _helper and timeline.start and not (timeline.held or link.crashed):
        _helpers_were_evaluating()


@guarded
def note_learning() -> None:
    """A backward pass or an update has come with no forward pass that we knew for training."""
    global _helper
    _helper = 0
    _seen_training.clear()
    _learners.update(_candidates)
    _candidates.clear()
    timeline.confirm()
