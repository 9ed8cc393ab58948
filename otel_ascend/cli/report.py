"""`otel-ascend report DIR`"""

import argparse
import sys
from pathlib import Path

import msgspec

from otel_ascend.report.overview import overview_of
from otel_ascend.report.recordings import open_nodes
from otel_ascend.report.terminal import render


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="The recording of a run.")
    parser.add_argument("--json", action="store_true", help="Print JSON, for programs.")


def execute(arguments: argparse.Namespace) -> int:
    nodes = open_nodes(arguments.folder)
    overview = overview_of(nodes, arguments.folder)
    if arguments.json:
        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(overview)) + b"\n")
    else:
        print(render(overview))
    return 0
