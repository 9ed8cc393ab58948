"""The sentences that the terminal and the page share."""

import statistics

from otel_ascend.records import Finding
from otel_ascend.report.overview import Overview
from otel_ascend.units import duration, plural

_SOURCES = {"simulated": " (SIMULATED: no real device)", "imported": " (imported)"}


def name_of(overview: Overview) -> str:
    state = "" if overview.finished else ", still running or cut short"
    source = "".join(note for name, note in _SOURCES.items() if name in overview.source)
    return f"otel-ascend: run {overview.run_id}{source}{state}"


def totals_of(overview: Overview) -> str:
    times = [rank.step_s.median for rank in overview.ranks if rank.step_s]
    if not times:
        return ""
    text = (
        f"{plural(overview.steps, 'step')} on {plural(len(overview.ranks), 'rank')}, "
        f"median {duration(statistics.median(times))} a step"
    )
    shares = [rank.goodput for rank in overview.ranks if rank.goodput is not None]
    return text + f", goodput {statistics.mean(shares):.0%}" * (overview.source == "live")


def verdict_of(overview: Overview) -> str:
    if kinds := list(dict.fromkeys(finding.kind for finding in overview.findings)):
        return f"{plural(len(overview.findings), 'problem')} found: {', '.join(kinds)}."
    judged = overview.steps or overview.kernels.count or overview.source == "imported"
    return "No problem found." if judged else "No step to judge."


def title_of(finding: Finding) -> str:
    parts = [
        finding.kind,
        f"rank {finding.rank}" if finding.rank is not None else "",
        f"from step {finding.step}" if finding.step is not None else "",
        finding.where,
        f"cost {duration(finding.cost_s)}" if finding.cost_s else "",
    ]
    return ", ".join(filter(None, parts))


def remarks_of(overview: Overview, notices: bool) -> list[str]:
    lines = [f"Dropped {loss.what} ({loss.reason}): {loss.count:,}" for loss in overview.drops]
    lines += [
        f"Delivered {what}, since removed at the size cap: {count:,}"
        for what, count in overview.aged_out.items()
    ]
    return lines + [f"Note: {text}" for text in overview.notices if notices]
