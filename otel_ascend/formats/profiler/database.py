"""The SQLite export of msprof, to which the frameworks' profilers add their own tables."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from otel_ascend.catalog import Metric, core, imported
from otel_ascend.formats.base import File
from otel_ascend.formats.profiler import kernel_table, memory, trace
from otel_ascend.formats.profiler.communication import element_bytes
from otel_ascend.formats.profiler.profile import (
    Host,
    Mark,
    Profile,
    Source,
    launches,
    operator,
    step_number,
)
from otel_ascend.formats.profiler.trace import host_label
from otel_ascend.formats.spool import Index
from otel_ascend.formats.sqlite import Database, ids, integers, opened
from otel_ascend.formats.tables import key_of
from otel_ascend.records import ABSENT, Ints, Operator

KIND = "database"
_TIMED = "CAST(startNs AS INT) BETWEEN 1 AND CAST(endNs AS INT)"  # PYTORCH_API stores text
_MEMORY = (
    ("MEMORY_RECORD", "totalAllocated", imported.MEMORY_ALLOCATED),
    ("MEMORY_RECORD", "totalReserved", imported.MEMORY_RESERVED),
    ("NPU_MEM", "hbm", imported.MEMORY_RESERVED),
)
_QUEUE_AND_FRAMES = ("queue", "trace")  # in ENUM_API_TYPE


def recognise(db: Database) -> bool:
    return db.has("STRING_IDS") and any(map(db.has, ("TASK", "PYTORCH_API", "CANN_API")))


def _ratios(db: Database) -> tuple[list[str], str]:
    """The attributes that the capture has, and a table with a column for each."""
    if not db.has("TASK_PMU_INFO"):
        return [], "(SELECT NULL AS globalTaskId)"
    names = {
        name: kernel_table.RATIOS.get(key_of(db.text(name)))
        for (name,) in db.all("SELECT DISTINCT name FROM TASK_PMU_INFO")
    }
    wanted = {int(name): attribute for name, attribute in names.items() if attribute}
    columns = "".join(
        f", avg(CASE name WHEN {name} THEN value END) AS ratio{i}" for i, name in enumerate(wanted)
    )
    among = ",".join(map(str, wanted))
    table = f"(SELECT globalTaskId{columns} FROM TASK_PMU_INFO WHERE name IN ({among}) GROUP BY 1)"
    return list(wanted.values()), table


def _read_tasks(db: Database, source: Source) -> None:
    names, ratios = _ratios(db)
    naming = db.select("COMPUTE_TASK_INFO", "name", "opType", "taskType", *kernel_table.TENSORS)
    numbers = db.select("TASK", "startNs", "endNs", "taskId", "streamId", "deviceId")
    query = f"""SELECT {numbers}, {db.select("COMPUTE_TASK_INFO", "blockDim blockNum")}, {naming}
        {"".join(f", ratio{i}" for i in range(len(names)))}
        FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId)
        LEFT JOIN {ratios} USING (globalTaskId)
        WHERE {_TIMED}"""

    @functools.cache
    def number_of(*strings: Any) -> int:
        name, type, core_name, *tensors = (db.text(string).strip('"') for string in strings)
        details = dict(zip(kernel_table.TENSORS.values(), tensors, strict=True))
        return source.operators[operator(name, type, core_name, details)]

    for start, end, task, stream, device, blocks, *rest in db.columns(query):
        strings, values = rest[: len(rest) - len(names)], rest[len(rest) - len(names) :]
        label = integers(list(map(number_of, *strings)))
        columns: dict[str, Any] = {
            core.TASK_ID: ids(task),
            core.STREAM_ID: ids(stream),
            core.DEVICE_ID: ids(device),
        }
        columns[imported.BLOCKS] = np.where(ids(blocks) > 0, ids(blocks), ABSENT)
        columns |= kernel_table.of_cores_used(
            {name: np.array(column, float) for name, column in zip(names, values, strict=True)}
        )
        source.add(label, integers(start), integers(end), columns)


def _read_collectives(db: Database, source: Source) -> None:
    def described(*strings: Any) -> Operator:
        name, type, algorithm, group = map(db.text, strings)
        return operator(name, type, "HCCL", {imported.ALGORITHM: algorithm, imported.GROUP: group})

    types = db.enumeration("ENUM_HCCL_DATA_TYPE")
    numbers = ("startNs", "endNs", "deviceId", "count", "dataType")
    naming = ("opName", "opType", "algType", "groupName")
    blocks = db.table("COMMUNICATION_OP", *numbers, *naming, where=_TIMED)
    for start, end, device, count, data_type, *strings in blocks:
        label = source.operators.numbers(map(described, *strings))
        size = integers([n or 0 for n in count]) * [element_bytes(types.get(t)) for t in data_type]
        columns = {core.DEVICE_ID: ids(device), core.BYTES: np.where(size > 0, size, ABSENT)}
        source.add(label, integers(start), integers(end), columns)


def _read_ranges(db: Database, profile: Profile, table: str, name: str, where: str = "1") -> None:
    @functools.cache
    def number_of(*strings: Any) -> int:
        name, shapes, types, domain = map(db.text, strings)
        if step_number(name) != ABSENT:
            return ABSENT
        return profile.host.labels[host_label(name, shapes, types, domain)]

    wanted = ("startNs", "endNs", "globalTid", name, "inputShapes", "inputDtypes", "domainId")
    for start, end, thread, *strings in db.table(table, *wanted, where=f"{_TIMED} AND {where}"):
        label = integers(list(map(number_of, *strings)))
        profile.host.add(label, integers(start), integers(end), _threads(thread))
        for row in np.flatnonzero(label == ABSENT).tolist():
            number = step_number(db.text(strings[0][row]))
            profile.marks.add(Mark(int(start[row]), int(end[row]), number))


def _threads(global_ids: Sequence[Any]) -> Ints:
    return integers([global_id or 0 for global_id in global_ids]) & 0xFFFFFFFF


def _read_host(db: Database, profile: Profile) -> None:
    _read_ranges(db, profile, "MSTX_EVENTS", "message")
    if not db.has("PYTORCH_API"):
        _read_ranges(db, profile, "CANN_API", "name")
        return
    types = db.enumeration("ENUM_API_TYPE").items()
    left_out = ",".join(str(int(number)) for number, name in types if name in _QUEUE_AND_FRAMES)
    is_operator = f"coalesce({db.select('PYTORCH_API', 'type')}, 0) NOT IN ({left_out})"
    _read_ranges(db, profile, "PYTORCH_API", "name", is_operator)
    for table in filter(db.has, ("TASK", "COMMUNICATION_OP") if db.has("CONNECTION_IDS") else ()):
        query = f"""SELECT {db.select("PYTORCH_API", "startNs", "globalTid")},
            {db.select(table, "startNs", "streamId")} FROM PYTORCH_API
            JOIN CONNECTION_IDS ON CONNECTION_IDS.id = PYTORCH_API.connectionId
            JOIN {table} ON {table}.connectionId = CONNECTION_IDS.connectionId
            WHERE {is_operator} AND {table}.startNs > 0"""
        for time, thread, start, stream in db.columns(query):
            found = launches(integers(time), _threads(thread), integers(start), ids(stream))
            profile.host.launches.add(found)


def _read_memory(db: Database, profile: Profile, table: str, amount: str, metric: Metric) -> None:
    holders: Index[tuple[Any, Any]] = Index()
    wanted = ("timestamp timestampNs", "deviceId", "component type", amount)
    for time, device, holder, size in db.table(table, *wanted):
        index = holders.numbers(zip(ids(device).tolist(), holder, strict=True))
        time_ns, values = integers(time), np.array(size, float)
        for (own_device, string), number in holders.items():
            component, own = db.text(string), index == number
            if component != "device":  # what all processes hold together
                series = (own_device, metric, "APP" if component == "app" else component)
                memory.add(profile, series, time_ns[own], values[own])


def _read_identity(db: Database, profile: Profile) -> None:
    for rank, device in db.rows("RANK_DEVICE_MAP", "rankId", "deviceId"):
        if rank is not None and device is not None and int(rank) >= 0:
            profile.ranks_by_device[int(device)] = int(rank)
    for (name,) in db.rows("HOST_INFO", "hostName"):
        profile.host_name = name


def read(file: File, profile: Profile) -> None:
    if profile.source(trace.KIND).cut:
        profile.host, profile.marks = Host(), set()
    source = profile.source(KIND)
    kernels, ranges, steps = len(source), len(profile.host.ranges), len(profile.marks)
    with opened(file.path) as db, source.one_file():
        if db.has("TASK") and db.has("COMPUTE_TASK_INFO"):
            _read_tasks(db, source)
        _read_collectives(db, source)
        if not ranges:
            _read_host(db, profile)
        if not profile.marks:
            rows = db.rows("STEP_TIME", "startNs", "endNs", "id")
            profile.marks = {Mark(*map(int, row)) for row in rows if None not in row}
        for place in () if profile.memory else _MEMORY:
            _read_memory(db, profile, *place)
        _read_identity(db, profile)
    counts = {"steps": len(profile.marks) - steps, "kernels": len(source) - kernels}
    file.count(counts | {"host operators": len(profile.host.ranges) - ranges})
