"""A job that has stood still for longer than its own rhythm explains.

`agent.vitals` says which ranks stand still, and `hang_blame` which of them the others wait for.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog import core, host, profiler, stalls
from otel_ascend.diagnose import hang_blame as blame
from otel_ascend.diagnose import hang_words as words
from otel_ascend.diagnose import stall_signs as signs
from otel_ascend.diagnose.crash_cause import was_stopped
from otel_ascend.diagnose.rule import Evidence, Rule
from otel_ascend.diagnose.stall_signs import Exit, Still, stack_text, world_size
from otel_ascend.probe.stacks import Frame
from otel_ascend.records import (
    NO_STEP,
    Ended,
    Fact,
    Finding,
    Label,
    Origin,
    Pairs,
    Pulse,
    Ranges,
    phase_column,
)
from otel_ascend.settings import Settings

LEAST_PATIENCE_S = 10.0
USUAL_STEPS, KNOWN_PAUSES = 5, 2  # the patience is at least so many of each
BUSY_FACTOR = 6
FIRST_PATIENCE_S = 600.0  # for first steps and compilation
FIRST_FACTOR, LEAST_FIRST_PATIENCE_S = 10, 60.0  # the same, with `hang_after`
_STEPS_WITHOUT_IT = 10  # after which a rank's peers clearly do not wait for it


class Hang(Rule):
    def __init__(self, settings: Settings) -> None:
        self.follow(settings)
        self._pulses: dict[Origin, Pulse] = {}  # of live ranks
        self._stills: dict[Origin, Still] = {}
        self._exits: dict[Origin, Exit] = {}
        self._excused: set[Origin] = set()  # writing a profile that was asked for
        self._workers: dict[Origin, tuple[int, Frame]] = {}  # where one was last seen at work
        self._finding: Finding | None = None
        self._watched: dict[Origin, float] = {}  # those whose progress ends it, and their stillness
        self._raised_ns = self._ranks_then = 0
        self._unjudged = False
        self._spans: list[Ranges] = []

    @property
    def holds(self) -> bool:
        return self._finding is not None

    def follow(self, settings: Settings) -> None:
        self._hang_after = settings.hang_after

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        restarted = self._finding and self._pulses.keys().isdisjoint(self._watched)
        telling = origin in self._watched or (restarted and origin not in self._exits)
        if telling and rows["start_ns"][-1] + rows["duration_ns"][-1] > self._raised_ns:
            self._clear()

    def observe(self, record: Evidence) -> None:
        origin = record.origin
        if isinstance(record, Pulse):
            if origin not in self._pulses and origin not in self._exits:
                self._forget_launch_of(origin.rank)
            if origin not in self._exits:
                self._pulses[origin] = record
            self._stills.pop(origin, None)
        elif isinstance(record, Fact):
            self._learn(record)
        elif isinstance(record, Ended):
            self._drop(origin)

    def _learn(self, fact: Fact) -> None:
        origin = fact.origin
        if fact.name == stalls.STILL_FACT and origin in self._pulses:
            self._stills[origin], self._unjudged = fact.data["still"], True
        elif fact.name == stalls.EXIT_FACT:
            self._exits[origin] = fact.data["exit"]
            if not fact.data["exit"].ended_ns:  # else `Ended` comes, after all ranks' last words
                self._drop(origin)
        elif fact.name == host.PROFILE_FACT and fact.data["busy"] > 0.9 * fact.data["seconds"]:
            self._workers[origin] = fact.time_ns, tuple(fact.data["places"][0][:3])
        elif fact.name == profiler.STOPPING_FACT:
            self._excused.add(origin)
        elif fact.name == profiler.STOPPED_FACT:
            self._excused.discard(origin)

    def _forget_launch_of(self, rank: int | None) -> None:
        if any(origin.rank == rank for origin in self._exits):
            self._exits = {o: end for o, end in self._exits.items() if not end.ended_ns}

    def _drop(self, origin: Origin) -> None:
        if self._unjudged and origin in self._stills and self._stills[origin].simulated:
            self._judge()  # A simulation may be over before we first see its hang.
        for table in (self._pulses, self._stills, self._workers):
            table.pop(origin, None)
        self._excused.discard(origin)

    def findings(self) -> Iterator[Finding]:
        if self._finding or self._unjudged:
            self._judge()
        if self._finding:
            yield self._finding

    def spans(self) -> list[Ranges]:
        spans, self._spans = self._spans, []
        return spans

    def _clear(self) -> None:
        self._finding, self._watched = None, {}

    def _judge(self) -> None:
        self._unjudged = False
        for origin, seconds in self._watched.items():
            still = self._stills.get(origin)
            if origin in self._pulses and (still is None or still.seconds < seconds):
                self._clear()
                break
        if not (verdict := self._verdict()):
            return
        finding, watched = verdict
        if self._finding is None:
            self._raised_ns = max(pulse.time_ns for pulse in self._pulses.values())
            self._watched = {origin: self._stills[origin].seconds for origin in watched}
            self._spans += filter(None, map(self._open_step, self._stills))
            self._finding, self._ranks_then = finding, len(self._pulses)
        elif finding.rank == self._finding.rank and len(self._pulses) == self._ranks_then:
            self._finding = finding  # It lasts longer. A teardown is no part of it.

    def _verdict(self) -> tuple[Finding, list[Origin]] | None:
        stills = {o: s for o, s in self._stills.items() if s.seconds >= self._patience(s)}
        if not stills or self._excused:
            return None
        if any(s.state == signs.DEBUGGED or blame.at_prompt(s) for s in self._stills.values()):
            return None
        if len(stills) < len(self._pulses):
            return self._left_behind(stills)
        # A crash is not also a hang, and neither is a job that has been told to stop.
        if any(end.status or was_stopped(end) for end in self._exits.values()):
            return None
        ranks = {origin.rank for origin in (*stills, *self._exits)}
        whole_job = len(ranks) >= max(map(world_size, stills))
        all_wait = all(map(blame.waits, stills.values()))
        if not (any(map(blame.trains, stills.values())) or (all_wait and whole_job)):
            return None
        absent = [o for o in self._exits if o.rank not in {each.rank for each in stills}]
        if absent and all_wait:
            origin = min(absent, key=lambda each: self._exits[each].time_ns)
            return words.blaming_absent(stills, origin, self._exits[origin]), list(stills)
        suspects = blame.suspects(stills, whole_job)
        if not all(self._overdue(stills[o], bool(suspects)) for o in suspects or stills):
            return None
        if not suspects:
            return words.blaming_none(stills, whole_job), list(stills)
        return words.blaming(stills, suspects, self._stuck_worker(suspects[0])), suspects[:1]

    def _left_behind(self, stills: dict[Origin, Still]) -> tuple[Finding, list[Origin]] | None:
        """While one rank evaluates or saves, the others rightly wait. Not so while it trains."""
        lead = max(pulse.number for pulse in self._pulses.values())
        for origin, still in stills.items():
            behind = still.position.done and lead - still.position.number >= _STEPS_WITHOUT_IT
            if behind and blame.trains(still) and not blame.waits(still) and self._overdue(still):
                finding = words.blaming({origin: still}, [origin], self._stuck_worker(origin))
                return finding, [origin]
        return None

    def _patience(self, still: Still) -> float:
        rhythm = max(USUAL_STEPS * still.usual_step_s, KNOWN_PAUSES * still.longest_pause_s)
        return self._hang_after or max(LEAST_PATIENCE_S, rhythm)

    def _overdue(self, still: Still, suspected: bool = True) -> bool:
        """Some reasons to stand still deserve more than the usual patience."""
        if still.state == signs.STOPPED or still.simulated:
            return True
        if still.position.done < signs.FIRST_STEPS or blame.compiles(still):
            if self._hang_after:
                return still.seconds >= max(FIRST_FACTOR * self._hang_after, LEAST_FIRST_PATIENCE_S)
            return still.seconds >= FIRST_PATIENCE_S
        flushing = still.state == signs.IN_DISK and still.position.phase != core.DATA
        if suspected and (still.busy or flushing) and not (self._hang_after or blame.waits(still)):
            return still.seconds >= BUSY_FACTOR * LEAST_PATIENCE_S
        return True

    def _stuck_worker(self, origin: Origin) -> Frame | None:
        still, (seen_ns, place) = self._stills[origin], self._workers.get(origin, (0, None))
        since_ns = self._pulses[origin].time_ns - (still.seconds + 1) * 1e9
        return place if seen_ns > since_ns and blame.waits_for_worker(still) else None

    def _open_step(self, origin: Origin) -> Ranges | None:
        """A step is exported when it ends, which this one may never do."""
        still, pulse = self._stills[origin], self._pulses[origin]
        if (step := still.position.step) is None:
            return None
        attributes: Pairs = (
            (core.STEP_NUMBER, step),
            (core.PHASE, phase_column(still.position.phase or "other")),
            (stalls.PROCESS_STATE, still.state),
            (stalls.STACK, stack_text(still.frames)),
        )
        start_ns = pulse.time_ns - int(still.seconds * 1e9)
        if pulse.step_start_ns and not still.position.between_steps:
            start_ns = pulse.step_start_ns
        label, key, start, end = np.array([[0], [NO_STEP], [start_ns], [pulse.time_ns]])
        return Ranges(origin, [Label(stalls.OPEN_STEP, attributes)], label, key, start, end)
