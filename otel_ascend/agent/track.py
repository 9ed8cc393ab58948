"""Everything that follows from one origin's records."""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_ascend import ids
from otel_ascend.agent.device_time import DeviceTime, Intervals, intervals_of
from otel_ascend.agent.held import Held, by_row, select
from otel_ascend.agent.kernel_times import kernel_times
from otel_ascend.agent.overflows import Overflows
from otel_ascend.agent.sampling import REASONS, UNTRACED
from otel_ascend.agent.totals import STEP_PHASE_NAMES, Totals
from otel_ascend.agent.tracer import FIRST_STEPLESS_KEY, Tracer
from otel_ascend.catalog import SpanName, core, graph, numerics
from otel_ascend.catalog.index import declared
from otel_ascend.catalog.training import STEP_VALUES
from otel_ascend.diagnose.rule import KernelTimes
from otel_ascend.otlp.envelope import Envelope
from otel_ascend.otlp.events import encode_event
from otel_ascend.otlp.metrics import Meter
from otel_ascend.otlp.summary import OriginTotals
from otel_ascend.records import (
    DEVICE_STATES,
    NO_STEP,
    STEP_ROW,
    B,
    Event,
    Ints,
    Kernels,
    Label,
    Origin,
    Ranges,
    Steps,
)
from otel_ascend.settings import Settings

_STEP_LABELS = [Label(core.STEP, ((core.TRACE_REASON, reason),)) for reason in REASONS]
_DEVICE_ATTRIBUTES = (core.STEP_COMPUTING, core.STEP_COMMUNICATION, core.STEP_IDLE)


@functools.cache
def _own_span_names() -> frozenset[str]:
    """Spans that are rare enough to be traces of their own outside a step."""
    return frozenset(declared(SpanName)) - {core.DATA, core.FORWARD, core.BACKWARD, core.OPTIMIZER}


class Closed(NamedTuple):
    """Of the steps that completed."""

    rows: NDArray[Any]  # for the step table
    kernels: KernelTimes | None
    late_checkpoints_s: list[float]


class Track:
    def __init__(
        self, origin: Origin, summary: OriginTotals, envelope: Envelope, settings: Settings
    ) -> None:
        self.origin = origin
        self.totals = Totals(summary, settings)
        self.meter = Meter()
        self.envelope = envelope
        self.tracer = Tracer(origin, envelope, settings)
        self._overflows = Overflows()
        self._seed = ids.seed_of(origin.instance)
        self._ranges, self._kernels = Held(Ranges, origin), Held(Kernels, origin)
        self._closed_key = NO_STEP
        self._device_time, self._stepless_device_time = DeviceTime(), DeviceTime()
        self._stepless_device_ns = np.zeros((len(DEVICE_STATES), 1))
        self._stepless_key = FIRST_STEPLESS_KEY

    def add_ranges(self, ranges: Ranges) -> None:
        self._write_stepless(self._hold(self._ranges, ranges), self._kernels.empty)

    def add_kernels(self, kernels: Kernels) -> None:
        self.totals.add_kernels(kernels.by_type())
        self._write_stepless(self._ranges.empty, self._hold(self._kernels, kernels))

    def _hold(self, held: Held[B], batch: B) -> B:
        """Keeps the rows of open steps, and gives back those that no step will claim."""
        waits = batch.step > self._closed_key
        if waits.all():
            held.add(batch)
            return held.empty
        held.add(select(batch, waits))
        return select(batch, ~waits)

    def add_event(self, event: Event) -> None:
        self._overflows.note(event)
        if event.name == graph.ANALYSIS:
            self.meter.add(graph.FAILURES, 1, ((graph.STAGE, event.attributes[graph.STAGE]),))
        root = None
        if event.step > self._closed_key and self.tracer.keep(event.step):
            root = ids.trace_ids(self._seed, event.step)
        self.envelope.write("logs", [(encode_event(event, root), 1)])

    def close_steps(self, steps: Steps) -> Closed:
        steps = self._note_overflows(steps)
        self._closed_key = int(steps.key[-1])
        ranges, stray_ranges = by_row(self._ranges.release(self._closed_key), steps.key)
        kernels, stray_kernels = by_row(self._kernels.release(self._closed_key), steps.key)
        self._write_stepless(stray_ranges, stray_kernels)
        device_ns = self._split_device_time(steps, kernels)
        self.totals.add_device(device_ns)
        self._write_traces(steps, ranges, kernels, device_ns)
        if steps.failure:
            return Closed(np.zeros(0, STEP_ROW), None, [])
        # A checkpoint saved after an evaluation is its step's child, but not part of its time.
        saves = []
        if (after := ranges.start_ns >= steps.end_ns[ranges.step]).any():
            self._count_phases_outside_steps(late := ranges.take(after))
            saved = np.array([label.name == core.CHECKPOINT for label in late.labels])[late.label]
            saves = (np.bincount(late.step, saved * (late.end_ns - late.start_ns)) / 1e9).tolist()
            ranges = ranges.take(~after)
        phase_ns = _phase_times(ranges, len(steps))
        self.totals.add_steps(steps, phase_ns)
        if "metrics" not in self.origin.own:
            self.meter.time_steps((steps.end_ns - steps.start_ns) / 1e9)
        times = kernel_times(kernels, len(steps)) if len(kernels) else None
        return Closed(_table_rows(steps, phase_ns, device_ns), times, list(filter(None, saves)))

    def end(self) -> None:
        self._write_stepless(self._ranges.release(math.inf), self._kernels.release(math.inf))
        if not self.totals.summary.device_ns and self._stepless_device_ns.any():
            self.totals.add_device(self._stepless_device_ns)

    def _note_overflows(self, steps: Steps) -> Steps:
        seen = self._overflows.watch(steps)
        for event in seen.events:
            self.add_event(event)
        for key in seen.keep:
            self.tracer.keep(key)
        if seen.overflows:
            self.meter.add(numerics.OVERFLOWS, seen.overflows)
        return seen.steps

    def _split_device_time(self, steps: Steps, kernels: Kernels) -> NDArray[Any]:
        if f"{DEVICE_STATES[0]}_ns" in steps.values:
            return np.array([steps.values[f"{state}_ns"] for state in DEVICE_STATES])
        if not len(kernels):
            return np.full((len(DEVICE_STATES), len(steps)), np.nan)
        later = [
            intervals_of(batch, np.full(len(batch), len(steps)))
            for batch in self._kernels.upcoming(int(kernels.end_ns.max()))
        ]
        work = intervals_of(kernels, kernels.step)
        if later:
            work = Intervals._make(map(np.concatenate, zip(work, *later, strict=True)))
        measured = self._device_time.split(work, len(steps))
        return np.where(measured.any(0), measured, np.nan)

    def _write_traces(
        self, steps: Steps, ranges: Ranges, kernels: Kernels, device_ns: NDArray[Any]
    ) -> None:
        reasons = self.tracer.choose(steps)
        traced = reasons != UNTRACED
        if not traced.any():
            return
        columns = dict(zip(_DEVICE_ATTRIBUTES, device_ns / 1e9, strict=True))
        roots = Ranges(
            self.origin,
            _STEP_LABELS,
            reasons,
            steps.key,
            steps.start_ns,
            steps.end_ns,
            {core.STEP_NUMBER: steps.number, **columns},
        )
        if not traced.all():
            roots = roots.take(traced)
            ranges, kernels = _of_rows(ranges, traced), _of_rows(kernels, traced)
        self.tracer.write(roots, ranges, kernels, steps.failure)
        if not steps.failure:
            durations = roots.end_ns - roots.start_ns
            slowest = durations.argmax()
            root = ids.trace_ids(self._seed, int(roots.step[slowest]))
            self.meter.offer_exemplar(durations[slowest] / 1e9, int(roots.end_ns[slowest]), root)

    def _write_stepless(self, ranges: Ranges, kernels: Kernels) -> None:
        if len(ranges):
            names = _own_span_names()
            alone = np.array([label.name in names for label in ranges.labels])[ranges.label]
            self._count_phases_outside_steps(ranges)
            if alone.any() and self.tracer.enabled:
                self._write_roots(ranges.take(alone), self._ranges.empty, self._kernels.empty)
            ranges = ranges.take(~alone)
        if len(kernels):
            work = intervals_of(kernels, np.zeros(len(kernels), np.int64))
            self._stepless_device_ns += self._stepless_device_time.split(work, 1)
        batches: list[Any] = [batch for batch in (ranges, kernels) if len(batch)]
        if not batches:
            return
        start = np.array([min(batch.start_ns.min() for batch in batches)])
        end = np.array([max(batch.end_ns.max() for batch in batches)])
        self.totals.extend(int(start[0]), int(end[0]))
        if self.tracer.takes_stepless():
            first = np.zeros(1, np.int64)
            self._write_roots(
                Ranges(self.origin, [Label(core.ACTIVITY)], first, first, start, end),
                replace(ranges, step=np.zeros(len(ranges), np.int64)),
                replace(kernels, step=np.zeros(len(kernels), np.int64)),
            )

    def _count_phases_outside_steps(self, ranges: Ranges) -> None:
        for index, label in enumerate(ranges.labels):
            if label.name in core.PHASES and len(rows := ranges.take(ranges.label == index)):
                self.totals.add_outside(label.name, int((rows.end_ns - rows.start_ns).sum()))
                self.totals.extend(int(rows.start_ns.min()), int(rows.end_ns.max()))

    def _write_roots(self, roots: Ranges, ranges: Ranges, kernels: Kernels) -> None:
        keys = np.arange(len(roots)) + self._stepless_key
        self._stepless_key += len(roots)
        self.tracer.write(replace(roots, step=keys), ranges, kernels)


def _of_rows(batch: B, chosen: NDArray[np.bool_]) -> B:
    """The rows of the chosen steps, with `step` counting those alone."""
    batch = select(batch, chosen[batch.step])
    return replace(batch, step=(np.cumsum(chosen) - 1)[batch.step])


def _phase_times(ranges: Ranges, steps: int) -> NDArray[Any]:
    """Nanoseconds by phase and step."""
    phases = core.STEP_PHASES
    places = [phases.index(x.name) if x.name in phases else len(phases) for x in ranges.labels]
    cells: Ints = np.array(places, np.int64)[ranges.label] * steps + ranges.step
    sums = np.bincount(cells, ranges.end_ns - ranges.start_ns, (len(phases) + 1) * steps)
    return sums.reshape(-1, steps)[:-1]


def _table_rows(steps: Steps, phase_ns: NDArray[Any], device_ns: NDArray[Any]) -> NDArray[Any]:
    rows = np.zeros(len(steps), STEP_ROW)
    rows["number"], rows["start_ns"] = steps.number, steps.start_ns
    rows["duration_ns"] = steps.end_ns - steps.start_ns
    times = (*phase_ns, *device_ns)
    for name, column in zip((*STEP_PHASE_NAMES, *DEVICE_STATES), times, strict=True):
        rows[name] = column / 1e9
    with np.errstate(over="ignore"):
        for name in STEP_VALUES:
            rows[name] = steps.values.get(name, np.nan)
    return rows
