"""One resource's metrics, cumulative, written as points with their records' own times."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
from opentelemetry.proto.metrics.v1 import metrics_pb2 as pb

from otel_ascend.catalog import Metric
from otel_ascend.catalog.core import FINDINGS, RUNNING, STEP_DURATION
from otel_ascend.otlp.envelope import key_values
from otel_ascend.records import Floats, Pairs

# From 1 ms to 700 s, in steps small enough for a slowdown by half to change the bucket.
_BOUNDS = [round(step * 10.0**power, 4) for power in range(-3, 3) for step in (1, 1.5, 2, 3, 5, 7)]
_CUMULATIVE = pb.AGGREGATION_TEMPORALITY_CUMULATIVE
_NO_RECORDED_VALUE = pb.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK
_MILLISECOND = 1_000_000  # Prometheus refuses a whole request for two values in one of these
_POINTS_PER_PIECE = 2000
_FORGET_NS = 600 * 10**9
_OUTLIVE_THE_RANK = (RUNNING, FINDINGS)  # alerts read these after its end

Point = tuple[int, float]


class Meter:
    def __init__(self) -> None:
        self._values: dict[Metric, dict[Pairs, float]] = {}
        self._readings: dict[Metric, dict[Pairs, list[Point]]] = {}
        self._written: dict[tuple[Metric, Pairs], Point] = {}
        self._buckets = np.zeros(len(_BOUNDS) + 1, np.int64)
        self._sum, self._min, self._max = 0.0, np.inf, 0.0
        self._exemplar: pb.Exemplar | None = None
        self._last_ns = 0
        self.ended = False

    def set(self, metric: Metric, value: float, attributes: Pairs = ()) -> None:
        """Gives a series the value that every export repeats: a level or a running total."""
        self._values.setdefault(metric, {})[attributes] = value

    def add(self, metric: Metric, amount: float, attributes: Pairs = ()) -> None:
        series = self._values.setdefault(metric, {})
        series[attributes] = series.get(attributes, 0) + amount

    def read(self, metric: Metric, attributes: Pairs, points: Sequence[Point], keep: bool) -> None:
        """Takes readings that are exported once: all if `keep`, else the latest at each export."""
        waiting = self._readings.setdefault(metric, {}).setdefault(attributes, [])
        if keep:
            waiting += points
        else:
            waiting[:] = points[-1:]

    def time_steps(self, seconds: Floats) -> None:
        self._buckets += np.bincount(np.searchsorted(_BOUNDS, seconds), minlength=len(_BOUNDS) + 1)
        self._sum += float(seconds.sum())
        self._min, self._max = min(self._min, seconds.min()), max(self._max, seconds.max())

    def offer_exemplar(self, seconds: float, time_ns: int, root: tuple[int, int, int]) -> None:
        """Of the traced steps since the last export, the slowest is the one to click on."""
        if self._exemplar is None or seconds > self._exemplar.as_double:
            self._exemplar = pb.Exemplar(
                time_unix_nano=time_ns,
                as_double=seconds,
                trace_id=struct.pack(">QQ", *root[:2]),
                span_id=struct.pack(">Q", root[2]),
            )

    def export(self, start_ns: int, now_ns: int) -> Iterator[tuple[bytes, int]]:
        """Pieces of a serialised ScopeMetrics, each with its number of points."""
        now_ns = self._last_ns = max(now_ns, self._last_ns + _MILLISECOND)
        if self._buckets.any():
            yield self._histogram(start_ns, now_ns), 1
        for metric, values in self._values.items():
            if self.ended and _ends_with_the_rank(metric):
                continue
            points = [(attributes, now_ns, value) for attributes, value in values.items()]
            yield _numbers(metric, start_ns, points), len(points)
        readings, self._readings = self._readings, {}
        recent_ns = now_ns - _FORGET_NS  # series come and go, such as those of a process
        self._written = {key: last for key, last in self._written.items() if last[0] > recent_ns}
        for metric, series in readings.items():
            points = [p for key, new in series.items() for p in self._spaced(metric, key, new)]
            for first in range(0, len(points), _POINTS_PER_PIECE):
                piece = points[first : first + _POINTS_PER_PIECE]
                yield _numbers(metric, start_ns, piece), len(piece)

    def end(self) -> Iterator[tuple[bytes, int]]:
        """Marks the gauges as gone, or Prometheus would show them for five more minutes."""
        if self.ended:
            return
        self.ended = True
        last = {
            (metric, attributes): (self._last_ns, value)
            for metric, values in self._values.items()
            for attributes, value in values.items()
        }
        series: dict[Metric, list[tuple[Pairs, int, float]]] = {}
        for (metric, attributes), (time_ns, value) in (self._written | last).items():
            if _ends_with_the_rank(metric):
                end_ns = max(time_ns, self._last_ns) + _MILLISECOND
                series.setdefault(metric, []).append((attributes, end_ns, value))
        for metric, points in series.items():
            yield _numbers(metric, 0, points, _NO_RECORDED_VALUE), len(points)

    def _spaced(
        self, metric: Metric, attributes: Pairs, points: list[Point]
    ) -> Iterator[tuple[Pairs, int, float]]:
        """The last reading of each millisecond."""
        key = (metric, attributes)
        for time_ns, value in {point[0] // _MILLISECOND: point for point in points}.values():
            written, _ = self._written.get(key, (-_MILLISECOND, 0))
            if time_ns // _MILLISECOND <= written // _MILLISECOND:
                time_ns = written + _MILLISECOND
            self._written[key] = time_ns, value
            yield attributes, time_ns, value

    def _histogram(self, start_ns: int, now_ns: int) -> bytes:
        point = pb.HistogramDataPoint(
            start_time_unix_nano=start_ns,
            time_unix_nano=now_ns,
            count=int(self._buckets.sum()),
            sum=self._sum,
            min=self._min,
            max=self._max,
            explicit_bounds=_BOUNDS,
            bucket_counts=self._buckets.tolist(),
            exemplars=[self._exemplar] if self._exemplar else [],
        )
        self._exemplar = None
        scope, message = _declare(STEP_DURATION)
        message.histogram.aggregation_temporality = _CUMULATIVE
        message.histogram.data_points.append(point)
        return scope.SerializeToString()


def _ends_with_the_rank(metric: Metric) -> bool:
    return metric.kind == "gauge" and metric not in _OUTLIVE_THE_RANK


def _declare(metric: Metric) -> tuple[pb.ScopeMetrics, pb.Metric]:
    scope = pb.ScopeMetrics()
    return scope, scope.metrics.add(name=metric.name, unit=metric.unit, description=metric.doc)


def _numbers(
    metric: Metric, start_ns: int, points: list[tuple[Pairs, int, float]], flags: int = 0
) -> bytes:
    scope, message = _declare(metric)
    if metric.kind == "gauge":
        add, start_ns = message.gauge.data_points.add, 0
    else:
        message.sum.aggregation_temporality = _CUMULATIVE
        message.sum.is_monotonic = metric.kind == "counter"
        add = message.sum.data_points.add
    for attributes, time_ns, value in points:
        add(
            attributes=key_values(attributes, identity=True),
            start_time_unix_nano=min(start_ns, time_ns),
            time_unix_nano=time_ns,
            as_double=value,
            flags=flags,
        )
    return scope.SerializeToString()
