"""A thread that tells the agent where the training thread stands, whenever it stands still.

It needs no signal and no right to trace. If it falls silent, something holds the GIL.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import deque
from typing import Any

from otel_ascend.catalog.stalls import LOOK_FACT, WATCHING_FACT
from otel_ascend.probe import stacks, startup, threads, wire
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.timeline import BACKWARD, GRAPH, OPTIMIZER, Timeline, timeline

PERIOD_S = 0.5
_LISTENED_STEPS = (2, 4, 8, 16, 32, 64)  # these may all be over before the thread's first look
_DEVICE_FRAMEWORKS = ("torch_npu", "mindspore")


class Watcher:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._path = ""  # of the link that a thread is serving
        # Stacks taken while training. They tell a stuck loop from a script that is past its loop.
        self._training: deque[tuple[stacks.Spot, ...]] = deque(maxlen=8)

    def start(self) -> None:
        if link.ring is not None and self._path != link.path:
            self._path = link.path
            threads.start(self._watch)
            link.fact(WATCHING_FACT, {"on": True})

    def opened(self, timeline: Timeline) -> None:
        if timeline.key in _LISTENED_STEPS:
            self._note_training(stacks.spots(sys._getframe()))
        if timeline.key >= _LISTENED_STEPS[-1]:  # from here on we cost a step nothing
            timeline.listeners = [other for other in timeline.listeners if other is not self]

    def closing(self, timeline: Timeline, end: float | None) -> None:
        pass

    def _note_training(self, stack: tuple[stacks.Spot, ...]) -> None:
        if stack not in self._training.copy():
            self._training.append(stack)

    @guarded
    def _watch(self) -> None:
        path, last, noted_key = self._path, None, 0.0
        try:
            while startup.running and link.path == path:
                mark = tuple(timeline.header[stacks.PROGRESS_WORDS])
                learning = timeline.header[wire.PHASE] in (BACKWARD, OPTIMIZER, GRAPH)
                if mark == last:
                    link.fact(LOOK_FACT, self._look())
                elif (learning or timeline.held) and timeline.key != noted_key:
                    noted_key = timeline.key
                    self._note_training(_training_stack())
                last = mark
                time.sleep(PERIOD_S)
        finally:
            if link.path == path:
                self._path = ""
                link.fact(WATCHING_FACT, {"on": False})

    def _look(self) -> dict[str, Any]:
        stack = _training_stack()
        ids = (t.native_id for t in threading.enumerate() if t.ident == timeline.thread)
        return {
            "frames": stacks.frames(stack),
            "names": stacks.names_called(_innermost(stack)) if stack else [],
            "thread": next(ids, None),
            "in_loop": stacks.in_same_loop(stack, self._training.copy()),
            "in_call": not timeline.idle or timeline.held,
            "phases": sum(code < wire.STEP for code in timeline.rows[::4]),
            "on_device": timeline.late is not None
            or any(name in sys.modules for name in _DEVICE_FRAMEWORKS),
        }


def _training_stack() -> tuple[stacks.Spot, ...]:
    return stacks.spots(sys._current_frames().get(timeline.thread or 0))


def _innermost(stack: tuple[stacks.Spot, ...]) -> stacks.Spot:
    return next((spot for spot in stack if stacks.frames([spot])), stack[0])


watcher = Watcher()
os.register_at_fork(after_in_child=watcher.reset)


def install(_: object) -> None:
    if watcher not in timeline.listeners:
        timeline.listeners.append(watcher)
    if watcher.start not in link.on_join:
        link.on_join.append(watcher.start)
    watcher.start()
