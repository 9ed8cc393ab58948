"""The overview as plain text for 80 columns: findings first, then where the time went."""

import os
import statistics
import textwrap
from collections.abc import Iterator, Sequence

from otel_ascend.catalog.core import STEP_PHASES
from otel_ascend.errors import printable
from otel_ascend.records import DEVICE_STATES, Finding, phase_column
from otel_ascend.report.overview import Overview, Rank
from otel_ascend.units import duration, plural

_WIDTH = 80
_MAX_RANKS = 16
_MAX_FINDINGS = 8
_TOP_TYPES = 5
_SOURCES = {"simulated": " (SIMULATED: no real device)", "imported": " (imported)"}


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent or "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table(rows: Sequence[Sequence[str]], left: int = 0) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )


def _headline(overview: Overview) -> str:
    state = "" if overview.finished else ", still running or cut short"
    source = "".join(note for name, note in _SOURCES.items() if name in overview.source)
    lines = [f"otel-ascend: run {overview.run_id}{source}{state}"]
    times = [rank.step_s.median for rank in overview.ranks if rank.step_s]
    if times:
        lines.append(
            f"{plural(overview.steps, 'step')} on {plural(len(overview.ranks), 'rank')}, "
            f"median {duration(statistics.median(times))} a step"
        )
        if overview.source == "live":
            shares = [rank.goodput for rank in overview.ranks if rank.goodput is not None]
            lines[-1] += f", goodput {statistics.mean(shares):.0%}"
    return "\n".join(map(_wrap, lines))


def _finding(finding: Finding) -> str:
    places = [
        f"rank {finding.rank}" if finding.rank is not None else "",
        f"from step {finding.step}" if finding.step is not None else "",
        finding.where or "",
    ]
    title = ", ".join(filter(None, [finding.kind, *places]))
    return "\n".join(
        [_wrap(f"! {title}"), _wrap(finding.summary, "  "), _wrap(f"Next: {finding.advice}", "  ")]
    )


def _steps(ranks: Sequence[Rank]) -> Iterator[str]:
    phases = [
        name
        for name in (*map(phase_column, STEP_PHASES), "other")
        if any(rank.phases_s.get(name) for rank in ranks)
    ]
    rows = [["rank", "steps", "median", "p95", *phases]]
    for rank in ranks:
        if rank.step_s:
            whole = sum(rank.phases_s.values())
            rows.append(
                [str(rank.rank), str(rank.steps)]
                + [duration(rank.step_s.median), duration(rank.step_s.p95)]
                + [_share(rank.phases_s.get(name, 0), whole) for name in phases]
            )
    if rows[1:]:
        yield _table(rows)


def _devices(ranks: Sequence[Rank]) -> Iterator[str]:
    rows = [["rank", "kernels", "device time", "computing", "exposed communication", "idle"]]
    for rank in ranks:
        if whole := sum(rank.device_us.values()):
            rows.append(
                [str(rank.rank), f"{rank.kernels.count:,}", duration(whole / 1e6)]
                + [_share(rank.device_us[state], whole) for state in DEVICE_STATES]
            )
    if rows[1:]:
        yield _table(rows)


def _kernels(overview: Overview) -> Iterator[str]:
    kernels = overview.kernels
    if kernels.count:
        named = [(printable(top.type)[:40], top) for top in kernels.types[:_TOP_TYPES]]
        rows = [
            [name, f"{x.count:,}", duration(x.time_us / 1e6), _share(x.time_us, kernels.time_us)]
            for name, x in [*named, ("all kernels", kernels)]
        ]
        yield _table([["operator", "count", "time", "share"], *rows], left=1)


def _footer(overview: Overview, notices: bool) -> str:
    lines = [f"Dropped {loss.what} ({loss.reason}): {loss.count:,}" for loss in overview.drops]
    lines += [
        f"Delivered {what}, since removed at the size cap: {count:,}"
        for what, count in overview.aged_out.items()
    ]
    lines += [f"Note: {text}" for text in overview.notices if notices]
    folder = min(overview.folder, os.path.relpath(overview.folder), key=len)
    return "\n".join([*map(_wrap, lines), f"Recording: {printable(folder)}"])


def render(overview: Overview, notices: bool = True) -> str:
    blocks = [_headline(overview), *map(_finding, overview.findings[:_MAX_FINDINGS])]
    if hidden := len(overview.findings[_MAX_FINDINGS:]):
        blocks.append(f"... and {plural(hidden, 'more finding')}: see `report --json`")
    ranks = overview.ranks
    if len(ranks) > _MAX_RANKS:
        slowest = sorted(ranks, key=lambda rank: -(rank.step_s.mean if rank.step_s else 0))
        ranks = sorted(slowest[:_MAX_RANKS], key=lambda rank: rank.rank)
        blocks.append(f"The {_MAX_RANKS} slowest ranks; `report --json` has them all.")
    blocks += [*_steps(ranks), *_devices(ranks), *_kernels(overview), _footer(overview, notices)]
    return "\n\n".join(blocks)
