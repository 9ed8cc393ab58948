"""`otel-ascend report DIR`"""

import argparse
import sys
from pathlib import Path

import msgspec

from otel_ascend.errors import say
from otel_ascend.report.overview import overview_of
from otel_ascend.report.recordings import open_nodes
from otel_ascend.report.terminal import render


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="The recording of a run.")
    parser.add_argument("--json", action="store_true", help="Print JSON, for programs.")
    parser.add_argument(
        "--minddata", metavar="OUT", type=Path, help="Write the CPU samples in MindSpore's layout."
    )


def execute(arguments: argparse.Namespace) -> int:
    nodes = open_nodes(arguments.folder)
    overview = overview_of(nodes, arguments.folder)
    if arguments.minddata:
        from otel_ascend.report.minddata import write_minddata

        for path in write_minddata([(n.folder, n.summary) for n in nodes], arguments.minddata):
            say(f"wrote {path}")
    if arguments.json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(overview)) + b"\n")
    else:
        print(render(overview))
    return 0
