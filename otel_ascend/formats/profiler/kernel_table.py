"""`kernel_details.csv`, and msprof's `op_summary_*.csv` and `task_time_*.csv`."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog import core, imported
from otel_ascend.errors import UserError
from otel_ascend.formats import times
from otel_ascend.formats.base import File
from otel_ascend.formats.profiler.profile import Profile, Source, is_kernel, operator
from otel_ascend.formats.tables import Rows, Table, key_of, texts
from otel_ascend.records import ABSENT, Floats

_KINDS = {"name": "kernel_details", "opname": "op_summary", "kernelname": "task_time"}
_START_NS = "taskstarttime"  # until 2023, in nanoseconds
_FIELDS = {
    "name": tuple(_KINDS),
    "type": ("type", "optype"),
    "core": ("acceleratorcore", "tasktype", "kerneltype"),
    "start": ("starttimeus", "taskstarttimeus", "taskstartus", _START_NS),
    "duration": ("durationus", "taskdurationus", "tasktimeus"),
    "step": ("stepid", "inferid"),
    "blocks": ("blockdim", "blocknum"),
}
# MindSpore puts the launching operator before a kernel's name.
_LAUNCHED = re.compile(r"(\w+::\w*Launch\w*::.*)/")
_IDS = {"taskid": core.TASK_ID, "streamid": core.STREAM_ID, "deviceid": core.DEVICE_ID}
TENSORS = {
    "inputshapes": imported.INPUT_SHAPES,
    "inputdatatypes": imported.INPUT_TYPES,
    "inputformats": imported.INPUT_FORMATS,
    "outputshapes": imported.OUTPUT_SHAPES,
    "outputdatatypes": imported.OUTPUT_TYPES,
    "outputformats": imported.OUTPUT_FORMATS,
}
RATIOS = {key_of(name.rpartition(".")[2]): name for name in imported.RATIOS}
# Chips with one kind of core write no prefix.
RATIOS |= {key[3:]: name for key, name in RATIOS.items() if key.startswith("aic")}
RATIOS["cubeutilization"] = imported.CUBE_UTILIZATION


def _fields(keys: Collection[str]) -> dict[str, str]:
    return {field: key for field, names in _FIELDS.items() for key in names[::-1] if key in keys}


def kind_of(keys: Collection[str]) -> str | None:
    fields = _fields(keys)
    if fields.keys() >= {"name", "start", "duration"}:
        return _KINDS[fields["name"]] if fields.keys() & {"core", "type"} else None
    return None


def of_cores_used(ratios: Mapping[str, Floats]) -> dict[str, Floats]:
    """Drops the zeros that the files hold for the kind of core that a kernel did not run on."""
    kept: dict[str, Floats] = {}
    for vector in (False, True):
        group = {name: column for name, column in ratios.items() if (".aiv_" in name) == vector}
        used = np.any([column > 0 for column in group.values()], axis=0)
        if used.any():
            kept |= {name: np.where(used, column, np.nan) for name, column in group.items()}
    return kept


def _numbering(source: Source, all_tasks: bool) -> Callable[[bytes], int]:
    @functools.cache
    def number_of(combination: bytes) -> int:
        name, type, core_name, *tensors = texts(combination)
        if all_tasks and not is_kernel(name, core_name):
            return ABSENT
        details = dict(zip(TENSORS.values(), tensors, strict=False))
        if (launch := _LAUNCHED.match(name)) is not None:
            details[imported.LAUNCHER] = launch[1]
        return source.operators[operator(name, type, core_name, details)]

    return number_of


def _add(
    rows: Rows, fields: Mapping[str, str], source: Source, number_of: Callable[[bytes], int]
) -> None:
    naming = [fields.get(field, field) for field in ("name", "type", "core")]
    label = rows.numbered([*naming, *TENSORS], number_of)
    start = rows.instants(fields["start"])
    if fields["start"] == _START_NS:
        start //= 1000
    columns: dict[str, NDArray[Any]] = {
        name: rows.ids(key) for key, name in _IDS.items() if key in rows
    }
    if "blocks" in fields:
        blocks = rows.ids(fields["blocks"])
        columns[imported.BLOCKS] = np.where(blocks > 0, blocks, ABSENT)
    columns |= of_cores_used(
        {name: rows.numbers(key) for key, name in RATIOS.items() if key in rows}
    )
    end = start + times.durations(rows.numbers(fields["duration"]))
    source.add(label, start, end, columns, rows.ids(fields.get("step", "")))


def read(file: File, profile: Profile) -> None:
    table, source = Table(file, kind_of), profile.source(file.kind)
    fields, before, untimed = _fields(table.keys), len(source), 0
    number_of = _numbering(source, all_tasks=file.kind == "task_time")
    with source.one_file():
        for rows in table.rows([*fields.values(), *TENSORS], [fields["duration"], *_IDS, *RATIOS]):
            duration = rows.numbers(fields["duration"])
            usable = np.isfinite(duration) & (duration >= 0)
            timed = (rows if usable.all() else rows.where(usable)).having(fields["start"])
            untimed += len(rows.having(fields["name"])) - len(timed.having(fields["name"]))
            if timed:
                _add(timed, fields, source, number_of)
        if untimed and len(source) == before:
            raise UserError("none of its rows has a start and a duration")
    source.cut |= table.cut
    file.count({"kernels": len(source) - before}, cut=table.cut)
    if untimed:
        profile.untimed += untimed
        file.caveat = f"{untimed:,} of its rows have no time, and are left out"
