"""Readings wait as plain rows, and become `Samples` only when drained."""

from collections.abc import Iterator
from typing import TypeAlias

from otel_ascend.catalog import Metric
from otel_ascend.catalog.host import CPU_MODE
from otel_ascend.records import Origin, Pairs, Samples

Series: TypeAlias = tuple[Metric, Pairs]
Row: TypeAlias = tuple[float | None, ...]  # a value for each series; None where it is unknown


def by_mode(metric: Metric, modes: tuple[str, ...] = ("user", "system")) -> tuple[Series, ...]:
    return tuple((metric, ((CPU_MODE, mode),)) for mode in modes)


class Readings:
    """Of series that are read together."""

    def __init__(self, *series: Series, attributes: Pairs = ()) -> None:
        self._series = [(metric, attributes + own) for metric, own in series]
        self._rows: dict[int, Row] = {}

    def add(self, time_ns: int, row: Row) -> None:
        self._rows[time_ns] = row

    def drain(self, origin: Origin) -> Iterator[Samples]:
        rows, self._rows = self._rows, {}
        times = list(rows)
        columns = zip(*rows.values(), strict=True)
        for (metric, attributes), values in zip(self._series, columns, strict=False):
            if None not in values:
                yield Samples(origin, metric, attributes, times, values)
            elif known := [pair for pair in zip(times, values, strict=True) if pair[1] is not None]:
                yield Samples(origin, metric, attributes, *zip(*known, strict=True))
