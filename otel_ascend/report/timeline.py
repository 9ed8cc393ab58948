"""One step across ranks, in lanes that a page can draw."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_ascend.catalog import core
from otel_ascend.records import Finding, phase_column
from otel_ascend.report.recordings import Node
from otel_ascend.report.spans import Spans, attributes_of, last_traced_step, step_spans

MOST_RANKS = 16
_RESOLUTION = 1000  # neighbours shorter than this part of the step are drawn as one


class Bar(NamedTuple):
    kind: str  # a phase, `step`, `compute` or `communication`
    name: str
    start_ms: float
    end_ms: float


class Timeline(NamedTuple):
    step: int
    lanes: dict[str, list[Bar]]


def _merged(bars: list[Bar], least_ms: float) -> Iterator[Bar]:
    run: list[Bar] = []
    for bar in sorted(bars, key=lambda bar: bar.start_ms):
        if run and (bar.kind != run[0].kind or bar.end_ms - run[0].start_ms > least_ms):
            yield _as_one(run)
            run = []
        run.append(bar)
    yield _as_one(run)


def _as_one(run: list[Bar]) -> Bar:
    name = run[0].name + (f" and {len(run) - 1} more" if run[1:] else "")
    return run[0]._replace(name=name, end_ms=max(bar.end_ms for bar in run))


def _bars(rank: Spans, zero_ns: int) -> Iterator[tuple[str, Bar]]:
    for span in rank.spans:
        times = [(t - zero_ns) / 1e6 for t in (span.start_time_unix_nano, span.end_time_unix_nano)]
        if span.name in (core.STEP, *core.PHASES):
            yield "host", Bar(phase_column(span.name), phase_column(span.name), *times)
        elif kind := attributes_of(span).get(core.TASK_KIND):
            yield kind, Bar(kind, span.name, *times)


def timeline_of(
    nodes: Sequence[Node], findings: Sequence[Finding], step: int | None
) -> Timeline | None:
    """The ranks with findings come first. Each node's clock starts at its own first rank."""
    homes = {o.rank: node for node in nodes for o in node.summary.origins if o.rank is not None}
    blamed = [finding.rank for finding in findings if finding.rank in homes]
    ranks = list(dict.fromkeys([*blamed, *sorted(homes)]))[:MOST_RANKS]
    if step is None and ranks:
        since = next((finding.step for finding in findings if finding.step is not None), None)
        step = last_traced_step(homes[ranks[0]], ranks[0], since)
    if step is None:
        return None
    lanes = defaultdict(list)
    for node in nodes:
        found = list(step_spans(node, step, [rank for rank in ranks if homes[rank] is node]))
        zero_ns = min((rank.spans[0].start_time_unix_nano for rank in found), default=0)
        for rank in found:
            for lane, bar in _bars(rank, zero_ns):
                lanes[rank.rank, lane != "host", lane == "communication", lane].append(bar)
    least_ms = max((bar.end_ms for bars in lanes.values() for bar in bars), default=0) / _RESOLUTION
    return Timeline(
        step,
        {f"rank {key[0]} {key[-1]}": list(_merged(lanes[key], least_ms)) for key in sorted(lanes)},
    )
