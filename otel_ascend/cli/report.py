"""`otel-ascend report DIR`"""

import argparse
import contextlib
import math
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from otel_ascend.errors import UserError, say
from otel_ascend.report import terminal
from otel_ascend.report.baseline import compare
from otel_ascend.report.overview import Overview, overview_of
from otel_ascend.report.recordings import Node, open_nodes

_FOLLOW_S = 1.0


def _percent(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < math.inf:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is no percentage, such as 5")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", type=Path, help="The recording of a run.")
    add("--json", action="store_true", help="Print JSON, for programs.")
    add("--follow", action="store_true", help="Show a running job until it ends.")
    add("--html", metavar="FILE", type=Path, help="Write a page that opens offline.")
    add("--perfetto", metavar="FILE", type=Path, help="Write all ranks' traces as one timeline.")
    add("--step", metavar="N", type=int, help="The traced step that those two timelines show.")
    add("--baseline", metavar="OLD", type=Path, help="Say what got slower since this recording.")
    add(
        "--threshold",
        metavar="PERCENT",
        type=_percent,
        help="With --baseline, exit with 1 if the median step grew by more than this.",
    )
    add("--minddata", metavar="OUT", type=Path, help="Write the CPU samples in MindSpore's layout.")


def _follow(folder: Path) -> None:
    screen, shown = terminal.Screen(sys.stdout), ""
    while not (overview := overview_of(open_nodes(folder), folder)).finished:
        if (text := terminal.render(overview, colour=screen.colour)) != shown:
            screen.replace(shown := text)
        time.sleep(_FOLLOW_S)
    screen.replace("")


def _write_files(arguments: argparse.Namespace, nodes: Sequence[Node], overview: Overview) -> None:
    """Each writer's libraries load only when it is asked for."""
    written = []
    if arguments.minddata:
        from otel_ascend.report.minddata import write_minddata

        written += write_minddata([(n.folder, n.summary) for n in nodes], arguments.minddata)
    if arguments.html:
        from otel_ascend.report.page import write_page

        write_page(nodes, overview, arguments.html, arguments.step)
        written.append(arguments.html)
    if arguments.perfetto:
        from otel_ascend.report.perfetto import write_perfetto

        write_perfetto(nodes, arguments.perfetto, arguments.step)
        written.append(arguments.perfetto)
    for path in written:
        say(f"wrote {path}")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.threshold is not None and not arguments.baseline:
        raise UserError("--threshold needs --baseline")
    if arguments.step is not None and not (arguments.html or arguments.perfetto):
        raise UserError("--step needs --html or --perfetto")
    if arguments.follow and arguments.json:
        raise UserError("--follow is a view for people; run `report --json` again instead")
    if arguments.follow:
        _follow(arguments.folder)
    nodes = open_nodes(arguments.folder)
    overview = overview_of(nodes, arguments.folder)
    comparison = compare(open_nodes(arguments.baseline), nodes) if arguments.baseline else None
    _write_files(arguments, nodes, overview)
    if arguments.json:
        document = msgspec.structs.asdict(overview) | (
            {"comparison": comparison} if comparison else {}
        )
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
    elif comparison:
        print(terminal.render_comparison(overview, comparison))
    else:
        print(terminal.render(overview, colour=terminal.Screen(sys.stdout).colour))
    limit = math.inf if arguments.threshold is None else arguments.threshold / 100
    if failed := bool(comparison and comparison.total.growth > limit):
        say(f"the run is more than {arguments.threshold:g}% slower than its baseline")
    return int(failed)
