"""The profilers' SQLite export, and the `analysis.db` beside it. Tables and columns vary."""

import functools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from otel_ascend.catalog import core, imported
from otel_ascend.formats.base import File
from otel_ascend.formats.profiler import communication, kernel_table, memory, step_tables
from otel_ascend.formats.profiler.communication import Link, Transfer, element_bytes
from otel_ascend.formats.profiler.profile import (
    Breakdown,
    Mark,
    Profile,
    Source,
    launches,
    operator,
    step_number,
)
from otel_ascend.formats.profiler.trace import host_label
from otel_ascend.formats.sqlite import Database, ids, integers, opened
from otel_ascend.formats.tables import key_of
from otel_ascend.records import ABSENT

KIND, ANALYSIS = "database", "analysis"
_THREAD = "globalTid & 0xFFFFFFFF"
_QUEUE_AND_FRAMES = ("queue", "trace")  # in ENUM_API_TYPE


def kind_of(path: Path) -> str | None:
    with opened(path) as db:
        if db.has("STRING_IDS") and any(map(db.has, ("TASK", "PYTORCH_API", "CANN_API"))):
            return KIND
        return ANALYSIS if db.has("StepTraceTime") or db.has("CommAnalyzerTime") else None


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
        FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId) LEFT JOIN {ratios} USING (globalTaskId)
        WHERE startNs > 0 AND endNs >= startNs"""

    @functools.cache
    def number_of(strings: tuple[Any, ...]) -> int:
        name, type, core_name, *tensors = (db.text(string).strip('"') for string in strings)
        details = dict(zip(kernel_table.TENSORS.values(), tensors, strict=True))
        return source.operators[operator(name, type, core_name, details)]

    for start, end, task, stream, device, blocks, *rest in db.columns(query):
        strings, values = rest[: len(rest) - len(names)], rest[len(rest) - len(names) :]
        label = integers(list(map(number_of, zip(*strings, strict=True))))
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
    wanted = (
        "startNs",
        "endNs",
        "deviceId",
        "count",
        "dataType",
        "opName",
        "opType",
        "algType",
        "groupName",
    )
    query = (
        f"SELECT {db.select('COMMUNICATION_OP', *wanted)} FROM COMMUNICATION_OP WHERE startNs > 0"
    )
    data_types = db.enumeration("ENUM_HCCL_DATA_TYPE")
    for start, end, device, count, data_type, *strings in db.columns(query):
        label = source.operators.numbers(
            operator(name, type, "HCCL", {imported.ALGORITHM: algorithm, imported.GROUP: group})
            for name, type, algorithm, group in zip(
                *(map(db.text, s) for s in strings), strict=True
            )
        )
        sizes = [
            (n or 0) * element_bytes(data_types.get(t)) or ABSENT
            for n, t in zip(count, data_type, strict=True)
        ]
        columns = {core.DEVICE_ID: ids(device), core.BYTES: integers(sizes)}
        source.add(label, integers(start), integers(end), columns)


def _read_ranges(db: Database, profile: Profile, table: str, name: str, where: str = "1") -> None:
    @functools.cache
    def number_of(strings: tuple[Any, ...]) -> int:
        name, shapes, types, domain = map(db.text, strings)
        return (
            ABSENT
            if step_number(name) is not None
            else profile.host.labels[host_label(name, shapes, types, domain)]
        )

    naming = db.select(table, name, "inputShapes", "inputDtypes", "domainId")
    query = f"""SELECT CAST(startNs AS INT), CAST(endNs AS INT), {_THREAD}, {naming} FROM {table}
        WHERE CAST(endNs AS INT) >= CAST(startNs AS INT) AND {where}"""
    for start, end, thread, *strings in db.columns(query):
        label = integers(list(map(number_of, zip(*strings, strict=True))))
        profile.host.add(label, integers(start), integers(end), ids(thread))
        for row in np.flatnonzero(label == ABSENT).tolist():
            profile.marks.add(
                Mark(start[row], end[row], step_number(db.text(strings[0][row])) or 0)
            )


def _read_host(db: Database, profile: Profile) -> None:
    if db.has("MSTX_EVENTS"):
        _read_ranges(db, profile, "MSTX_EVENTS", "message")
    if not db.has("PYTORCH_API"):
        if db.has("CANN_API"):
            _read_ranges(db, profile, "CANN_API", "name")
        return
    left_out = [
        str(int(id))
        for id, name in db.enumeration("ENUM_API_TYPE").items()
        if name in _QUEUE_AND_FRAMES
    ]
    is_operator = f"coalesce({db.select('PYTORCH_API', 'type')}, 0) NOT IN ({','.join(left_out)})"
    _read_ranges(db, profile, "PYTORCH_API", "name", is_operator)
    for table in filter(db.has, ("TASK", "COMMUNICATION_OP") if db.has("CONNECTION_IDS") else ()):
        query = f"""SELECT CAST(PYTORCH_API.startNs AS INT), PYTORCH_API.{_THREAD},
            {db.select(table, "startNs", "streamId")} FROM PYTORCH_API
            JOIN CONNECTION_IDS ON CONNECTION_IDS.id = PYTORCH_API.connectionId
            JOIN {table} ON {table}.connectionId = CONNECTION_IDS.connectionId WHERE {is_operator}"""
        for time, thread, start, stream in db.columns(query):
            profile.host.launches.add(
                launches(integers(time), ids(thread), integers(start), ids(stream))
            )


def _read_memory(db: Database, profile: Profile) -> None:
    both = {imported.MEMORY_ALLOCATED: "totalAllocated", imported.MEMORY_RESERVED: "totalReserved"}
    tables = (
        ("MEMORY_RECORD", "component", both),
        ("NPU_MEM", "type", {imported.MEMORY_RESERVED: "hbm"}),
    )
    for table, holder, amounts in tables:
        wanted = db.select(
            table, "timestamp time_stamp timestampNs", "deviceId", holder, *amounts.values()
        )
        for time, device, holders, *values in (
            db.columns(f"SELECT {wanted} FROM {table}") if db.has(table) else ()
        ):
            devices, components = (
                ids(device),
                np.array([db.text(string).upper() for string in holders]),
            )
            for number, component in set(zip(devices.tolist(), components.tolist(), strict=True)):
                own = (devices == number) & (components == component)
                for metric, column in zip(amounts, values, strict=True):
                    if component != "DEVICE":
                        memory.add(
                            profile,
                            (number, metric, component),
                            integers(time)[own],
                            np.array(column, float)[own],
                        )


def read(file: File, profile: Profile) -> None:
    source, ranges = profile.source(KIND), len(profile.host.ranges)
    with opened(file.path) as db, source.one_file():
        before = len(source)
        if db.has("TASK") and db.has("COMPUTE_TASK_INFO"):
            _read_tasks(db, source)
        if db.has("COMMUNICATION_OP"):
            _read_collectives(db, source)
        if not ranges:
            _read_host(db, profile)
        if not profile.marks:
            steps = db.rows("STEP_TIME", "startNs", "endNs", "id")
            profile.marks |= {Mark(*map(int, step)) for step in steps if None not in step}
        if not profile.memory:
            _read_memory(db, profile)
        for rank, device in db.rows("RANK_DEVICE_MAP", "rankId", "deviceId"):
            if rank is not None and device is not None and int(rank) >= 0:
                profile.ranks_by_device[int(device)] = int(rank)
        for (name,) in db.rows("HOST_INFO", "hostName"):
            profile.host_name = name
    counts = {"steps": len(profile.marks), "kernels": len(source) - before}
    file.count(counts | {"host operators": len(profile.host.ranges) - ranges})


def read_analysis(file: File, profile: Profile) -> None:
    with opened(file.path) as db:
        if not profile.breakdowns:
            for device, step, *spent in db.rows(
                "StepTraceTime", "deviceId", "step", *step_tables.BREAKDOWN
            ):
                key = (
                    ABSENT if device is None else int(device),
                    int(step) if str(step).isdigit() else ABSENT,
                )
                profile.breakdowns[key] = Breakdown(*(round((us or 0) * 1000) for us in spent))
        links = defaultdict(list)
        naming = ("hccl_op_name", "group_name", "step")
        for *key, size, bandwidth, kind in db.rows(
            "CommAnalyzerBandwidth", *naming, "transit_size", "bandwidth", "transport_type"
        ):
            links[tuple(key)].append(Link(size, bandwidth, kind))
        if not profile.source(communication.KIND):
            rows = db.rows(
                "CommAnalyzerTime", *naming, "start_timestamp", "elapse_time", "wait_time"
            )
            communication.add(
                profile,
                (Transfer(*row, links[row[:3]]) for row in rows if not row[0].startswith("Total")),
            )
    file.remark = "computing, communication and free time, and bandwidth"
