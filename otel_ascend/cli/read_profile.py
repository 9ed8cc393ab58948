"""Reads what a job's profiler wrote. The agent runs this, and gets its rows or a problem."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from otel_ascend.agent.held import Held
from otel_ascend.catalog import core
from otel_ascend.errors import UserError
from otel_ascend.formats.base import BAD_INPUT, File
from otel_ascend.formats.importer import Import
from otel_ascend.formats.profiler.events import Events
from otel_ascend.formats.spool import Index
from otel_ascend.formats.times import YEAR_2000_NS
from otel_ascend.records import NO_STEP, B, Ints, Kernels, Label, Origin, Ranges, Record, Steps

_SAME_CLOCK_NS = 10**9
Row = tuple[str, int, int, int]  # name, start, end and thread


def _ranges(rows: list[Row]) -> Ranges:
    labels: Index[Label] = Index()
    label = labels.numbers([Label(row[0]) for row in rows])
    start, end, thread = np.array([row[1:] for row in rows], np.int64).reshape(-1, 3).T
    step, columns = np.full(len(rows), NO_STEP), {str(core.THREAD_ID): thread}
    return Ranges(Origin(""), labels.items_by_number, label, step, start, end, columns)


def _mindspore_on_cpu(path: Path, thread: int) -> Iterator[Row]:
    """Lines of `name;type;` and then, for each run, `start in ns,duration in ms,thread`."""
    for line in path.read_text(errors="replace").splitlines():
        name, _, runs = line.rsplit(";", 2)
        for start, duration, worker in (run.split(",") for run in runs.split()):
            yield name, int(start), int(start) + round(float(duration) * 1e6), int(worker) or thread


def _python_calls(path: Path, profile: Mapping[str, Any]) -> Iterator[Row]:
    """Calls and modules, which an import leaves out."""
    trace = Events(File(path, path.stat().st_size))
    base_ns = trace.base_ns() or 0
    for events in trace:
        for event in events:
            name = event.name or ""
            wanted = profile["modules" if name.startswith("nn.Module") else "stacks"]
            if wanted and event.cat == "python_function" and "otel_ascend/" not in name:
                start = round(Decimal(str(event.ts)) * 1000)
                start += base_ns * (start < YEAR_2000_NS)
                yield name, start, start + round(float(event.dur or 0) * 1000), int(event.tid or 0)


def _analyse(command: list[str], environment: dict[str, str], folder: Path) -> None:
    done = subprocess.run(
        command, env=os.environ | environment, cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise UserError(f"the framework could not analyse it: {last}")


def _records(profile: Mapping[str, Any]) -> Iterator[Record]:
    folder = Path(profile["folder"])
    if not profile["marked"]:
        for path in folder.rglob("cpu_op_execute_timestamp_*.txt"):
            yield _ranges(list(_mindspore_on_cpu(path, profile["thread"])))
        return
    if profile["analyse"]:
        _analyse(profile["analyse"], profile["environment"], folder)
    source = Import([folder])
    yield from source.records()
    for file in source.files:
        if file.outcome == "failed":
            raise UserError(f"{file.path.name}: {file.remark}")
    if profile["stacks"] or profile["modules"]:
        for path in folder.rglob("trace_view.json"):
            yield _ranges(list(_python_calls(path, profile)))


def _read(origin: Origin, profile: Mapping[str, Any]) -> tuple[Ranges, Kernels]:
    """The rows on the wall clock, each with the key of its step."""
    records = list(_records(profile))
    marks = {
        int(key): (int(number) - 1, int(start))
        for steps in records
        if isinstance(steps, Steps)
        for key, number, start in zip(steps.key, steps.number, steps.start_ns, strict=True)
    }
    epoch_ns = time.time_ns() - time.monotonic_ns()
    anchors = np.rint(np.array(profile["anchors"]) * 1e9).astype(np.int64) + epoch_ns
    marks = {key: mark for key, mark in marks.items() if 0 <= mark[0] < len(anchors)}
    offset = _offset(anchors, list(marks.values()))
    end_ns = round(profile["end"] * 1e9) + epoch_ns

    def placed(batch: B) -> B:
        start, end = batch.start_ns + offset, batch.end_ns + offset
        place = np.where(start < end_ns, np.searchsorted(anchors[:, 0], start, "right") - 1, -1)
        if isinstance(batch, Kernels):  # a kernel belongs to the step that launched it
            place = np.full(len(batch), -1)
            for key, (index, _) in marks.items():
                place[batch.step == key] = index
        own = np.array([label.name not in core.PHASES for label in batch.labels], bool)
        batch = replace(
            batch, origin=origin, step=place + profile["first"], start_ns=start, end_ns=end
        )
        return batch.take((place >= 0) & own[batch.label]).compact()

    def gathered(kind: type[B]) -> B:
        held = Held(kind, origin)
        for record in records:
            if isinstance(record, kind):
                held.add(placed(record))
        return held.release(np.inf)

    return gathered(Ranges), gathered(Kernels)


def _offset(anchors: Ints, marks: list[tuple[int, int]]) -> int:
    """Each mark began between its two anchors, which ties any other clock to ours."""
    if not marks:
        return 0
    earliest = max(int(anchors[index, 0]) - start for index, start in marks)
    latest = min(int(anchors[index, 1]) - start for index, start in marks)
    return 0 if abs(latest) < _SAME_CLOCK_NS else (earliest + latest) // 2


def main() -> None:
    os.nice(5)
    result: tuple[Ranges, Kernels] | str
    try:
        result = _read(*pickle.load(sys.stdin.buffer))
    except BAD_INPUT as error:
        result = str(error).partition(". Supported:")[0]
    pickle.dump(result, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
