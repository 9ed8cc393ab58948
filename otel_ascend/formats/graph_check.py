"""GE's ge_check_op.json."""

import json
from collections.abc import Iterator
from pathlib import Path

from otel_ascend.catalog import graph
from otel_ascend.formats.base import Capture, Format, text_of
from otel_ascend.probe.graph import ge_file
from otel_ascend.probe.graph.failures import Failure
from otel_ascend.records import Event, Notice, Record


def _recognise(path: Path, head: bytes) -> str | None:
    text = text_of(head).lstrip()
    described = text.startswith("{") and '"op"' in text and '"error_type"' in text
    return "graph check" if described or path.name == ge_file.FILE_NAME else None


def _read(capture: Capture) -> Iterator[Record]:
    origin = capture.origin(None)
    for file in capture.files:
        found: dict[Failure, None] = {}
        cut = False
        with file.reading():
            try:
                for failure in ge_file.read_failures(file.path.read_bytes()):
                    found[failure] = None
            except json.JSONDecodeError:
                if not (cut := bool(found)):
                    raise
            file.count({"failed operators": len(found)}, cut)
            time_ns = file.path.stat().st_mtime_ns  # the file itself holds no time
            for each in found:
                yield Event(
                    origin, graph.ANALYSIS, time_ns, each.body(), each.attributes(), "ERROR"
                )
            if not found:
                yield Notice(f"{file.path} names no failed operator")


FORMAT = Format("GE's ge_check_op.json", _recognise, _read)
