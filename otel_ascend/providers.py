"""Sends step spans and step metrics through a user's own providers, inside the job."""

from __future__ import annotations

import math
import struct
import time
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context

from otel_ascend.catalog import Metric, core, training
from otel_ascend.probe import otel, wire
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.timeline import timeline

_SCOPE = "otel_ascend"
_PHASES = {code: str(name) for name, code in wire.PHASE_CODES.items()}
_VALUES = {code: name for name, code in wire.VALUE_CODES.items()}
_BOUNDS = [float(f"{m}e{e}") for e in range(-3, 3) for m in (1, 2, 5)]  # the SDK's suit ms


def _setting(name: str) -> Any:
    return link.settings().get(name)


class OwnProviders:
    """Reads the frames on their way to the agent, so it sees just what the agent does."""

    def __init__(self, tracers: Any, meters: Any) -> None:
        self._own_tracer = (tracers or trace.NoOpTracerProvider()).get_tracer(_SCOPE)
        self._meter = (meters or metrics.NoOpMeterProvider()).get_meter(_SCOPE)
        self._duration = self._meter.create_histogram(
            core.STEP_DURATION.name,
            core.STEP_DURATION.unit,
            core.STEP_DURATION.doc,
            explicit_bucket_boundaries_advisory=_BOUNDS,
        )
        self._instruments: dict[str, Any] = {}
        self._roots: dict[float, Any] = {}  # of the open step and the one before, by key
        self._in_phases = 0.0
        self._epoch_ns = time.time_ns() - time.monotonic_ns()
        self._agents_span = otel.step_span
        if tracers is not None:
            otel.step_span = lambda: self._root(timeline.key)
        link.own = [name for name, own in (("traces", tracers), ("metrics", meters)) if own]
        link.tap(self._read)
        link.on_leave.insert(0, self._leave)

    def close(self) -> None:
        otel.step_span = self._agents_span
        link.own = []
        link.tap(None)
        link.on_leave.remove(self._leave)

    def _tracer(self) -> Any:
        return trace.NoOpTracer() if _setting("trace") == "none" else self._own_tracer

    def _ns(self, moment: float) -> int:
        return self._epoch_ns + int(moment * 1e9)

    def _root(self, key: float) -> Any:
        if key == timeline.key and key not in self._roots and timeline.start:
            self._roots.pop(key - 2, None)
            self._roots[key] = self._tracer().start_span(
                str(core.STEP),
                Context(),
                attributes={core.RANK: link.rank, core.STEP_NUMBER: timeline.number},
                start_time=self._ns(timeline.start),
            )
        return self._roots.get(key)

    def _span(self, name: str, key: float, start: float, end: float, **attributes: Any) -> None:
        root = self._root(key)
        parent = Context() if root is None else trace.set_span_in_context(root, Context())
        span = self._tracer().start_span(
            name, parent, attributes=attributes, start_time=self._ns(start)
        )
        span.end(self._ns(end))

    def _record(self, metric: Metric, value: float, **attributes: Any) -> None:
        if metric.name not in self._instruments:
            create = getattr(self._meter, f"create_{metric.kind}")
            made = create(metric.name, metric.unit, metric.doc)
            self._instruments[metric.name] = made.set if metric.kind == "gauge" else made.add
        if math.isfinite(value) and _setting("metrics") is not False:
            self._instruments[metric.name](value, {core.RANK: link.rank, **attributes})

    @guarded
    def _read(self, kind: int, payload: bytes) -> None:
        if kind == wire.TIMES:
            self._read_times(payload)
        elif kind == wire.RANGE:
            key, start, end, _ = wire.RANGE_HEAD.unpack_from(payload)
            name, _, domain = payload[wire.RANGE_HEAD.size :].decode().rpartition("\0")
            self._span(name, key, start, end, **({core.DOMAIN: domain} if domain else {}))

    def _read_times(self, payload: bytes) -> None:
        values: dict[tuple[float, str], float] = {}
        for code, key, a, b in struct.iter_unpack("4d", payload):
            if code in _PHASES:
                self._span(_PHASES[code], key, a, b)
                self._count_phase(_PHASES[code].removeprefix("training."), b - a)
                self._in_phases += b - a if key == timeline.key else 0.0
            elif code in _VALUES:
                values[key, _VALUES[code]] = values.get((key, _VALUES[code]), 0.0) + a
            elif code == wire.STEP:
                self._end_step(key, a, b)
                for name, rate in training.STEP_RATES.items():
                    if (key, name) in values and b > a:
                        self._record(rate, values[key, name] / (b - a))
        for (_, name), value in values.items():
            self._record(training.STEP_VALUES[name], value)

    def _count_phase(self, phase: str, seconds: float) -> None:
        self._record(core.PHASE_TIME, seconds, **{core.PHASE: phase})

    def _end_step(self, key: float, start: float, end: float) -> None:
        root = self._root(key)
        root.set_attributes({core.RANK: link.rank, core.STEP_NUMBER: timeline.number})
        root.end(self._ns(end))
        if _setting("metrics") is not False:
            self._duration.record(end - start, {core.RANK: link.rank})
        self._record(core.CURRENT_STEP, timeline.number)
        self._count_phase("other", max(0.0, end - start - self._in_phases))
        self._in_phases = 0.0

    def _leave(self) -> None:
        if link.crashed and timeline.start:
            root = self._root(timeline.key)
            root.set_status(trace.StatusCode.ERROR)
            root.end()
