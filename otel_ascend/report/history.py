"""A run over time, in a fixed number of bins however many steps and ranks it had."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog import Attribute, Metric, core
from otel_ascend.diagnose.overflow import overflowed
from otel_ascend.otlp.tables import Table, read_rows, table_bytes
from otel_ascend.records import Floats, phase_column
from otel_ascend.report.recordings import Node

BINS = 200
PHASES = tuple(map(phase_column, core.STEP_PHASES))
_MOST_BYTES = 600 << 20  # of one table; beyond it the start of each segment stands for the rest


class StepHistory(NamedTuple):
    """Means by bin, with NaN where there is none."""

    first_steps: NDArray[Any]
    phases_s: dict[str, Floats]
    loss: Floats
    overflows: Floats  # counts
    ranks: list[int]
    own_s: Floats  # by rank and bin: a step less its wait for other ranks
    share_read: float


def _share(nodes: Sequence[Node], table: Table) -> float:
    return min(1, _MOST_BYTES / max(sum(table_bytes(node.folder, table) for node in nodes), 1))


def _mean(sums: Floats, counts: Floats) -> Floats:
    return np.asarray(sums / np.where(counts, counts, np.nan))


def step_history(nodes: Sequence[Node]) -> StepHistory | None:
    stepped = [o for node in nodes for o in node.summary.origins if o.steps and o.rank is not None]
    if not stepped:
        return None
    ends = [step or 0 for origin in stepped for step in (origin.first_step, origin.last_step)]
    first, width = min(ends), (max(ends) - min(ends)) // BINS + 1
    bins, share = (max(ends) - first) // width + 1, _share(nodes, "steps")
    ranks = sorted({origin.rank or 0 for origin in stepped})
    sums: dict[str, Floats] = defaultdict(lambda: np.zeros(bins))
    own, seen = np.zeros((2, len(ranks) * bins))
    for node in nodes:
        row_of = np.searchsorted(ranks, [origin.rank or 0 for origin in node.summary.origins])
        for rows in read_rows(node.folder, "steps", share=share):
            place = np.clip((rows["number"] - first) // width, 0, bins - 1)
            seconds, finite = rows["duration_ns"] / 1e9, np.isfinite(rows["loss"])
            columns = {name: np.fmax(rows[name], 0) for name in PHASES} | {
                "seconds": seconds,
                "loss": np.where(finite, rows["loss"], 0),
                "losses": finite,
                "overflows": overflowed(rows["loss"], rows["gradient_norm"], rows["loss_scale"]),
            }
            for name, column in columns.items():
                sums[name] += np.bincount(place, column, bins)
            exposed = rows["communication"]
            wait = np.fmax(np.where(np.isnan(exposed), rows["collective_wait"], exposed), 0)
            # A running job's table can name an origin that its summary does not yet.
            cell = row_of.take(rows["origin"], mode="clip").clip(0, len(ranks) - 1) * bins + place
            own += np.bincount(cell, np.maximum(seconds - wait, 0), len(own))
            seen += np.bincount(cell, minlength=len(seen))
    counts = seen.reshape(-1, bins).sum(0)
    phases = {name: sums[name] for name in PHASES if sums[name].any()}
    phases["other" if phases else "step"] = np.maximum(sums["seconds"] - sum(phases.values()), 0)
    return StepHistory(
        first + width * np.arange(bins),
        {name: _mean(column, counts) for name, column in phases.items()},
        _mean(sums["loss"], sums["losses"]),
        sums["overflows"],
        ranks,
        _mean(own, seen).reshape(-1, bins),
        share,
    )


class Line(NamedTuple):
    """One series: its greatest value in each bin of time, or for a counter its rate."""

    host: str
    attributes: dict[str, str]
    values: Floats


class Wanted(NamedTuple):
    metric: Metric
    having: tuple[tuple[Attribute, str], ...] = ()


class SampleHistory:
    def __init__(self, nodes: Sequence[Node], wanted: Sequence[Wanted]) -> None:
        self.lines: dict[Wanted, list[Line]] = {each: [] for each in wanted}
        spans = [span for node in nodes if (span := _sampled_between(node))]
        self._first_ns = min((first for first, _ in spans), default=0)
        length_ns = max((last for _, last in spans), default=0) - self._first_ns
        self._width_ns = length_ns // BINS + 1
        self.seconds = np.arange(BINS) * self._width_ns / 1e9
        share = _share(nodes, "samples")
        for node in nodes:
            for each, line in self._read(node, share):
                self.lines[each].append(line)

    def _read(self, node: Node, share: float) -> Iterator[tuple[Wanted, Line]]:
        series = node.summary.series
        chosen = [
            (index, each)
            for index, one in enumerate(series)
            for each in self.lines
            if one.metric == each.metric.name and set(each.having) <= one.attributes.items()
        ]
        row_of = np.full(len(series) + 1, -1)
        row_of[[index for index, _ in chosen]] = np.arange(len(chosen))
        values, times = np.full((2, len(chosen) * BINS), -np.inf)
        for rows in read_rows(node.folder, "samples", share=share) if chosen else ():
            row = row_of.take(rows["series"], mode="clip")
            rows, since_ns = rows[row >= 0], rows["time_ns"][row >= 0] - self._first_ns
            cell = row[row >= 0] * BINS + np.clip(since_ns // self._width_ns, 0, BINS - 1)
            np.maximum.at(values, cell, rows["value"])
            np.maximum.at(times, cell, since_ns / 1e9)
        for (index, each), level, time in zip(
            chosen, values.reshape(-1, BINS), times.reshape(-1, BINS), strict=True
        ):
            known, line = np.flatnonzero(np.isfinite(level)), np.full(BINS, np.nan)
            if each.metric.kind == "counter":
                filled, level = known[1:], np.diff(level[known]) / np.diff(time[known])
            else:
                filled, level = known, level[known]
            if len(filled):  # a reading stands for the bins since the one before it
                reach = np.arange(known[0], known[-1] + 1)
                line[reach] = level[np.searchsorted(filled, reach)]
                yield each, Line(node.manifest.host, series[index].attributes, line)


def _sampled_between(node: Node) -> tuple[int, int] | None:
    oldest, newest = (
        next(node.rows("samples", newest_first), None) for newest_first in (False, True)
    )
    if oldest is None or newest is None:
        return None
    return int(oldest["time_ns"].min()), int(newest["time_ns"].max())
