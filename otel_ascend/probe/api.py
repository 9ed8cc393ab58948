"""`step` and `span`, for loops that the hooks cannot see. Without an agent they do nothing."""

from __future__ import annotations

import sys
from contextlib import ContextDecorator
from threading import get_ident, get_native_id
from time import monotonic
from typing import Any

from otel_ascend.probe import startup, wire
from otel_ascend.probe.guard import failed
from otel_ascend.probe.link import link
from otel_ascend.probe.timeline import timeline

_MAX_NAME = 256


def _observed() -> bool:
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return not getattr(compiler, "is_dynamo_compiling", bool)() and startup.running


class step(ContextDecorator):
    """Marks one training step. `number` replaces the count from 1, as after a resume."""

    def __init__(self, number: int | None = None) -> None:
        self._number = number
        self._outermost = False

    def _recreate_cm(self) -> step:
        return step(self._number)

    def __enter__(self) -> None:
        self._outermost = _observed() and not timeline.held
        if self._outermost:
            try:
                timeline.hold(None if self._number is None else int(self._number))
            except Exception as error:
                timeline.hold()
                failed("numbering a step", error)

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if not self._outermost:
            return
        if kind is None or kind is GeneratorExit:
            timeline.release(seal=True)
        else:
            timeline.abandon()


class span(ContextDecorator):
    """Times a block as a child of the step in which it runs."""

    def __init__(self, name: str, domain: str | None = None) -> None:
        self._name = name
        self._domain = domain
        self._start = 0.0

    def _recreate_cm(self) -> span:
        return span(self._name, self._domain)

    def __enter__(self) -> None:
        if _observed():
            self._start = monotonic()
            # If a step opens inside this span, it opens here.
            if not timeline.steady and get_ident() == timeline.thread and not timeline.span_start:
                timeline.span_start = self._start

    def __exit__(self, *_: Any) -> None:
        if not _observed() or not self._start:
            return
        start, end = self._start, monotonic()
        if timeline.span_start == start:
            timeline.span_start = 0.0
        within = 0 < timeline.start <= start
        if within and timeline.complete_at and get_ident() == timeline.thread:
            timeline.extend(end)
        try:
            text = f"{str(self._name)[:_MAX_NAME]}\0{str(self._domain or '')[:_MAX_NAME]}"
            key = int(timeline.key) if within else -1
            head = wire.RANGE_HEAD.pack(key, start, end, get_native_id())
            link.write(wire.RANGE, head + text.encode(errors="replace"), wire.DROPPED_RANGES)
        except Exception as error:
            failed("recording a span", error)
