"""Runs the shim in a training process, when `device_trace` asks for it."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from otel_ascend.probe import hooks, imports, threads, wire
from otel_ascend.probe.ascend import STEP_MARK_DOMAIN, STEP_MARKS
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.plan import plan
from otel_ascend.probe.timeline import Timeline, timeline

# Each makes the runtime report to another profiler: a module, a class in it and a method.
_PROFILERS = (
    ("torch_npu.profiler", "profile", "__init__"),
    ("torch_npu.profiler.profiler", "_KinetoProfile", "__init__"),
    ("torch.profiler.profiler", "_KinetoProfile", "prepare_trace"),
    ("mindspore.profiler", "Profiler", "__init__"),
    ("mindspore.profiler", "profile", "__init__"),
    ("mspti.monitor.base_monitor", "BaseMonitor", "__init__"),
)


def install(_: object) -> None:
    if _follow not in plan.on_change:
        plan.on_change.append(_follow)
    if link.session is None:  # `instrument()` opens a session only for a rank
        link.on_join.append(_begin)
    else:
        _begin()


def _current() -> Tracing | None:
    return next((item for item in timeline.listeners if isinstance(item, Tracing)), None)


def is_tracing() -> bool:
    return bool((tracing := _current()) and tracing.running())


def _begin() -> None:
    _follow(link.settings())


def _follow(settings: dict[str, Any]) -> None:
    mode = settings.get("device_trace", "off")
    if tracing := _current():
        tracing.switch(mode)
    elif mode != "off":
        Tracing(mode).watch()


class Tracing:
    """Starts with the first step. Launchers take none, so no vendor code enters them."""

    def __init__(self, mode: str) -> None:
        self._mode = mode
        self._shim: Any = None
        self._decided = False
        self._pid = os.getpid()

    def watch(self) -> None:
        timeline.listeners.append(self)
        link.on_join.append(self._joined)
        link.on_leave.insert(0, self._leave)  # runs after the last step has closed
        for module, owner, method in _PROFILERS:
            imports.when_imported(module, _Profiler(self, owner, method))
        if link.ring is not None:
            self._joined()

    def opened(self, timeline: Timeline) -> None:
        if not self._decided:
            process = getattr(sys.modules.get("multiprocessing"), "current_process", object)()
            if not getattr(process, "daemon", False):  # loader workers may run modules too
                self._start()

    def closing(self, timeline: Timeline, end: float | None) -> None:
        """Queues a mark behind the step's launches, which torch_npu makes from another thread."""
        npu = getattr(sys.modules.get("torch_npu"), "npu", None)
        if end is None or self._mode != "kernels" or not (self.running() and npu):
            return
        # Older versions have no domains. Launch times alone then decide the step.
        with contextlib.suppress(AttributeError, TypeError):
            if npu.is_initialized() and not _capturing(npu) and _has_domains(npu.mstx.mark):
                text = str(int(timeline.key) % STEP_MARKS)
                npu.mstx.mark(text, npu.current_stream(), STEP_MARK_DOMAIN)

    def switch(self, mode: str) -> None:
        if mode == self._mode:
            return
        if self.running():  # from another thread, since stopping waits for the device
            shim, self._shim = self._shim, None
            threads.start(guarded(lambda: shim.stop(False)))
        self._mode, self._decided = mode, mode == "off"

    def step_aside(self) -> None:
        if self.running() or not self._decided:
            self._decided = True
            self._stop(exiting=False)
            self._say("the job has a profiler of its own")

    def running(self) -> bool:
        return self._shim is not None and self._pid == os.getpid()

    def _start(self) -> None:
        from otel_ascend.probe.ascend import libraries
        from otel_ascend.probe.ascend.trial import Shim

        self._decided, self._pid = True, os.getpid()
        problem = libraries.attempt(self._mode, os.environ).problem
        if problem is None:
            path = libraries.find(libraries.LIBRARIES[self._mode], os.environ)
            shim = Shim(libraries.SHIM)
            if problem := shim.start(self._mode, str(path)):
                problem = f"{path} cannot be used: {problem}"
            else:
                self._shim = shim
        if problem:
            self._say(problem)

    def _joined(self) -> None:
        if not self._decided:
            self._start()
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{link.session}/{os.getpid()}.early", link.path + wire.DEVICE_SUFFIX)

    def _leave(self) -> None:
        self._stop(exiting=not link.crashed)

    def _stop(self, exiting: bool) -> None:
        if self.running():
            shim, self._shim = self._shim, None
            if not shim.stop(exiting):
                self._say("the vendor's library hung when stopped, and its last records are lost")

    def _say(self, problem: str) -> None:
        link.message(
            "notice", text=f"not tracing {self._mode}: {problem}. Steps are still recorded."
        )


def _capturing(npu: Any) -> bool:
    """A mark would become part of the job's graph."""
    return bool(getattr(npu, "is_current_stream_capturing", bool)())


def _has_domains(mark: Any) -> bool:
    """torch_npu would print an error of its own for the extra argument."""
    return "domain" in getattr(mark, "__wrapped__", mark).__code__.co_varnames


class _Profiler:
    """Hooks one of the profilers that a job may start, once its module is imported."""

    def __init__(self, tracing: Tracing, owner: str, method: str) -> None:
        self._tracing, self._owner, self._method = tracing, owner, method

    def __call__(self, module: Any) -> None:
        if isinstance(owner := getattr(module, self._owner, None), type):
            hooks.wrap(owner, self._method, self._wrap)

    def _wrap(self, original: Any) -> hooks.Function:
        def call(profiler: Any, *args: Any, **kwargs: Any) -> Any:
            self._before(profiler)
            return original(profiler, *args, **kwargs)

        return call

    @guarded
    def _before(self, profiler: Any) -> None:
        activities = vars(profiler).get("activities")
        if not activities or any(activity.name != "CPU" for activity in activities):
            self._tracing.step_aside()
