"""Counts collectives and times the host's wait for them.

In synchronous training all ranks have the same step time. The rank that holds the others up is
the one that does not wait.
"""

from __future__ import annotations

import weakref
from threading import get_ident
from time import monotonic
from typing import Any

from otel_ascend.catalog.training import STAGE_FACT
from otel_ascend.probe import hooks
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.link import link
from otel_ascend.probe.pytorch.compiler import compiling, torch
from otel_ascend.probe.timeline import BACKWARD, timeline
from otel_ascend.probe.wire import COLLECTIVES, PHASE, WAITING_SINCE

_queue = torch.autograd.Variable._execution_engine.queue_callback
_accumulators: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_said = False  # that this rank sends to single ranks, as a pipeline stage does


@guarded
def _enter() -> None:
    header = timeline.header
    header[COLLECTIVES] += 1.0
    header[WAITING_SINCE] = monotonic()


@guarded
def _leave() -> None:
    """Not reached when a collective fails, so the agent can tell that the rank died waiting."""
    header = timeline.header
    if header[WAITING_SINCE]:
        timeline.value("collective_wait", monotonic() - header[WAITING_SINCE])
        header[WAITING_SINCE] = 0.0


def _timed(original: Function) -> Function:
    # By this name and `self`, pybind11 knows not to take us for a subclass's override.
    def wait(self: Any, *args: Any, **kwargs: Any) -> Any:
        # The backward pass of a device runs on a thread of its own.
        if compiling() or (get_ident() != timeline.thread and timeline.header[PHASE] != BACKWARD):
            return original(self, *args, **kwargs)
        _enter()
        result = original(self, *args, **kwargs)
        _leave()
        return result

    return wait


@guarded
def _before_reduction() -> None:
    _enter()
    _queue(_leave)


@guarded
def _gradient_coming(_: Any) -> None:
    """DDP waits in a callback that it queues after the last gradient: ours go either side of it."""
    if not compiling():
        _queue(_before_reduction)


@guarded
def _follow_reduction(model: Any) -> None:
    first = next((p for p in model.parameters() if p.requires_grad), None)
    if first is not None and not getattr(model, "_use_python_reducer", False):
        with torch.enable_grad():
            accumulator = first.expand_as(first).grad_fn.next_functions[0][0]
        accumulator.register_prehook(_gradient_coming)
        _accumulators[model] = accumulator


def _data_parallel(original: Function) -> Function:
    def hook(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _follow_reduction(self)

    return hook


def _point_to_point(original: Function) -> Function:
    def hook(self: Any, *args: Any, **kwargs: Any) -> Any:
        global _said
        if not compiling() and not _said:
            _said = True
            link.fact(STAGE_FACT, {"stage": None})
        return original(self, *args, **kwargs)

    hook.__code__ = hook.__code__.replace(co_name=original.__name__)  # as for `wait`
    return hook


def install() -> None:
    if torch.distributed.is_available():
        hooks.wrap(torch._C._distributed_c10d.Work, "wait", _timed)
        for name in ("send", "recv"):
            hooks.wrap(torch.distributed.ProcessGroup, name, _point_to_point)
        hooks.wrap(torch.distributed, "_broadcast_coalesced", _timed)  # DDP's buffers
        hooks.wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _data_parallel)
