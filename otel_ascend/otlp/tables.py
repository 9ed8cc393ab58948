"""The tables of a recording. A segment is one JSON line naming the columns, then packed rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from otel_ascend.otlp.segments import segment_numbers, segment_path
from otel_ascend.records import STEP_ROW

Table: TypeAlias = Literal["steps", "samples"]
SAMPLE_ROW = np.dtype([("series", "<u4"), ("time_ns", "<i8"), ("value", "<f8")])
HEADERS = {
    table: json.dumps(row.descr).encode() + b"\n"
    for table, row in {"steps": STEP_ROW, "samples": SAMPLE_ROW}.items()
}


def read_rows(folder: Path, table: Table, newest_first: bool = False) -> Iterator[NDArray[Any]]:
    """The whole rows of each segment."""
    for number in sorted(segment_numbers(folder, table), reverse=newest_first):
        try:
            header, _, body = segment_path(folder, table, number).read_bytes().partition(b"\n")
        except FileNotFoundError:  # evicted at the size cap since it was listed
            continue
        if body:
            row = np.dtype([tuple(column) for column in json.loads(header)])
            yield np.frombuffer(body, row, len(body) // row.itemsize)
