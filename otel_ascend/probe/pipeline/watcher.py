"""Tells the agent what only the job knows of its data pipeline, from a thread of our own.

The training thread does nothing here for a step. Stacks are read only while it waits for data.
"""

from __future__ import annotations

import _thread
import contextlib
import json
import os
import resource
import threading
import time
from collections.abc import Callable
from typing import Any

from otel_ascend.catalog.host import EPOCH_FACT, PROFILE_FACT, STATE_FACT
from otel_ascend.probe import startup, threads, wire
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.pipeline.stacks import Burst, Target, pause
from otel_ascend.probe.pipeline.stage import THREAD, Stage, clock_times, pipe, readable
from otel_ascend.probe.plan import plan
from otel_ascend.probe.timeline import DATA, timeline

MAX_STAGES = 12  # Each is five series.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 1.0
# A thread takes its time since our last look with it when it ends: at most this share of its life.
_PAUSE_OVER_AGE = 1 / 40
_BURSTS_IN_A_ROW, _SECONDS_FOR_A_BURST = 6, 4.0


class Pipeline:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()  # A finalizer may reap workers on a thread that holds it.
        self.stages: dict[str, Stage] = {}
        self.chores: list[Callable[[], object]] = []  # run at each look
        self.inline: Callable[[], tuple[str, Target] | None] = lambda: None  # loads with no worker
        self.rate = 0.0
        self._started = self._watching = self._leaving = False
        self._alarm = _thread.allocate_lock()  # released to cut a pause short
        self._threads: dict[int, tuple[Stage, tuple[float, float]]] = {}  # and times counted
        self._replies: tuple[Any, Any] | None = None
        self._burst: Burst | None = None
        self._bursts_left = float(_BURSTS_IN_A_ROW)
        self._young_since = self._looked = time.monotonic()
        self._publish_at = 0.0
        self._published: dict[str, Any] = {}

    @guarded
    def start(self) -> None:
        if self._started:
            return
        self._started, self._leaving = True, False
        self._young_since = time.monotonic()
        self.follow(link.settings())

    def follow(self, settings: dict[str, Any]) -> None:
        with self.lock:
            rate, self.rate = self.rate, settings.get("cpu_sample_rate", 1.0)
            if self._started and self.rate and not self._watching:
                if self._leave not in link.on_leave:
                    link.on_leave.append(self._leave)
                threads.start(self._watch)
                self._watching = True
            elif self.rate != rate:
                self.look_often()

    def stage(self, name: str, workers: int, option: str = "") -> Stage:
        self.start()
        with self.lock:
            if name not in self.stages and len(self.stages) >= MAX_STAGES - 1:
                name = "other"
            stage = self.stages.get(name) or self.stages.setdefault(name, Stage(name))
        stage.workers, stage.option = workers, option
        return stage

    def epoch_began(self, workers: int) -> None:
        if link.ring is not None:
            link.fact(EPOCH_FACT, {"workers": workers})

    def replies(self) -> Any:
        """The pipe on which worker processes answer."""
        self._replies = self._replies or pipe()
        return self._replies[1]

    def claim(self, stage: Stage, tid: int, ident: int | None = None) -> None:
        """Counts a thread's time for a stage. Give the `ident` of one to profile, else 0.

        With neither it is only a guess, which yields to any other claim.
        """
        with self.lock:
            if ident is None and tid in self._threads:
                return
            owner, counted = self._threads.get(tid, (stage, (0.0, 0.0)))
            owner.python_threads.pop(tid, None)
            self._threads[tid] = stage, counted
            if ident:
                stage.python_threads[tid] = Target(ident, tid)
            self.look_often()

    def look_often(self) -> None:
        self._young_since = time.monotonic()
        with contextlib.suppress(RuntimeError):
            self._alarm.release()

    def count_threads(self) -> None:
        with self.lock:
            for tid, (stage, counted) in list(self._threads.items()):
                try:
                    user, system = clock_times(tid, THREAD)
                except OSError:
                    self._threads.pop(tid, None)
                    stage.python_threads.pop(tid, None)
                    continue
                stage.add(user - counted[0], system - counted[1])
                self._threads[tid] = stage, (user, system)

    def publish(self) -> None:
        """Sends the whole state, so that a lost message loses nothing."""
        with self.lock:
            stages = {name: stage.state(self._leaving) for name, stage in list(self.stages.items())}
            if link.ring is not None and self.rate and (self._leaving or stages != self._published):
                self._published = stages
                own = resource.getrusage(resource.RUSAGE_SELF)[:2] if self._leaving else (0, 0)
                on_device = timeline.late is not None
                link.fact(STATE_FACT, {"cpu": own, "asynchronous": on_device, "stages": stages})

    @guarded
    def _watch(self) -> None:
        try:
            while startup.running and not self._leaving:
                with self.lock:
                    self._look() if self.rate else self._end_burst()
                    seconds = self._pause()
                self._alarm.acquire(timeout=seconds)
        finally:
            self._started, self._watching = startup.running, False
            self._end_burst()

    def _pause(self) -> float:
        if self._burst:
            return pause()
        if not self.rate:
            return _LONGEST_PAUSE
        age = time.monotonic() - self._young_since
        return max(min(age * _PAUSE_OVER_AGE, _LONGEST_PAUSE, 1 / self.rate), _SHORTEST_PAUSE)

    def _look(self) -> None:
        then, self._looked = self._looked, time.monotonic()
        starved = link.ring is not None and timeline.header[wire.PHASE] == DATA
        earned = (self._looked - then) / _SECONDS_FOR_A_BURST
        self._bursts_left = min(self._bursts_left + earned, _BURSTS_IN_A_ROW)
        if self._burst:
            self._burst.look(self._threads_at_work(starved))
            if self._burst.over:
                self._end_burst()
        elif starved and self._bursts_left >= 1:
            self._begin_burst()
        for chore in list(self.chores):
            chore()
        self.count_threads()
        self._forward_replies()
        if self._looked >= self._publish_at:
            self._publish_at = self._looked + 0.9 / self.rate
            self.publish()

    def _threads_at_work(self, starved: bool) -> list[tuple[str, list[Target]]]:
        found = [(s.name, list(s.python_threads.values())) for s in list(self.stages.values())]
        if starved and (inline := self.inline()):
            found.append((inline[0], [inline[1]]))
        return [(name, targets) for name, targets in found if targets]

    def _begin_burst(self) -> None:
        stages = list(self.stages.values())
        if any(stage.unanswered() for stage in stages):  # Its workers are still starting.
            return
        self._bursts_left -= 1
        self._burst = Burst()
        for stage in stages:
            stage.ask_workers()

    def _end_burst(self) -> None:
        burst, self._burst = self._burst, None
        for profile in burst.finish() if burst else ():
            link.fact(PROFILE_FACT, profile)

    def _forward_replies(self) -> None:
        if self._replies and readable(self._replies[0]):
            # More than a pipe holds, so that no line is cut.
            for line in os.read(self._replies[0].fileno(), 1 << 20).splitlines():
                link.fact(PROFILE_FACT, json.loads(line))

    def _leave(self) -> None:
        with self.lock:
            self._leaving = True
            self._end_burst()
            self._forward_replies()
            self.count_threads()
            self.publish()


def _forked() -> None:
    if pipeline._burst:
        pipeline._burst.finish()
    pipeline.reset()


pipeline = Pipeline()
link.on_join.append(pipeline.start)
plan.on_change.append(pipeline.follow)
os.register_at_fork(after_in_child=_forked)
