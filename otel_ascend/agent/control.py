"""Changes the settings of a running job: by its config files, at a limit, or for a capture."""

import json
import math
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from otel_ascend.agent import requests
from otel_ascend.agent import session as sessions
from otel_ascend.agent.config_files import ConfigFiles
from otel_ascend.agent.pipeline import Pipeline
from otel_ascend.agent.plan import STOPPED, Plan
from otel_ascend.agent.profiles import Profiles
from otel_ascend.agent.rank import Process
from otel_ascend.agent.tracer import Tracer
from otel_ascend.catalog import core
from otel_ascend.catalog.control import CHANGED, SETTINGS
from otel_ascend.errors import say
from otel_ascend.probe import wire
from otel_ascend.probe.plan import PLAN_SUFFIX
from otel_ascend.probe.ring import RingReader
from otel_ascend.records import Event, Notice, Origin
from otel_ascend.settings import Loaded, Settings, values_of
from otel_ascend.units import plural

_LOOK_S = 0.15
_LEAD_S = 0.25  # for a plan to reach every rank before its step, also on a busy machine
_IN_STEP = 50  # a rank that is further behind, and more than a second, goes its own way


class _Rank(NamedTuple):
    name: str
    origin: Origin
    ring: RingReader
    simulated: bool

    @property
    def key(self) -> int:
        return int(self.ring.reals[wire.KEY])

    @property
    def number(self) -> int:
        return self.key + int(self.ring.reals[wire.NUMBER_SHIFT])


@dataclass
class _Capture:
    request: Path
    steps: str  # as users read them
    keys: dict[Origin, range] = field(default_factory=dict)


class Control:
    def __init__(
        self, session: Path, settings: Settings, pipeline: Pipeline, profiles: Profiles
    ) -> None:
        self.settings = self._asked = settings  # in force; and before any time limit
        self._session, self._pipeline, self._profiles = session, pipeline, profiles
        self._files = ConfigFiles(settings) if isinstance(settings, Loaded) else None
        self._files_due = False
        self._looked = 0.0
        self._progress: deque[tuple[float, int]] = deque(maxlen=3)  # of the furthest rank
        self._limits: list[tuple[float, dict[str, Any]]] | None = None  # None before any rank
        self._capture: _Capture | None = None
        self._version = 0
        self._told: set[str] = set()

    def look(self, processes: dict[str, Process]) -> bool:
        """Whether `act` has work that should not wait for the next tick."""
        now = time.monotonic()
        if now - self._looked < _LOOK_S:
            return False
        self._looked = now
        if ranks := _ranks(processes):
            self._progress.append((now, max(rank.number for rank in ranks)))
        self._files_due = self._files is not None and self._files.look()
        expired = any(now >= end for end, _ in self._limits or ())
        asked = any(rank.key > 1 for rank in ranks) and bool(requests.waiting(self._session))
        return self._files_due or expired or asked

    def act(self, processes: dict[str, Process]) -> None:
        """Call it just after the rings were read."""
        ranks = _ranks(processes)
        if ranks and self._limits is None:
            self._start_limits()
        self._finish_capture(ranks)
        if not ranks or len(self._progress) > 1:  # else their pace is not yet known
            self._take_files(ranks)
            self._apply_limits(ranks)
            self._take_requests(ranks)
        self._told &= {rank.name for rank in ranks}
        self._tell(rank for rank in ranks if self._version and rank.name not in self._told)

    def close(self) -> None:
        self._finish_capture([])

    def _tracer(self, origin: Origin) -> Tracer:
        return self._pipeline.track(origin).tracer

    def _plans(self, ranks: list[_Rank]) -> tuple[int | None, list[tuple[Plan, int]]]:
        """The first step that all ranks are sure to hear of in time, and each plan's key for it."""
        plans = [(self._tracer(rank.origin).plan, rank.key, rank.number) for rank in ranks]
        if not plans:
            return None, []
        (then, before), furthest = self._progress[0], max(number for _, _, number in plans)
        rate = max(0, furthest - before) / (time.monotonic() - then)
        lead = 1 + math.floor(rate * _LEAD_S + 0.9)
        keys = []
        for plan, key, number in plans:
            behind = furthest - number
            keys.append((plan, key + lead + (behind if behind <= max(_IN_STEP, rate) else 0)))
        return furthest + lead, keys

    def _take_files(self, ranks: list[_Rank]) -> None:
        if not (self._files and self._files_due):
            return
        self._files_due = False
        settings, problems = self._files.take()
        for problem in problems:
            self._complain(problem)
        if settings is None:
            return
        old, new = values_of(self.settings), values_of(settings)
        changed = {name: value for name, value in new.items() if value != old[name]}
        if not (changed or settings.step_limit or settings.time_limit or settings.profiler):
            return
        number, plans = self._plans(ranks)
        for plan, key in plans:
            plan.switch(key, settings)
        self._asked, self._limits = settings, None
        if ranks:
            self._start_limits()
        self._adopt(settings, ranks)
        self._announce(number, changed, _listed(changed) or "the limits start anew")

    def _start_limits(self) -> None:
        asked = self._asked
        limits: list[tuple[float, dict[str, Any]]] = [
            (asked.time_limit, STOPPED),
            (asked.profiler_seconds * asked.profiler, {"profiler": False}),
        ]
        self._limits = [(time.monotonic() + after, values) for after, values in limits if after]

    def _apply_limits(self, ranks: list[_Rank]) -> None:
        for limit in [limit for limit in self._limits or () if time.monotonic() >= limit[0]]:
            self._limits = [other for other in self._limits or () if other is not limit]
            number, plans = self._plans(ranks)
            for plan, key in plans:
                plan.amend(key, limit[1])
            self._adopt(replace(self.settings, **limit[1]), ranks)
            self._announce(number, limit[1], f"{_listed(limit[1])}, as the time is up")

    def _adopt(self, settings: Settings, ranks: list[_Rank]) -> None:
        self.settings = settings
        self._pipeline.follow(settings)
        self._tracer(self._pipeline.node).plan.switch(1, settings)
        sessions.write_settings(self._session, settings)
        self._version += 1
        self._tell(ranks)

    def _tell(self, ranks: Iterable[_Rank]) -> None:
        for rank in ranks:
            self._told.add(rank.name)
            if not rank.simulated:
                stages = self._tracer(rank.origin).plan.for_probe(rank.key)
                sessions.publish(
                    self._session / (rank.name + PLAN_SUFFIX), json.dumps(stages).encode()
                )
                rank.ring.reals[wire.PLAN] += 1

    def _take_requests(self, ranks: list[_Rank]) -> None:
        for request in requests.waiting(self._session):
            if not any(rank.key > 1 for rank in ranks):  # other ranks may be yet to join
                return
            steps, values = requests.take(request)
            if self._capture:
                busy = f"the capture of {self._capture.steps} is not yet done"
                requests.answer(request, "refused", busy)
                continue
            number, plans = self._plans(ranks)
            assert number is not None
            span = f"steps {number} to {number + steps - 1}" if steps > 1 else f"step {number}"
            self._capture = _Capture(request, span)
            for rank, (plan, key) in zip(ranks, plans, strict=True):
                self._capture.keys[rank.origin] = range(key, key + steps)
                plan.capture(range(key, key + steps), values)
            self._version += 1
            self._tell(ranks)
            text = f"capturing {span} on {plural(len(ranks), 'rank')}"
            self._announce(number, values, text, whole=True)
            requests.answer(request, "accepted", text)

    def _finish_capture(self, ranks: list[_Rank]) -> None:
        if not (capture := self._capture):
            return
        alive = {rank.origin for rank in ranks}
        short = [o for o, keys in capture.keys.items() if self._tracer(o).next_key < keys.stop]
        if alive.intersection(short) or any(map(self._profiles.is_busy, capture.keys)):
            return
        self._capture = None
        outcomes = [
            outcome
            for origin, keys in capture.keys.items()
            for outcome in self._profiles.outcomes(origin, keys)
        ]
        problems = [outcome.problem for outcome in outcomes if outcome.problem]
        problems += ["the job ended before its last step"] * bool(short)
        operators, kernels = sum(o.operators for o in outcomes), sum(o.kernels for o in outcomes)
        text = f"captured {capture.steps}"
        if operators or kernels:
            text += f", with {plural(operators, 'host operator')}"
            text += f" and {plural(kernels, 'kernel')}" * bool(kernels)
        if problems:
            text += f", but {'; '.join(dict.fromkeys(problems))}"
        say(text)
        requests.answer(capture.request, "short" if problems else "done", text)

    def _announce(
        self, number: int | None, changed: dict[str, Any], text: str, whole: bool = False
    ) -> None:
        if not whole:
            text = f"from {'now on' if number is None else f'step {number}'}: {text}"
        say(text)
        attributes: dict[str, Any] = {CHANGED: tuple(changed), core.STEP_NUMBER: number}
        self._pipeline.feed(Event(self._pipeline.node, SETTINGS, time.time_ns(), text, attributes))

    def _complain(self, text: str) -> None:
        if text in self._pipeline.summary.notices:  # said before, but of an earlier edit
            say(text)
        self._pipeline.feed(Notice(text))
        # The file's values stay on the node: a wrong one may be anything.
        body = "a config file was refused, wholly or in part"
        self._pipeline.feed(Event(self._pipeline.node, SETTINGS, time.time_ns(), body, {}, "WARN"))


def _ranks(processes: dict[str, Process]) -> list[_Rank]:
    return [
        _Rank(name, process.rank.origin, ring, process.rank.simulated)
        for name, process in processes.items()
        if process.rank
        for path, ring in process.rings.items()
        if path.suffix == wire.RING_SUFFIX
    ]


def _listed(values: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, tuple):
            return ";".join(value) or "(any)"
        return f"{value:g}" if isinstance(value, float) else "(default)" if value is None else value

    return ", ".join(f"{name}={shown(value)}" for name, value in values.items())
