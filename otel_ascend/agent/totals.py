"""Sums one origin's steps and kernels, for the summary and for its metrics."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog import core
from otel_ascend.catalog.training import MFU, STEP_RATES, STEP_VALUES
from otel_ascend.otlp.metrics import Meter
from otel_ascend.otlp.spans import type_of
from otel_ascend.otlp.summary import DURATION_BUCKETS_PER_E, OperatorTotal, OriginTotals
from otel_ascend.records import DEVICE_STATES, Kernels, Steps, phase_column
from otel_ascend.settings import Settings

STEP_PHASE_NAMES = tuple(map(phase_column, core.STEP_PHASES))
MAX_TYPE_SERIES = 100  # real models have 30 to 80 operator types
_MAX_TYPES = 2000
OTHER = "other"


def _add(totals: dict[str, int], name: str, amount: float) -> None:
    totals[name] = totals.get(name, 0) + round(amount)


class Totals:
    def __init__(self, summary: OriginTotals, settings: Settings) -> None:
        self.summary = summary
        self.settings = settings
        self.peak_flops: float | None = None  # by the device's model
        self._published = (0, 0, dict[str, float]())  # steps, their time and values
        self._collective_bytes = 0
        self._moved = False

    def extend(self, start_ns: int, end_ns: int) -> None:
        summary = self.summary
        if self._moved:  # what comes late may still be on the clock as it was
            summary.last_ns = end_ns
        else:
            summary.first_ns = min(summary.first_ns or start_ns, start_ns)
            summary.last_ns = max(summary.last_ns, end_ns)

    def move(self, offset_ns: int) -> None:
        """The wall clock was set. The rank's life is no longer or shorter for it."""
        if self.summary.first_ns:
            self.summary.first_ns += offset_ns
            self.summary.last_ns += offset_ns
            self._moved = True

    def add_kernels(self, kernels: Kernels) -> None:
        counts = np.bincount(kernels.label)
        times = np.bincount(kernels.label, kernels.end_ns - kernels.start_ns)
        used = np.flatnonzero(counts)
        used = used[np.argsort(-times[used], kind="stable")]  # the costliest get series first
        operators = self.summary.operators
        for index, count, time_ns in zip(
            used.tolist(), counts[used].tolist(), times[used].tolist(), strict=True
        ):
            label = kernels.labels[index]
            if (total := operators.get(name := type_of(label))) is None:
                if len(operators) >= _MAX_TYPES:
                    name = f"{OTHER} collectives" if label.communication else OTHER
                total = operators.setdefault(name, OperatorTotal(label.communication))
            total.count += count
            total.time_ns += int(time_ns)
        if core.BYTES in kernels.columns:
            self._collective_bytes += int(np.nansum(np.maximum(kernels.columns[core.BYTES], 0)))

    def add_outside(self, phase: str, duration_ns: int) -> None:
        _add(self.summary.outside_ns, phase_column(phase), duration_ns)

    def add_device(self, device_ns: NDArray[Any]) -> None:
        if not np.isnan(device_ns).all():
            for state, amount in zip(DEVICE_STATES, np.nansum(device_ns, 1), strict=True):
                _add(self.summary.device_ns, state, amount)

    def add_steps(self, steps: Steps, phase_ns: NDArray[Any]) -> None:
        summary, durations = self.summary, steps.end_ns - steps.start_ns
        self.extend(int(steps.start_ns[0]), int(steps.end_ns[-1]))
        summary.steps += len(steps)
        summary.step_ns += int(durations.sum())
        if summary.first_step is None:
            summary.first_step = int(steps.number[0])
        summary.last_step = int(steps.number[-1])
        shortest, longest = int(durations.min()), int(durations.max())
        summary.shortest_ns = min(shortest, summary.shortest_ns or shortest)
        summary.longest_ns = max(longest, summary.longest_ns or longest)
        buckets = np.rint(np.log(np.maximum(durations, 1)) * DURATION_BUCKETS_PER_E).astype(int)
        for bucket, count in zip(*(a.tolist() for a in np.unique(buckets, return_counts=True))):  # noqa: B905
            summary.durations[bucket] = summary.durations.get(bucket, 0) + count
        for name, amount in zip(STEP_PHASE_NAMES, phase_ns.sum(1).tolist(), strict=True):
            if amount:
                _add(summary.phase_ns, name, amount)
        if summary.phase_ns:
            _add(summary.phase_ns, OTHER, np.maximum(durations - phase_ns.sum(0), 0).sum())
        for name, column in steps.values.items():
            if name in STEP_VALUES and len(known := column[np.isfinite(column)]):
                if STEP_VALUES[name].kind == "counter":
                    summary.values[name] = summary.values.get(name, 0) + float(known.sum())
                else:
                    summary.values[name] = float(known[-1])

    def publish(self, meter: Meter, step_metrics: bool) -> None:
        summary = self.summary
        if summary.last_step is not None:
            meter.set(core.CURRENT_STEP, summary.last_step)
            wall_ns = max(1, summary.last_ns - summary.first_ns)
            meter.set(core.GOODPUT, min(1.0, summary.training_ns() / wall_ns))
        if step_metrics:
            for phase in summary.phase_ns | summary.outside_ns:
                time_ns = summary.phase_ns.get(phase, 0) + summary.outside_ns.get(phase, 0)
                meter.set(core.PHASE_TIME, time_ns / 1e9, ((core.PHASE, phase),))
            for name, value in summary.values.items():
                meter.set(STEP_VALUES[name], value)
        for state, time_ns in summary.device_ns.items():
            meter.set(core.DEVICE_TIME, time_ns / 1e9, ((core.DEVICE_STATE, state),))
        self._publish_rates(meter)
        self._publish_kernels(meter)

    def _publish_rates(self, meter: Meter) -> None:
        """Over the steps since the last export."""
        summary, (steps, step_ns, values) = self.summary, self._published
        if (seconds := (summary.step_ns - step_ns) / 1e9) <= 0:
            return
        self._published = (summary.steps, summary.step_ns, dict(summary.values))
        for name, metric in STEP_RATES.items():
            if name in summary.values:
                meter.set(metric, (summary.values[name] - values.get(name, 0)) / seconds)
        flops, peak = self.settings.flops_per_step, self.settings.peak_flops or self.peak_flops
        if flops and peak:
            meter.set(MFU, flops * (summary.steps - steps) / seconds / peak)

    def _publish_kernels(self, meter: Meter) -> None:
        series: dict[str, OperatorTotal] = {}
        for place, (name, total) in enumerate(self.summary.operators.items()):
            shared = series.setdefault(
                name if place < MAX_TYPE_SERIES else OTHER, OperatorTotal(False)
            )
            shared.count += total.count
            shared.time_ns += total.time_ns
        for name, total in series.items():
            meter.set(core.KERNEL_TIME, total.time_ns / 1e9, ((core.OP_TYPE, name),))
            meter.set(core.KERNEL_COUNT, total.count, ((core.OP_TYPE, name),))
        if collectives := [t.time_ns for t in self.summary.operators.values() if t.communication]:
            meter.set(core.COLLECTIVE_TIME, sum(collectives) / 1e9)
        if self._collective_bytes:
            meter.set(core.COLLECTIVE_IO, self._collective_bytes)
