"""`otel-ascend node`: device health for a whole machine."""

import argparse
import contextlib
import os
import signal
import time
import uuid
from collections.abc import Iterator

from otel_ascend import settings
from otel_ascend.bridge.dcmi.snapshot import Snapshot, first_reading
from otel_ascend.bridge.dcmi.source import DeviceHealth
from otel_ascend.bridge.dcmi.table import device_table
from otel_ascend.errors import printable, say
from otel_ascend.records import Ended, Notice, Origin, Record

_POLL_SECONDS = 0.2


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="Print one reading, and export none.")
    settings.add_flags(parser, ("device_health_interval", "out", "run_id", "max_size"))


def _until_stopped(health: DeviceHealth, node: Origin, first: Snapshot) -> Iterator[Record | None]:
    caught: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: caught.append(number))
    say(f"reading {len(first.devices)} devices through {first.api}; Ctrl-C stops")
    yield from first.records
    fresh = True
    while not caught:
        if fresh:
            yield None
        time.sleep(_POLL_SECONDS)
        records = health.poll(time.time_ns(), node, {})
        yield from records
        fresh = bool(records)
    health.close()
    yield Ended(node, time.time_ns())


def execute(arguments: argparse.Namespace) -> int:
    chosen = settings.load(vars(arguments))
    node = Origin(uuid.uuid4().hex)
    with contextlib.closing(DeviceHealth(chosen, whole_machine=True)) as health:
        first = first_reading(health, node, whole=arguments.once)
        if arguments.once:
            for line in device_table(first.devices, first.records):
                print(printable(line))
            for record in first.records:
                if isinstance(record, Notice):
                    say(record.text.rpartition(";")[0])
            return 0
        from otel_ascend.cli import inline  # its imports take longer than all of --once

        # Each export holds the latest reading alone, so by default every reading is exported.
        os.environ.setdefault("OTEL_METRIC_EXPORT_INTERVAL", "1")
        return inline.record(chosen, "live", _until_stopped(health, node, first))
