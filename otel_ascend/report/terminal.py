"""The overview as plain text for 80 columns: findings first, then where the time went."""

import os
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

from otel_ascend.catalog import stalls
from otel_ascend.catalog.core import STEP_PHASES
from otel_ascend.errors import printable
from otel_ascend.records import DEVICE_STATES, Finding, phase_column
from otel_ascend.report import words
from otel_ascend.report.baseline import Change, Comparison
from otel_ascend.report.overview import Overview, Rank
from otel_ascend.units import duration, plural

_WIDTH = 80
_MAX_RANKS = 16
_MAX_FINDINGS = 8
_TOP_TYPES = 5
_MAX_STACK_LINES = 12
_BAD, _GOOD = "1;31", "32"


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.colour = self._is_terminal and not os.environ.get("NO_COLOR")

    def replace(self, text: str) -> None:
        """A terminal shows as much of the text as fits. A pipe gets each version in turn."""
        if self._is_terminal:
            lines = text.split("\n")[: shutil.get_terminal_size().lines - 1]
            text = "\x1b[H" + "\x1b[K\n".join(lines) + "\x1b[J" + "\x1b[0m" * self.colour
        elif text:
            text += "\n\n"
        print(text, end="", file=self._stream, flush=True)


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent or "  ",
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


def _painted(text: str, code: str, colour: bool) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if colour else text


def _headline(overview: Overview, colour: bool) -> str:
    verdict = _painted(
        _wrap(words.verdict_of(overview)), _BAD if overview.findings else _GOOD, colour
    )
    lines = [_wrap(words.name_of(overview)), verdict, _wrap(words.totals_of(overview))]
    return "\n".join(filter(None, lines))


def _finding(finding: Finding, colour: bool) -> str:
    stacks = str(finding.evidence.get(stalls.STACKS, "")).splitlines()[:_MAX_STACK_LINES]
    return "\n".join(
        [
            _painted(_wrap(f"! {words.title_of(finding)}"), _BAD, colour),
            _wrap(finding.summary, "  "),
            *(_wrap(line, "    ") for line in stacks),
            _wrap(f"Next: {finding.advice}", "  "),
        ]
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
    lines = words.remarks_of(overview, notices)
    folder = min(overview.folder, os.path.relpath(overview.folder), key=len)
    return "\n".join([*map(_wrap, lines), f"Recording: {printable(folder)}"])


def render(overview: Overview, notices: bool = True, colour: bool = False) -> str:
    blocks = [_headline(overview, colour)]
    blocks += [_finding(finding, colour) for finding in overview.findings[:_MAX_FINDINGS]]
    if hidden := len(overview.findings[_MAX_FINDINGS:]):
        blocks.append(f"... and {plural(hidden, 'more finding')}: see `report --json`")
    ranks = overview.ranks
    if len(ranks) > _MAX_RANKS:
        slowest = sorted(ranks, key=lambda rank: -(rank.step_s.mean if rank.step_s else 0))
        ranks = sorted(slowest[:_MAX_RANKS], key=lambda rank: rank.rank)
        blocks.append(f"The {_MAX_RANKS} slowest ranks; `report --json` has them all.")
    blocks += [*_steps(ranks), *_devices(ranks), *_kernels(overview), _footer(overview, notices)]
    return "\n\n".join(blocks)


def _changes(heading: str, changes: Sequence[Change]) -> Iterator[str]:
    rows = [
        [
            printable(change.name)[:36],
            duration(change.old_s),
            duration(change.new_s),
            ("-" if change.growth < 0 else "+") + duration(abs(change.new_s - change.old_s)),
            f"{change.growth:+.0%}" if change.old_s else "new",
        ]
        for change in changes
    ]
    if rows:
        yield _table([[heading, "baseline", "now", "change", "by"], *rows], left=1)


def render_comparison(overview: Overview, comparison: Comparison) -> str:
    total = comparison.total
    verdict = (
        f"{abs(total.growth):.1%} {'slower' if total.growth > 0 else 'faster'} than "
        f"{comparison.baseline}: {total.name} {duration(total.new_s)}, "
        f"from {duration(total.old_s)}."
    )
    least_s = total.old_s / 500
    moved = [change for change in comparison.phases if abs(change.new_s - change.old_s) > least_s]
    grown = [change for change in comparison.kernels if change.new_s - change.old_s > least_s]
    return "\n\n".join(
        [
            f"{_wrap(words.name_of(overview))}\n{_wrap(verdict)}",
            *_changes("in a usual step", moved),
            *_changes("kernels that grew most", grown[: 2 * _TOP_TYPES]),
        ]
    )
