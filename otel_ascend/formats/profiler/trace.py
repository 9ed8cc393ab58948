"""`trace_view.json` and msprof's timelines: host operators, device tasks and the flows between.

A process is named only somewhere in the middle, so events are sorted out once all are read.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_ascend.catalog import core, imported
from otel_ascend.errors import UserError
from otel_ascend.formats import times
from otel_ascend.formats.base import File
from otel_ascend.formats.profiler.communication import element_bytes
from otel_ascend.formats.profiler.events import Args, Event, Events
from otel_ascend.formats.profiler.profile import (
    NOBODY,
    Mark,
    Profile,
    is_kernel,
    known,
    launches,
    operator,
    step_number,
)
from otel_ascend.formats.spool import Index, Spool
from otel_ascend.records import ABSENT, Batch, Ints, Label, Operator, Ranges

KIND = "trace"
_LEFT_OUT = frozenset(("python_function", "stack", "enqueue", "dequeue"))
_DERIVED = ("Overlap Analysis", "Scope Layer")
_NO_ARGS = Args()
_WAITING_CELLS = 40_000


class _Sort(NamedTuple):
    """What events have in common."""

    pid: Any
    name: str
    cat: str | None
    task_type: str | None
    shapes: str
    types: str
    algorithm: str | None
    data_type: Any
    domain: Any


def _instants(microseconds: Sequence[Any]) -> Ints:
    try:
        text = pa.array(microseconds, pa.string())
    except pa.ArrowTypeError:  # whole numbers
        text = pa.array(map(str, microseconds), pa.string())
    return times.instants(pc.ascii_trim_whitespace(text))


def _whole_numbers(values: Sequence[Any]) -> Ints:
    try:
        return np.array(values, np.int64)
    except (TypeError, ValueError, OverflowError):
        found = (re.search(r"\d{1,18}", str(value)) for value in values)  # such as `Stream 2`
        return np.array([int(match[0]) if match else ABSENT for match in found], np.int64)


class _Trace:
    """Rows wait as flat lists, so that decoded events die while they are still in the cache."""

    def __init__(self) -> None:
        self.sorts: Index[tuple[Any, ...]] = Index()
        self.spans: Spool[Batch[Any]] = Spool()
        self.launches: Spool[Ranges] = Spool()
        self.processes: dict[Any, str] = {}
        self.devices: dict[Any, int] = {}
        self._unwanted: set[Any] = set()  # processes
        self._half_flows: dict[Any, tuple[str, Any, Any]] = {}
        self._span_cells: list[Any] = []
        self._flow_cells: list[Any] = []

    def add(self, events: list[Event]) -> None:
        sorts, cells, unwanted = self.sorts, self._span_cells, self._unwanted
        for e in events:
            if e.ph == "X":
                a = e.args or _NO_ARGS
                # An event with a transport is one task inside a collective.
                if e.pid in unwanted or a.transport or e.cat in _LEFT_OUT:
                    continue
                sort = (
                    e.pid,
                    e.name or "",
                    e.cat,
                    a.task_type,
                    f"{a.shapes}",
                    f"{a.types}",
                    a.alg_type,
                    a.data_type,
                    a.domain,
                )
                number = a.count or ABSENT if a.task_id is None else a.task_id
                cells += (sorts[sort], e.ts, e.dur, e.tid, number)
            elif e.cat == "async_npu":
                self._add_flow(e)
            elif e.ph == "M" and e.args:
                self._add_metadata(e, e.args)
        if len(cells) + len(self._flow_cells) > _WAITING_CELLS:
            self.flush()

    def _add_metadata(self, event: Event, args: Args) -> None:
        if event.name == "process_name":
            name = self.processes[event.pid] = str(args.name)
            if name in _DERIVED or (name == "CANN" and self.has_framework()):
                self._unwanted.add(event.pid)
        elif device := re.fullmatch(r"NPU (\d{1,9})", str(args.labels)):
            self.devices[event.pid] = int(device[1])

    def _add_flow(self, event: Event) -> None:
        this, other = (event.ph, event.ts, event.tid), self._half_flows.pop(event.id, None)
        if other is None or other[0] == event.ph:
            self._half_flows[event.id] = this
        else:
            self._flow_cells += other + this if other[0] == "s" else this + other

    def flush(self) -> None:
        if self._span_cells:
            sort, ts, duration, tid, number = (self._span_cells[i::5] for i in range(5))
            label, start = np.array(sort), _instants(ts)
            end = start + times.durations(np.array(duration, float))
            columns = {"tid": _whole_numbers(tid), "number": _whole_numbers(number)}
            self.spans.add(Batch(NOBODY, (), label, label, start, end, columns))
        if self._flow_cells:
            _, time, thread, _, begin, stream = (self._flow_cells[i::6] for i in range(6))
            host = _instants(time), _whole_numbers(thread)
            self.launches.add(launches(*host, _instants(begin), _whole_numbers(stream)))
        self._span_cells, self._flow_cells = [], []

    def has_framework(self) -> bool:
        """Under a framework's operators, the calls into CANN would only repeat them."""
        return any(self.is_framework(_Sort._make(sort)) for sort in self.sorts)

    def operator_of(self, sort: _Sort) -> Operator | None:
        if sort.task_type is not None:
            found = is_kernel(sort.name, sort.task_type)
            core_name = "" if sort.task_type == "Other" else sort.task_type
            return operator(sort.name, "", core_name, {}) if found else None
        if sort.algorithm or self.processes.get(sort.pid) in ("HCCL", "Communication"):
            return operator(sort.name, "", "HCCL", {imported.ALGORITHM: sort.algorithm})
        return None

    def is_framework(self, sort: _Sort) -> bool:
        process = self.processes.get(sort.pid)
        return sort.cat in ("cpu_op", "user_annotation", "GC") or process in ("MindSpore", "CPU OP")

    def label_of(self, sort: _Sort, with_cann: bool) -> Label | None:
        process = self.processes.get(sort.pid)
        marked = sort.domain is not None and process != "Ascend Hardware"
        if not (self.is_framework(sort) or marked or (with_cann and process == "CANN")):
            return None
        return host_label(sort.name, sort.shapes, sort.types, sort.domain)


def host_label(name: str, shapes: str | None, types: str | None, domain: object = None) -> Label:
    tensors = {imported.INPUT_SHAPES: shapes, imported.INPUT_TYPES: types}
    details = {key: re.sub(r"[\r\n]", "", text or "").rstrip(";") for key, text in tensors.items()}
    return Label(name, known({**details, core.DOMAIN: str(domain or "")}))


def _step_of(sort: _Sort) -> int:
    iteration = sort.cat == "Iteration Time" and re.search(r"\d{1,15}$", sort.name)
    return int(iteration[0]) if iteration else step_number(sort.name)


def _sort_out(trace: _Trace, profile: Profile) -> dict[str, int]:
    sorts, source, host = list(map(_Sort._make, trace.sorts)), profile.source(KIND), profile.host
    with_cann = not trace.has_framework()
    steps = np.array([_step_of(sort) for sort in sorts])
    operators = np.array(
        [source.operators[op] if (op := trace.operator_of(s)) else ABSENT for s in sorts]
    )
    labels = np.array(
        [host.labels[label] if (label := trace.label_of(s, with_cann)) else ABSENT for s in sorts]
    )
    labels[(steps != ABSENT) | (operators != ABSENT)] = ABSENT
    devices = np.array([trace.devices.get(sort.pid, ABSENT) for sort in sorts])
    is_task = np.array([sort.task_type is not None for sort in sorts])
    sizes = np.array([element_bytes(str(sort.data_type)) for sort in sorts])
    marks, before = set(), (len(source), len(host.ranges))
    for page in trace.spans.pages:
        spans = trace.spans.load(page)
        sort, tid, number = spans.label, spans.columns["tid"], spans.columns["number"]
        size = number * sizes[sort]
        columns = {
            core.TASK_ID: np.where(is_task[sort], number, ABSENT),
            core.STREAM_ID: np.where(is_task[sort], tid, ABSENT),
            core.DEVICE_ID: devices[sort],
            core.BYTES: np.where(size > 0, size, ABSENT),
        }
        source.add(operators[sort], spans.start_ns, spans.end_ns, columns)
        host.add(labels[sort], spans.start_ns, spans.end_ns, tid)
        for row in np.flatnonzero(steps[sort] != ABSENT).tolist():
            start, end = int(spans.start_ns[row]), int(spans.end_ns[row])
            marks.add(Mark(start, end, int(steps[sort[row]])))
    for page in trace.launches.pages:
        host.launches.add(trace.launches.load(page))
    profile.marks |= marks
    host.ranges.repeats |= 0 < before[1] < len(host.ranges)
    kernels, ranges = len(source) - before[0], len(host.ranges) - before[1]
    return {"steps": len(marks), "kernels": kernels, "host operators": ranges}


def read(file: File, profile: Profile) -> None:
    trace, events = _Trace(), Events(file)
    for some in events:
        trace.add(some)
    trace.flush()
    source = profile.source(KIND)
    with source.one_file():
        counts = _sort_out(trace, profile) if trace.sorts else {}
    source.cut |= events.cut
    profile.boot_ns = events.base_ns() or profile.boot_ns
    if profile.rank is None:
        profile.rank = events.setting(rb'"distributedInfo"\s*:\s*\{[^{}]*"rank"')
    if any(counts.values()):
        file.count(counts, cut=events.cut)
    elif events.cut:
        raise UserError("it is cut off before its first step, operator or kernel")
    else:
        file.skip("a trace with no steps, operators or Ascend kernels")
