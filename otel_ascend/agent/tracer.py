"""Writes one origin's traces as its plan says, with what a profiler saw of their steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_ascend import ids
from otel_ascend.agent.held import by_row, select
from otel_ascend.agent.plan import Plan
from otel_ascend.agent.sampling import REASONS, UNTRACED, Sampler
from otel_ascend.agent.traces import encode_traces
from otel_ascend.catalog import SpanName, core, device
from otel_ascend.catalog.index import declared
from otel_ascend.otlp.envelope import Envelope
from otel_ascend.records import B, Ints, Kernels, Label, Origin, Ranges, Steps, concatenate
from otel_ascend.settings import MAX_PROFILER_STEPS, Settings

FIRST_STEPLESS_KEY = 1 << 62
_KEPT_PROFILES = 16


class _Traces(NamedTuple):
    """As `encode_traces` takes them."""

    roots: Ranges
    ranges: Ranges
    kernels: Kernels
    failure: str | None
    settings: Settings


@dataclass
class _Profile:
    last: int
    waiting: list[_Traces] = field(default_factory=list)
    result: tuple[Ranges, Kernels, int] | None = None  # by key; and the training thread
    over: bool = False


class Tracer:
    def __init__(self, origin: Origin, envelope: Envelope, settings: Settings) -> None:
        self.plan = Plan(settings)
        self._envelope = envelope
        self._ours = "traces" not in origin.own
        self._seed = ids.seed_of(origin.instance)
        self._sampler = Sampler(settings.trace, settings.trace_every)
        self.next_key = 1
        self._profiles: dict[int, _Profile] = {}  # by their first key

    @property
    def enabled(self) -> bool:
        """For what belongs to no step."""
        return self._follow(self._current()).enabled

    def keep(self, key: int) -> bool:
        """Makes an open step a trace, unless tracing is off for it."""
        if enabled := self._follow(self.plan.at(key)).enabled:
            self._sampler.keep(key)
        return enabled

    def takes_stepless(self) -> bool:
        return self._follow(self._current()).takes_stepless()

    def choose(self, steps: Steps) -> Ints:
        """For each step, its index in REASONS or UNTRACED."""
        self.next_key = int(steps.key[-1]) + 1
        parts = []
        for rows, key in self._parts(steps.key):
            sampler = self._follow(self.plan.at(key))
            parts.append(reasons := sampler.choose(steps.take(rows)))
            if sampler.enabled and self._profile_of(key):
                reasons[reasons != REASONS.index("failed")] = REASONS.index("scheduled")
        return np.concatenate(parts) if parts else np.full(0, UNTRACED)

    def write(
        self, roots: Ranges, ranges: Ranges, kernels: Kernels, failure: str | None = None
    ) -> None:
        for rows, key in self._parts(roots.step):
            settings = self.plan.at(key) if key < FIRST_STEPLESS_KEY else self._current()
            whole = rows == slice(0, len(roots))
            children = (ranges, kernels) if whole else (_of(ranges, rows), _of(kernels, rows))
            traces = _Traces(roots.take(rows), *_filtered(*children, settings), failure, settings)
            profile = self._profile_of(key)
            if profile and not profile.over:
                profile.waiting.append(traces)
            else:
                self._write(traces, profile)

    def profile_began(self, first: int) -> None:
        """From this step on, traces wait for `profile_read`."""
        self._profiles[first] = _Profile(first + MAX_PROFILER_STEPS - 1)
        for key in [key for key, old in self._profiles.items() if old.over][:-_KEPT_PROFILES]:
            del self._profiles[key]

    def profile_ended(self, first: int, last: int) -> None:
        self._profiles.setdefault(first, _Profile(last)).last = last

    def profile_read(self, first: int, result: tuple[Ranges, Kernels, int] | None) -> None:
        if profile := self._profiles.get(first):
            waiting, profile.waiting = profile.waiting, []
            profile.result, profile.over = result, True
            for traces in waiting:
                self._write(traces, profile)
            if self.next_key > profile.last:
                profile.result = None

    def undisturbed(self, keys: Ints) -> NDArray[np.bool_]:
        """A profiler slows its steps, and the next, in which it stops."""
        calm = np.ones(len(keys), bool)
        for first, profile in self._profiles.items():
            calm &= (keys < first) | (keys > profile.last + 1)
        return calm

    def _current(self) -> Settings:
        return self.plan.at(max(self.next_key, self.plan.changed_at))

    def _follow(self, settings: Settings) -> Sampler:
        self._sampler.follow(settings.trace if self._ours else "none", settings.trace_every)
        return self._sampler

    def _profile_of(self, key: int) -> _Profile | None:
        begun = [first for first in self._profiles if first <= key]
        profile = self._profiles[max(begun)] if begun else None
        return profile if profile and key <= profile.last else None

    def _parts(self, keys: Ints) -> Iterator[tuple[slice, int]]:
        """Runs of rows that are treated alike, each with its first key."""
        cuts = self.plan.cuts()
        cuts += [key for first, p in self._profiles.items() for key in (first, p.last + 1)]
        for start, stop in pairwise(sorted({0, len(keys), *keys.searchsorted(cuts).tolist()})):
            yield slice(start, stop), int(keys[start])

    def _write(self, traces: _Traces, profile: _Profile | None) -> None:
        roots, ranges, kernels, failure, settings = traces
        if profile and profile.result and settings.trace_level != "steps":
            operators, profiled, thread = profile.result
            operators = _where(operators, lambda label: _has(label.name, settings.api_filter))
            profiled = _filtered(ranges, profiled, settings)[1]
            # On the training thread, phases become the parents of its operators.
            threads = ranges.columns.get(core.THREAD_ID, np.full(len(ranges), -1))
            columns = {**ranges.columns, core.THREAD_ID: np.where(threads < 0, thread, threads)}
            ranges = replace(ranges, columns=columns)
            ranges = concatenate([ranges, by_row(operators, roots.step)[0]])
            kernels = concatenate([kernels, by_row(profiled, roots.step)[0]])
        self._envelope.write("traces", encode_traces(self._seed, roots, ranges, kernels, failure))


def _of(batch: B, rows: slice) -> B:
    batch = select(batch, (batch.step >= rows.start) & (batch.step < rows.stop))
    return replace(batch, step=batch.step - rows.start)


def _where(batch: B, wanted: Callable[[Any], bool]) -> B:
    return select(batch, np.array(list(map(wanted, batch.labels)), bool)[batch.label])


def _has(text: str, parts: tuple[str, ...]) -> bool:
    return not parts or any(part in text for part in parts)


def _filtered(ranges: Ranges, kernels: Kernels, settings: Settings) -> tuple[Ranges, Kernels]:
    if settings.trace_level == "steps":
        return ranges.take(slice(0)), kernels.take(slice(0))
    if names := settings.kernel_filter:
        kernels = _where(kernels, lambda op: _has(op.name, names) or _has(op.type, names))
    if settings.trace_level != "spans" or settings.domains or settings.api_filter:
        ours = frozenset(declared(SpanName))
        ranges = _where(ranges, lambda label: _is_wanted(label, ours, settings))
    return ranges, kernels


def _is_wanted(label: Label, ours: frozenset[str], settings: Settings) -> bool:
    attributes = dict(label.attributes)
    if label.name == device.LAUNCH:
        names = (attributes.get(name, "") for name in (core.OP_NAME, core.OP_TYPE))
        return any(_has(str(name), settings.api_filter) for name in names)
    if label.name in ours:
        return True
    in_domain = not settings.domains or attributes.get(core.DOMAIN, "default") in settings.domains
    return settings.trace_level == "spans" and in_domain
