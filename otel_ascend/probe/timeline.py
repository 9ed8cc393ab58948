"""Steps and their phases, whatever the framework.

A step opens with its first phase and is complete once the weights are updated. It ends when the
next one opens, so that logging, a checkpoint or a wait for the device counts in the step that
caused it. Its rows go to the agent in one frame.

A hook times a phase like this, and phases within a phase are not timed:

    if not (timeline.idle and timeline.begin(FORWARD)):
        return original(...)
    try:
        result = original(...)
    except BaseException:
        timeline.abort(FORWARD)
        raise
    timeline.end(FORWARD)

Between a framework's kernels the processor's caches are cold, and each bytecode costs several
times what a microbenchmark shows. So PyTorch's four hooks of every step spell out `begin` and
`end` for the plain case.
"""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Callable
from threading import get_ident
from time import monotonic
from typing import Any, Protocol

from otel_ascend.catalog import core
from otel_ascend.probe import startup, wire
from otel_ascend.probe.guard import failed, guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.plan import PENDING, plan
from otel_ascend.probe.rows import pack
from otel_ascend.probe.wire import COMPLETE_AT, KEY, PHASE, PHASE_START, PLAN, STEP, STEP_START

DATA, FORWARD, BACKWARD, OPTIMIZER, GRAPH, CHECKPOINT, EVALUATION, STARTUP = (
    wire.PHASE_CODES[name] for name in core.PHASES
)
OUTSIDE = -1.0
MAX_ROWS = 4 * 2048  # numbers held for a step before they are sent ahead of it
_GC_TIME = wire.VALUE_CODES["gc_time"]
_OF_A_BATCH = (wire.VALUE_CODES["samples"], wire.VALUE_CODES["tokens"])


class Listener(Protocol):
    """Joins `timeline.listeners`. Both calls come on the training thread, and are guarded."""

    def opened(self, timeline: Timeline) -> None:
        """A step has opened. The same key opens again if the step is withdrawn."""

    def closing(self, timeline: Timeline, end: float | None) -> None:
        """The step is about to be sent or, with no `end`, withdrawn."""


class LateValues(Protocol):
    """Fetches values from a device without waiting for it."""

    in_flight: Any

    def exchange(self, key: float) -> list[float]:
        """Sends for the values of this step, and gives the rows of those that have arrived."""


class Timeline:
    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.late: LateValues | None = None
        # Told the name and the step's key of a value that is not finite.
        self.on_overflow: Callable[[str, float], object] = lambda name, key: None
        self.reset()

    def reset(self) -> None:
        self.idle = True  # no phase is in progress
        self.steady = False  # a step is open, and a phase simply adds to it
        self.unsure = True  # it is not yet known whether the open step trains
        self.held = False  # the job or its framework says when the step is complete
        self.thread = threading.main_thread().ident
        self.header: Any = [0.0] * 32
        self.rows: list[float] = []
        self.key = 1.0  # of the open step, or else of the next
        self.shift = 0.0
        self.start = self.complete_at = self.phase_start = 0.0
        self.may_continue = False  # complete, but another optimizer may yet join the step
        self.span_start = 0.0  # of a user's span that began between steps
        self.evaluation: list[float] | None = None  # its start and its end so far
        self._fork: tuple[float, int] | None = None  # time and row where the next step may begin
        self._planned = PENDING  # the header's PLAN word, once that plan is carried out
        plan.reset()
        self._sealed = False
        self._lingering = 0.0
        self._began = startup.began
        self._gc_start = self._gc_time = 0.0

    @property
    def number(self) -> int:
        return int(self.key + self.shift)

    # Phases

    @guarded
    def begin(self, phase: float) -> bool:
        if get_ident() != self.thread:
            return False
        self.phase_start = now = monotonic()
        if not self.steady:
            self.advance(phase, now)
        self.idle = False
        header = self.header
        header[PHASE] = phase
        header[PHASE_START] = now
        return True

    @guarded
    def end(self, phase: float) -> None:
        self.rows += (phase, self.key, self.phase_start, monotonic())
        self.header[PHASE] = 0.0
        self.idle = True

    @guarded
    def abort(self, phase: float) -> None:
        """Ends a phase that raised, but leaves its name for the agent in case the rank dies."""
        self.end(phase)
        self.header[PHASE] = phase

    @guarded
    def pause(self, phase: float = 0.0) -> bool:
        """Stops hooks from timing, and opens no step. `resume` must follow a true result."""
        if not self.idle or get_ident() != self.thread:
            return False
        self.idle = False
        self.header[PHASE] = phase
        self.header[PHASE_START] = self.phase_start = monotonic()
        return True

    @guarded
    def resume(self) -> None:
        self.header[PHASE] = EVALUATION if self.evaluation else 0.0
        self.idle = True

    @guarded
    def value(self, name: str, value: float) -> None:
        """Adds to one of the open step's `STEP_VALUES`."""
        if self.start:
            self.rows += (wire.VALUE_CODES[name], self.key, value, 0.0)
            if value - value:  # NaN or infinity
                self.on_overflow(name, self.key)

    @guarded
    def saved(self, start: float, end: float) -> None:
        """A checkpoint belongs to the step before it."""
        if self.evaluation and not self.start:
            self._end_evaluation()
        if link.ring is not None:
            key = self.key if self.start else self._lingering or OUTSIDE
            self._send([CHECKPOINT, key, start, end], wire.DROPPED_RANGES)
            self.extend(end)

    # Steps

    def advance(self, phase: float, now: float) -> None:
        """Opens the step to which a phase belongs."""
        if not self.complete_at or self.may_continue or self.span_start or self._sealed:
            return self._advance_with_care(phase, now)
        if self.listeners or self.late or self._gc_time or self.header[PLAN] != self._planned:
            return self._advance_with_care(phase, now)
        # What follows is `close` and `_open`, less all that a plain step does not need.
        key, rows, header = self.key, self.rows, self.header
        if self.shift:
            rows += (wire.NUMBER, key, key + self.shift, 0.0)
        rows += (STEP, key, self.start, now)
        try:
            link.write_step(rows)
        except Exception as error:
            failed("recording a step", error)
        self.rows = []
        header[STEP_START] = self.start = now
        header[COMPLETE_AT] = self.complete_at = 0.0
        header[KEY] = self.key = key + 1.0
        self.steady = True
        return None

    def _advance_with_care(self, phase: float, now: float) -> None:
        if self.complete_at:
            if self.may_continue and phase != DATA:
                self._fork = (now, len(self.rows))
                self.steady = True
                return
            now = self.span_start or now
            self.close(now)
        elif self.start:
            self.withdraw()
        else:
            now, self.span_start = self.span_start or now, 0.0
        self._open(now)

    def _open(self, now: float) -> None:
        header = self.header
        header[COMPLETE_AT] = 0.0
        header[KEY] = self.key
        header[STEP_START] = self.start = now
        self.steady = True
        if header[PLAN] != self._planned:
            self._planned = plan.follow(header[PLAN], self.key)
        if self.listeners:
            for listener in self.listeners:
                guarded(listener.opened)(self)

    def confirm(self) -> None:
        """The open step does train: what came before it is over, and this process is a rank."""
        self.unsure = False
        link.join()
        self._end_startup(self.start)
        self._end_evaluation()
        self._settle()

    @guarded
    def complete(self, may_continue: bool = False) -> None:
        if not self.held:
            self.header[COMPLETE_AT] = self.complete_at = monotonic()
            self.may_continue = may_continue
            self.steady = False
            self._fork = None

    @guarded
    def extend(self, end: float) -> None:
        """A complete step lasts at least until `end`, even if it is the last."""
        if self.complete_at:
            self.header[COMPLETE_AT] = self.complete_at = end

    def split(self) -> None:
        """What was taken for more of a complete step is the next step after all."""
        if self._fork:
            start, row = self._fork
            self.rows, following = self.rows[:row], self.rows[row:]
            self._fork = None
            self.close(start)
            following[1::4] = [self.key] * (len(following) // 4)
            self.rows = following
            self._open(start)

    def close(self, end: float, linger: bool = False) -> None:
        """Sends the complete step. With `linger` it still takes a checkpoint that follows."""
        if self._fork:
            end, self._fork = self._fork[0], None
        if self._sealed:
            end, self._sealed = min(end, self.complete_at), False
        key, rows = self.key, self.rows
        try:
            if self._gc_time:
                rows += (_GC_TIME, key, self._gc_time, 0.0)
                self._gc_time = 0.0
            if self.shift:
                rows += (wire.NUMBER, key, key + self.shift, 0.0)
            if self.listeners:
                for listener in self.listeners:
                    guarded(listener.closing)(self, end)
            if self.late:
                rows += self.late.exchange(key)
            if linger:
                rows += (wire.LATE, key, 0.0, 0.0)
                self._lingering, self.unsure = key, True
            rows += (STEP, key, self.start, end)
            link.write_step(rows)
        except Exception as error:
            failed("recording a step", error)
        self.rows = []
        self.key = key + 1.0
        self.header[STEP_START] = self.start = self.complete_at = self.span_start = 0.0
        self.steady = False

    def withdraw(self) -> None:
        """Takes back an open step that turned out to be none."""
        if self.start and not self.complete_at:
            for listener in self.listeners:
                guarded(listener.closing)(self, None)
            self.rows = []
            self.header[STEP_START] = self.start = 0.0
            self.steady = False

    @guarded
    def interrupt(self) -> None:
        """Something that is no training follows. A complete step ends here."""
        if self.complete_at:
            self.close(monotonic(), linger=True)

    @guarded
    def trim(self) -> None:
        """Keeps a step with no end in sight from filling memory."""
        if len(self.rows) > MAX_ROWS:
            self.split()
            if link.ring is not None:
                self._send(self.rows, wire.DROPPED_RANGES)
            self.rows = []

    @guarded
    def hold(self, number: int | None = None) -> None:
        """A step begins, by the word of the job or its framework, and lasts until `release`."""
        self.thread = get_ident()
        self.split()
        self.may_continue = False
        if not self.steady:
            self.advance(FORWARD, monotonic())
        if self.unsure:
            self.confirm()
        if number is not None:
            self.renumber(number)
        self.held = True

    @guarded
    def release(self, seal: bool = False) -> None:
        """With `seal` the step ends now, unless a checkpoint follows."""
        self.held = False
        if self.start:
            self.complete()
            self._sealed = seal

    def abandon(self) -> None:
        """A held step raised. If the job lives on, the next step takes its place."""
        self.held = self.steady = False

    @guarded
    def rest(self) -> None:
        """Training has stopped for now, so the time from here on is in no step."""
        self.held = False
        self.split()
        if self.complete_at:
            self._sealed = True
        else:
            self.withdraw()

    def renumber(self, number: int) -> None:
        """Gives the open step its framework's number. Later steps count on from it."""
        self.header[wire.NUMBER_SHIFT] = self.shift = number - self.key

    # Outside steps

    @guarded
    def evaluating(self, start: float, end: float) -> None:
        """This time was evaluation, and so was whatever opened a step without training in it."""
        if self.complete_at:
            self.close(start, linger=True)
        elif self.start and BACKWARD not in self.rows[::4]:
            start = min(start, self.start)
        elif self.start:  # between micro-batches: the step starts again afterwards
            self._send(self._suspended(), wire.DROPPED_RANGES)
        self.withdraw()
        self.span_start = 0.0
        self.evaluation = [self.evaluation[0] if self.evaluation else start, end]
        self.unsure = True
        self.header[PHASE] = EVALUATION

    def _suspended(self) -> list[float]:
        """The phases so far leave the step. Its values keep their key, and join it later."""
        codes, kept = self.rows[::4], list[float]()
        trained = len(codes) - codes[::-1].index(BACKWARD)
        for row, code in enumerate(codes):
            if row < trained or code not in _OF_A_BATCH:
                key = OUTSIDE if code < STEP else self.key
                kept += (code, key, *self.rows[4 * row + 2 : 4 * row + 4])
        return kept

    def _end_evaluation(self) -> None:
        if self.evaluation:
            self._end_startup(self.evaluation[0])
            self._send([EVALUATION, OUTSIDE, *self.evaluation], wire.DROPPED_RANGES)
            self.evaluation = None

    def _end_startup(self, now: float) -> None:
        if self._began:
            end = self.evaluation[0] if self.evaluation else now or monotonic()
            self._send([STARTUP, OUTSIDE, self._began, end], wire.DROPPED_RANGES)
            self._began = 0.0

    def _settle(self) -> None:
        if self._lingering and not (self.late and self.late.in_flight):
            self._send([wire.SETTLED, self._lingering, 0.0, 0.0], wire.DROPPED_MESSAGES)
        self._lingering = 0.0

    def _send(self, rows: list[float], drop_word: int) -> None:
        link.write(wire.TIMES, pack(rows), drop_word)

    # The process

    def finish(self) -> None:
        """Training is over. A step that was cut short by an error stays open, as the failed one."""
        self.split()
        if self.complete_at:
            self.close(self.complete_at)
        if link.crashed and self.start:
            self._send(self.rows, wire.DROPPED_RANGES)
        else:
            self.withdraw()
            self.header[PHASE] = 0.0
        if self.late:
            self._send(self.late.exchange(OUTSIDE), wire.DROPPED_MESSAGES)
        self._end_evaluation()
        self._settle()
        self.held, self.unsure = False, True

    def _joined(self) -> None:
        assert link.ring is not None
        for word in range(KEY, PHASE_START + 1):
            link.ring.reals[word] = self.header[word]
        self.header = link.ring.reals
        if self._collected not in gc.callbacks:
            gc.callbacks.append(self._collected)

    @guarded
    def _collected(self, stage: str, _: object) -> None:
        if stage == "start":
            self._gc_start = monotonic()
        elif self.start and self._gc_start:
            self._gc_time += monotonic() - self._gc_start

    def _forked(self) -> None:
        startup.began = monotonic()
        self.late = None
        self.reset()


timeline = Timeline()
link.on_join.append(timeline._joined)
link.on_leave.append(timeline.finish)
os.register_at_fork(after_in_child=timeline._forked)
