"""Reads a capture's files, from the best to the least, and skips those that add nothing."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from otel_ascend.catalog import core
from otel_ascend.formats import sqlite, tables
from otel_ascend.formats.base import Capture, File, Format
from otel_ascend.formats.profiler import (
    analysis,
    communication,
    database,
    events,
    info,
    kernel_table,
    layout,
    memory,
    step_tables,
    trace,
)
from otel_ascend.formats.profiler.profile import Profile
from otel_ascend.formats.profiler.replay import replay
from otel_ascend.records import Record

_READERS: dict[str, Callable[[File, Profile], None]] = {
    "kernel_details": kernel_table.read,
    "op_summary": kernel_table.read,
    "memory": memory.read,
    "breakdown": step_tables.read_breakdown,
    communication.KIND: communication.read,
    trace.KIND: trace.read,
    database.KIND: database.read,
    analysis.KIND: analysis.read,
    "iterations": step_tables.read_iterations,
    "task_time": kernel_table.read,
}
_BY_DETAIL = ("kernel_details", "op_summary", database.KIND, trace.KIND, "task_time")


def _table_kind(keys: Collection[str]) -> str | None:
    return kernel_table.kind_of(keys) or step_tables.kind_of(keys) or memory.kind_of(keys)


def _recognise(path: Path, head: bytes) -> str | None:
    if head.startswith(sqlite.MAGIC):
        with sqlite.opened(path) as db:
            return next((kind.KIND for kind in (database, analysis) if kind.recognise(db)), None)
    if events.recognise(head):
        return trace.KIND
    if communication.recognise(head):
        return communication.KIND
    if info.recognise(path, head):
        return info.KIND
    if header := tables.find_header(head, _table_kind):
        return _table_kind(header.keys)
    return None


def _is_whole(profile: Profile, kind: str) -> bool:
    return bool(profile.source(kind)) and not profile.source(kind).cut


def _has_ids(profile: Profile, kind: str) -> bool:
    tasks = profile.source(kind).tasks
    return bool(tasks) and core.TASK_ID in tasks.load(tasks.pages[0]).columns


def _is_nested(file: File, capture: Capture) -> bool:
    """Whether it is in msprof's folder, from which a framework's profiler made its own files."""
    return any(part.startswith("PROF_") for part in file.path.relative_to(capture.root).parts)


def _adds_nothing(file: File, capture: Capture, profile: Profile) -> bool:
    whole = [kind for kind in _BY_DETAIL if _is_whole(profile, kind)]
    detailed = any(_has_ids(profile, kind) for kind in whole if kind in _BY_DETAIL[:3])
    read = [other for other in capture.of(file.kind) if other.outcome == "read"]
    repeated = _is_nested(file, capture) and not all(_is_nested(other, capture) for other in read)
    if file.kind == "op_summary":
        return "kernel_details" in whole and _has_ids(profile, "kernel_details")
    if file.kind == database.KIND:
        return (detailed and trace.KIND in whole) or (repeated and file.kind in whole)
    if file.kind == trace.KIND:
        return repeated and file.kind in whole
    if file.kind == analysis.KIND:
        return bool(profile.breakdowns and profile.source(communication.KIND))
    if file.kind == "iterations":
        return bool(profile.marks) and not read
    if file.kind == "task_time":
        return any(_has_ids(profile, kind) for kind in whole if kind != file.kind)
    return repeated


def _read(capture: Capture) -> Iterator[Record]:
    profile = Profile()
    for kind in _BY_DETAIL:
        profile.source(kind)
    info.read(capture, profile)
    for kind, read in _READERS.items():
        for file in sorted(capture.of(kind), key=lambda file: _is_nested(file, capture)):
            if _adds_nothing(file, capture, profile):
                file.skip("repeats files that were read")
                file.bytes_read = file.size
                continue
            with file.reading():
                read(file, profile)
    if profile.rank is None and len(profile.ranks_by_device) == 1:
        [profile.rank] = profile.ranks_by_device.values()
    if profile.rank is None:
        profile.rank = info.rank_from_names(capture)
    yield from replay(profile, capture)


FORMAT = Format(
    "profiler output of torch_npu, MindSpore and msprof, as folders or as a lone"
    " kernel_details.csv, op_summary_*.csv, trace_view.json, msprof_*.json or database",
    _recognise,
    _read,
    layout.captures,
)
