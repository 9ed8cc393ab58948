"""`otel-ascend import`: files that Ascend's tools wrote become a recording."""

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from otel_ascend import settings
from otel_ascend.cli.inline import record
from otel_ascend.errors import say
from otel_ascend.formats.importer import Import
from otel_ascend.formats.listing import listing, progress
from otel_ascend.formats.shift import shifted_to_now
from otel_ascend.records import Record


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="A file or a folder.")
    parser.add_argument(
        "--shift-to-now",
        action="store_true",
        help="Move the capture to the present, for backends that refuse or hide old data.",
    )
    settings.add_flags(parser, ("out", "run_id", "max_size", "trace", "trace_every"))


def _records(source: Import, shift: bool) -> Iterator[Record]:
    with progress(source.recognised):
        yield from shifted_to_now(source.records()) if shift else source.records()


def execute(arguments: argparse.Namespace) -> int:
    chosen = settings.load(vars(arguments), defaults={"trace": "all"})
    source = Import(arguments.paths)
    records = _records(source, arguments.shift_to_now)
    first = next(records, None)
    if first is None:
        say("these files hold nothing to import")
        status = 1
    else:
        status = record(chosen, "imported", itertools.chain([first], records))
    print(f"\n{listing(source.files)}", file=sys.stderr)
    return status or int(source.failed)
