"""The tables of a recording. A segment is one JSON line naming the columns, then packed rows."""

import contextlib
import json
import math
import os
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


def table_bytes(folder: Path, table: Table) -> int:
    total = 0
    for number in segment_numbers(folder, table):
        with contextlib.suppress(FileNotFoundError):
            total += segment_path(folder, table, number).stat().st_size
    return total


def read_rows(
    folder: Path, table: Table, newest_first: bool = False, share: float = 1
) -> Iterator[NDArray[Any]]:
    """The whole rows of each segment, or of the first `share` of it."""
    for number in sorted(segment_numbers(folder, table), reverse=newest_first):
        try:
            with segment_path(folder, table, number).open("rb") as file:
                header = file.readline()
                body = file.read(math.ceil(os.fstat(file.fileno()).st_size * share))
        except FileNotFoundError:  # evicted at the size cap since it was listed
            continue
        if body:
            row = np.dtype([tuple(column) for column in json.loads(header)])
            if count := len(body) // row.itemsize:
                yield np.frombuffer(body, row, count)
