"""The steps under a profiler. It starts as a step opens and stops as one closes."""

from __future__ import annotations

import os
import threading
from time import monotonic
from typing import Any

from otel_ascend.catalog.profiler import STARTED_FACT, STOPPED_FACT, STOPPING_FACT
from otel_ascend.probe import hooks
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.plan import plan
from otel_ascend.probe.profiler import frameworks
from otel_ascend.probe.timeline import Timeline, timeline

_OWN_PROFILER = "the job has a profiler of its own"


class Window:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._profiler: frameworks.Profiler | None = None
        self._first = self._last = 0
        self._anchors: list[tuple[float, float]] = []
        self._about: dict[str, Any] = {}

    def open(self) -> None:
        if self not in timeline.listeners:
            timeline.listeners.append(self)
        if self._stop not in link.on_leave:
            link.on_leave.insert(0, self._stop)  # runs after the last step has closed

    def opened(self, timeline: Timeline) -> None:
        key = int(timeline.key)
        if not link.settings()["profiler"]:
            self._stop()
        elif link.ring is not None and (key != self._last or not self._profiler):
            self._last = key
            try:
                profiler = self._profiler or self._start(key)
                before = monotonic()
                profiler.mark()
                self._anchors.append((before, monotonic()))
            except Exception as error:
                self._stop(f"{error}" if isinstance(error, frameworks.Unavailable) else repr(error))

    def closing(self, timeline: Timeline, end: float | None) -> None:
        """Stopping here keeps out an evaluation that follows the last step."""
        if end is not None and not plan.at(timeline.key + 1)["profiler"]:
            self._stop()

    def _start(self, key: int) -> frameworks.Profiler:
        settings, self._first = link.settings(), key
        kind = frameworks.choose()
        if kind.in_use():
            raise frameworks.Unavailable(_OWN_PROFILER)
        parent = os.path.join(settings["out"], "profiles")
        name = f"rank{link.rank}-step{timeline.number}-{os.urandom(3).hex()}"
        os.makedirs(parent, 0o700, exist_ok=True)
        os.mkdir(folder := os.path.join(parent, name), 0o700)
        link.fact(STARTED_FACT, {"first": key})
        self._about = {
            "folder": folder,
            "thread": threading.get_native_id(),
            "stacks": settings["profiler_stacks"],
            "modules": settings["profiler_modules"],
        }
        profiler = self._profiler = kind(folder, settings)
        for owner, method in kind.entrances():
            if not any(hooked[:2] == (owner, method) for hooked in hooks.replaced):
                hooks.wrap(owner, method, self._giving_way)
        return profiler

    def _giving_way(self, original: hooks.Function) -> hooks.Function:
        """A second profiler would raise in the job, so ours stops before the job's begins."""

        def call(*args: Any, **kwargs: Any) -> Any:
            if self._profiler and threading.get_ident() == timeline.thread:
                self._stop()
                link.message("notice", text=f"the profiler stopped early: {_OWN_PROFILER}")
            return original(*args, **kwargs)

        return call

    @guarded
    def _stop(self, problem: str | None = None) -> None:
        # A new list, since the timeline may be going through this one.
        timeline.listeners = [other for other in timeline.listeners if other is not self]
        profiler, anchors = self._profiler, self._anchors
        data: dict[str, Any] = {"first": self._first, "last": self._last}
        about = {**self._about, "anchors": anchors, "end": monotonic()}
        self.reset()
        if profiler:
            link.fact(STOPPING_FACT, {})
            try:
                data.update(about, **profiler.stop())
            except Exception as error:
                problem = problem or repr(error)
        if profiler or problem:
            link.fact(STOPPED_FACT, {**data, "problem": problem} if problem else data)


window = Window()
os.register_at_fork(after_in_child=window.reset)
