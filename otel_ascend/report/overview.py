"""A job in numbers, summed over its nodes and launches. `report --json` prints exactly this."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from otel_ascend.catalog.training import STEP_VALUES
from otel_ascend.otlp.delivery import read_delivery
from otel_ascend.otlp.segments import ITEMS
from otel_ascend.otlp.summary import DURATION_BUCKETS_PER_E, Loss, OriginTotals
from otel_ascend.records import Finding
from otel_ascend.report.recordings import Node
from otel_ascend.report.verdict import findings_of


class Kernels(Struct):
    count: int
    time_us: float


class OperatorType(Kernels):
    type: str
    kind: str


class AllKernels(Kernels):
    compute: Kernels
    communication: Kernels
    types: list[OperatorType]  # the costliest first


class StepTime(Struct):
    mean: float
    median: float
    p95: float


class Rank(Struct):
    rank: int
    steps: int
    launches: int
    first_step: int | None
    last_step: int | None
    step_s: StepTime | None
    goodput: float | None
    phases_s: dict[str, float]
    outside_steps_s: dict[str, float]
    device_us: dict[str, float]
    kernels: Kernels
    values: dict[str, float]


class Overview(Struct):
    run_id: str
    source: str
    folder: str
    finished: bool
    steps: int
    ranks: list[Rank]
    kernels: AllKernels
    findings: list[Finding]
    dropped: int
    drops: list[Loss]
    aged_out: dict[str, int]
    notices: list[str]


def _sum(parts: Iterable[Mapping[Any, int]]) -> Counter[Any]:
    total: Counter[Any] = Counter()
    for part in parts:
        total.update(part)
    return total


def _scaled(parts: Iterable[Mapping[str, int]], unit: float) -> dict[str, float]:
    return {name: amount / unit for name, amount in _sum(parts).items()}


def _kernels(launches: Sequence[OriginTotals], kind: bool | None = None) -> Kernels:
    totals = [
        total
        for launch in launches
        for total in launch.operators.values()
        if kind in (None, total.communication)
    ]
    return Kernels(sum(t.count for t in totals), sum(t.time_ns for t in totals) / 1e3)


def _all_kernels(origins: Sequence[OriginTotals]) -> AllKernels:
    counts: Counter[tuple[str, bool]] = Counter()
    times: Counter[tuple[str, bool]] = Counter()
    for origin in origins:
        for name, total in origin.operators.items():
            counts[name, total.communication] += total.count
            times[name, total.communication] += total.time_ns
    types = [
        OperatorType(counts[key], time_ns / 1e3, key[0], "communication" if key[1] else "compute")
        for key, time_ns in times.most_common()
    ]
    compute, communication = _kernels(origins, False), _kernels(origins, True)
    return AllKernels(counts.total(), times.total() / 1e3, compute, communication, types)


def _quantile(launches: Sequence[OriginTotals], share: float) -> float:
    durations = _sum(launch.durations for launch in launches)
    shortest = min(launch.shortest_ns or 0 for launch in launches)
    longest = max(launch.longest_ns or math.inf for launch in launches)
    seen, wanted = 0, share * durations.total()
    for bucket in sorted(durations):
        if (seen := seen + durations[bucket]) >= wanted:
            break
    return min(max(math.exp(bucket / DURATION_BUCKETS_PER_E), shortest), longest) / 1e9


def _rank(number: int, launches: list[OriginTotals]) -> Rank:
    stepped = [launch for launch in launches if launch.steps]
    steps, step_time, goodput = sum(launch.steps for launch in launches), None, None
    if steps:
        mean = sum(launch.step_ns for launch in launches) / steps / 1e9
        step_time = StepTime(mean, _quantile(stepped, 0.5), _quantile(stepped, 0.95))
        # The time between launches counts too: it is what a restart costs.
        wall_ns = max(x.last_ns for x in stepped) - min(x.first_ns for x in stepped)
        goodput = min(1.0, sum(launch.training_ns() for launch in stepped) / max(1, wall_ns))
    values: dict[str, float] = {}
    for launch in launches:
        for name, value in launch.values.items():
            adds_up = name in STEP_VALUES and STEP_VALUES[name].kind == "counter"
            values[name] = value + values.get(name, 0) * adds_up
    return Rank(
        rank=number,
        steps=steps,
        launches=len(launches),
        first_step=stepped[0].first_step if stepped else None,
        last_step=stepped[-1].last_step if stepped else None,
        step_s=step_time,
        goodput=goodput,
        phases_s=_scaled((launch.phase_ns for launch in launches), 1e9),
        outside_steps_s=_scaled((launch.outside_ns for launch in launches), 1e9),
        device_us=_scaled((launch.device_ns for launch in launches), 1e3),
        kernels=_kernels(launches),
        values=values,
    )


def _drops(nodes: Sequence[Node]) -> list[Loss]:
    counts: Counter[tuple[str, str]] = Counter()
    for node in nodes:
        for loss in node.summary.losses:
            counts[loss.what, loss.reason] += loss.count
        for signal, count in read_delivery(node.folder).rejected.items():
            counts[ITEMS[signal], "refused by the backend"] += count
    return [Loss(*cause, count) for cause, count in counts.items() if count]


def overview_of(nodes: Sequence[Node], folder: Path) -> Overview:
    summaries = [node.summary for node in nodes]
    origins = [origin for summary in summaries for origin in summary.origins]
    launches = defaultdict(list)
    for origin in sorted(origins, key=lambda origin: origin.first_ns):
        if origin.rank is not None:
            launches[origin.rank].append(origin)
    ranks = [_rank(number, launches[number]) for number in sorted(launches)]
    drops = _drops(nodes)
    return Overview(
        run_id=nodes[-1].manifest.run_id,
        source="+".join(sorted({node.manifest.source for node in nodes})),
        folder=str(folder).encode(errors="replace").decode(),
        finished=all(summary.finished for summary in summaries),
        steps=max((rank.steps for rank in ranks), default=0),
        ranks=ranks,
        kernels=_all_kernels(origins),
        findings=findings_of(nodes),
        dropped=sum(loss.count for loss in drops),
        drops=drops,
        aged_out=dict(_sum(summary.aged_out for summary in summaries)),
        notices=list(dict.fromkeys(text for summary in summaries for text in summary.notices)),
    )
