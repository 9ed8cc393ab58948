"""Writes a recording's CPU samples as MindSpore's dataset profiler would."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog import Metric
from otel_ascend.catalog import host as names
from otel_ascend.errors import UserError
from otel_ascend.otlp.summary import Summary
from otel_ascend.otlp.tables import read_rows
from otel_ascend.records import Floats, Ints

# One origin's rows of the sample table, by a metric's name and the values of its attributes.
Table: TypeAlias = dict[tuple[str, ...], NDArray[Any]]
_METRICS = {value.name: value for value in vars(names).values() if isinstance(value, Metric)}
_MODES = {"user_utilization": "user", "sys_utilization": "system"}
_MEGABYTE = 1 << 20


def _tables(folder: Path, summary: Summary) -> dict[int, Table]:
    wanted = [at for at, series in enumerate(summary.series) if series.metric in _METRICS]
    segments = [rows[np.isin(rows["series"], wanted)] for rows in read_rows(folder, "samples")]
    tables: dict[int, Table] = defaultdict(dict)
    if segments:
        rows = np.concatenate(segments)
        rows = rows[np.lexsort((rows["time_ns"], rows["series"]))]
        indexes, starts = np.unique(rows["series"], return_index=True)
        for index, own in zip(indexes.tolist(), np.split(rows, starts[1:]), strict=False):
            series = summary.series[index]
            labels = (series.attributes.get(key, "") for key in _METRICS[series.metric].attributes)
            tables[series.origin][(series.metric, *labels)] = own
    return tables


def _ticks(table: Table, *metrics: Metric) -> Ints:
    kinds = {metric.name for metric in metrics}
    times = [rows["time_ns"] for key, rows in table.items() if key[0] in kinds]
    return np.unique(np.concatenate(times)) if times else np.zeros(0, np.int64)


class _Columns:
    """An origin's series, with a value for each of a rank's ticks."""

    def __init__(self, table: Table, ticks: Ints) -> None:
        self.table, self._ticks = table, ticks

    def levels(self, metric: Metric, *labels: str) -> Floats:
        """The latest reading at each tick, or 0 before the first."""
        rows = self.table.get((metric.name, *labels))
        if rows is None:
            return np.zeros(len(self._ticks))
        found = np.searchsorted(rows["time_ns"], self._ticks, "right")
        return np.asarray(np.append(0.0, rows["value"])[found])

    def rises(self, metric: Metric, *labels: str) -> Floats:
        levels = self.levels(metric, *labels)
        return np.diff(levels, prepend=levels[0])

    def percent(self, metric: Metric, *labels: str, cores: int = 1) -> list[int]:
        """It ends where its series does. The first tick is a baseline, and reads 0."""
        seconds = np.append(1.0, np.diff(self._ticks) / 1e9)
        rows = self.table.get((metric.name, *labels))
        known = self._ticks <= (0 if rows is None else rows["time_ns"][-1])
        return _whole((100 * self.rises(metric, *labels) / seconds / cores)[known])

    def use(self, metric: Metric, *labels: str) -> dict[str, list[int]]:
        return {key: self.percent(metric, *labels, mode) for key, mode in _MODES.items()}

    def megabytes(self, **series: tuple[Any, ...]) -> dict[str, list[float]]:
        return {
            key: (self.levels(metric, *labels) / _MEGABYTE).round(2).tolist()
            for key, (metric, *labels) in series.items()
            if (metric.name, *labels) in self.table
        }


def _whole(values: Floats) -> list[int]:
    return list(np.rint(values).astype(int).tolist())


def _machine(machine: _Columns) -> dict[str, Any]:
    cores = int(machine.levels(names.CPU_COUNT).max()) or 1
    modes = _MODES | {"io_utilization": "iowait", "idle_utilization": "idle"}
    runnable = _whole(machine.levels(names.RUNNABLE, "running"))
    memory = machine.megabytes(
        total_sys_memory_mbytes=(names.SYSTEM_MEMORY_LIMIT,),
        used_sys_memory_mbytes=(names.SYSTEM_MEMORY, "used"),
    )
    if len(memory) == 2:
        total, used = memory.values()
        memory["available_sys_memory_mbytes"] = np.subtract(total, used).round(2).tolist()
    return {
        "cpu_processor_num": cores,
        "device_info": {
            **{k: machine.percent(names.SYSTEM_CPU_TIME, m, cores=cores) for k, m in modes.items()},
            "context_switch_count": _whole(machine.rises(names.CONTEXT_SWITCHES)),
            "runnable_process": runnable,
            "runable_processes": runnable,  # as the first versions spelt it
        },
        "system_memory_info": memory,
    }


def _documents(rank: _Columns, machine: _Columns, ticks: Ints) -> dict[str, dict[str, Any]]:
    interval = max(round(float(np.median(np.diff(ticks))) / 1e6), 1)
    listed = (key[1] for key in rank.table if key[0] == names.STAGE_WORKERS.name)
    timed = [key[1] for key in rank.table if key[0] == names.STAGE_CPU_TIME.name]
    stages = list(dict.fromkeys([*listed, *timed]))[::-1]  # Operator 0 is the last in line.
    utilization = {
        "sampling_interval": interval,
        "time_stamp": (ticks // 1_000_000).tolist(),
        **_machine(machine),
        "process_info": rank.use(names.PROCESS_CPU_TIME),
        "process_memory_info": rank.megabytes(
            rss_mbytes=(names.PROCESS_MEMORY,),
            vss_mbytes=(names.PROCESS_VIRTUAL,),
            pss_mbytes=(names.PROCESS_PROPORTIONAL,),
        ),
        "op_info": [
            {"op_id": op_id, "metrics": rank.use(names.STAGE_CPU_TIME, stage)}
            for op_id, stage in enumerate(stages)
            if stage in timed
        ],
    }
    operators = [_operator(rank, op_id, stage) for op_id, stage in enumerate(stages)]
    return {
        "minddata_cpu_utilization": utilization,
        "pipeline_profiling": {"sampling_interval": interval, "op_info": operators},
    }


def _operator(rank: _Columns, op_id: int, stage: str) -> dict[str, Any]:
    queue = {
        "length": int(rank.levels(names.STAGE_QUEUE_LIMIT, stage).max()),
        "size": _whole(rank.levels(names.STAGE_QUEUE, stage)),
    }
    return {
        "op_id": op_id,
        "op_type": stage,
        "num_workers": int(rank.levels(names.STAGE_WORKERS, stage).max()),
        "metrics": {"output_queue": queue} if queue["length"] else None,
    }


def write_minddata(nodes: Iterable[tuple[Path, Summary]], out: Path) -> list[Path]:
    """Two files for each rank. A rank that was restarted has its later launches in subfolders."""
    written = []
    launches: Counter[int] = Counter()
    for folder, summary in nodes:
        tables = _tables(folder, summary)
        machines = [(_ticks(table, names.SYSTEM_CPU_TIME), table) for table in tables.values()]
        for index, table in tables.items():
            rank = summary.origins[index].rank
            ticks = _ticks(table, names.PROCESS_CPU_TIME, names.STAGE_CPU_TIME)
            if rank is None or len(ticks) < 2:
                continue
            machine = max(machines, key=lambda pair: int(np.isin(ticks, pair[0]).sum()))[1]
            documents = _documents(_Columns(table, ticks), _Columns(machine, ticks), ticks)
            launches[rank] += 1
            home = out if launches[rank] == 1 else out / f"launch-{launches[rank]}"
            for name, document in documents.items():
                written.append(path := home / f"{name}_{rank}.json")
                try:
                    home.mkdir(parents=True, exist_ok=True)
                    path.write_text(json.dumps(document))
                except OSError as error:
                    raise UserError(f"cannot write {path}: {error.strerror}") from None
    if not written:
        raise UserError("no rank has two CPU samples: run for longer, or raise --cpu-sample-rate")
    return written
