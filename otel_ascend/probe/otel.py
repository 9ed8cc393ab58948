"""Makes the job's own OpenTelemetry spans children of the step in which they start.

Steps open and close in the midst of the job's `with` blocks, where attaching a context would
leave a stale one behind. So the parent is chosen as each span starts, at no cost to a step.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from threading import get_ident
from typing import Any

from otel_ascend import ids
from otel_ascend.probe import hooks, wire
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.timeline import timeline

_choice: tuple[float, Any] = (0.0, None)  # a step's key and its span


def _agents_span() -> Any:
    """Stands for the root span that the agent will make, if it is sure to."""
    global _choice
    if link.ring is None:
        return None
    if _choice[0] != timeline.key:
        settings, key, span = link.settings(), int(timeline.key), None
        if settings and wire.is_scheduled(
            settings["trace"], settings["trace_every"], key, timeline.number
        ):
            api = sys.modules["opentelemetry.trace"]
            high, low, root = ids.trace_ids(ids.seed_of(link.instance), key)
            sampled = api.TraceFlags(api.TraceFlags.SAMPLED)
            span = api.NonRecordingSpan(api.SpanContext(high << 64 | low, root, False, sampled))
        _choice = (timeline.key, span)
    return _choice[1]


step_span: Callable[[], Any] = _agents_span


@guarded
def _parent() -> Any:
    if not timeline.start or get_ident() != timeline.thread:
        return None
    api = sys.modules["opentelemetry.trace"]
    current = api.get_current_span()
    if current.get_span_context().is_valid:
        began = getattr(current, "start_time", None)
        step_began = time.time_ns() - (time.monotonic() - timeline.start) * 1e9
        if began is None or began >= step_began:
            return None
    step = step_span()
    return None if step is None else api.set_span_in_context(step)


def _start_span(original: hooks.Function) -> hooks.Function:
    def start_span(self: Any, name: str, context: Any = None, *args: Any, **kwargs: Any) -> Any:
        return original(self, name, _parent() if context is None else context, *args, **kwargs)

    return start_span


def install(sdk: Any) -> None:
    hooks.wrap(sdk.Tracer, "start_span", _start_span)
