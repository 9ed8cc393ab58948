"""Runs the pipeline in the command's own process, for sources that are not a job."""

import contextlib
import sys
import time
from collections.abc import Iterable

from otel_ascend.agent import launch
from otel_ascend.agent.output import Output
from otel_ascend.agent.pipeline import Pipeline
from otel_ascend.records import Record
from otel_ascend.report.overview import overview_of
from otel_ascend.report.recordings import Node
from otel_ascend.report.terminal import Screen, render
from otel_ascend.settings import Settings

_SETTLE_S = 0.5


def print_summary(pipeline: Pipeline) -> None:
    node = Node(pipeline.recording.folder, pipeline.manifest, pipeline.summary)
    overview = overview_of([node], node.folder.parent)
    colour = sys.stderr is not None and Screen(sys.stderr).colour
    text = render(overview, notices=False, colour=colour)  # the notices have been said
    with contextlib.suppress(OSError):
        print(f"\n{text}", file=sys.stderr, flush=True)


def record(settings: Settings, source: str, records: Iterable[Record | None]) -> int:
    """Records, sends and prints the summary. Gives the exit status.

    A source that is about to wait yields None, so that what it gave does not wait with it.
    """
    pipeline = Pipeline(settings, launch.begin(settings, source))
    pipeline.write_summary()
    output = Output(pipeline)
    settle_at = 0.0
    try:
        for item in records:
            if item is not None:
                pipeline.feed(item)
            if item is None or time.monotonic() >= settle_at:
                pipeline.settle()
                pipeline.write_summary()
                output.publish()
                settle_at = time.monotonic() + _SETTLE_S
    finally:
        pipeline.close()
    output.publish()
    print_summary(pipeline)
    return 0 if output.finish(None) else 1
