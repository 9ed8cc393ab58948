"""`trace_view.json` and msprof's timelines: host operators, device tasks and the flows between.

A process is named only somewhere in the middle, so events are sorted out once all are read.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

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
_NO_ARGS = Args()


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


def _instants(events: Sequence[Event]) -> Ints:
    return times.instants(pa.array([str(event.ts).strip() for event in events], pa.string()))


def _whole_numbers(values: Sequence[Any]) -> Ints:
    try:
        return np.array(values, np.int64)
    except (TypeError, ValueError, OverflowError):
        found = (re.search(r"\d{1,18}", str(value)) for value in values)  # such as `Stream 2`
        return np.array([int(match[0]) if match else ABSENT for match in found], np.int64)


class _Trace:
    def __init__(self) -> None:
        self.sorts: Index[tuple[Any, ...]] = Index()
        self.spans: Spool[Batch[Any]] = Spool()
        self.launches: Spool[Ranges] = Spool()
        self.processes: dict[Any, str] = {}
        self.devices: dict[Any, int] = {}
        self._half_flows: dict[Any, Event] = {}

    def add(self, events: list[Event]) -> None:
        others = [event for event in events if event.ph != "X" and event.ph != "C"]
        self._add_flows([event for event in others if event.cat == "async_npu"])
        for event in [event for event in others if event.ph == "M" and event.args]:
            self._add_metadata(event, event.args or _NO_ARGS)
        # An event with a transport is one task inside a collective.
        spans = [
            event
            for event in events
            if event.ph == "X"
            and event.cat not in _LEFT_OUT
            and not (event.args and event.args.transport)
        ]
        if spans:
            self._add_spans(spans)

    def _add_metadata(self, event: Event, args: Args) -> None:
        if event.name == "process_name":
            self.processes[event.pid] = str(args.name)
        elif device := re.fullmatch(r"NPU (\d{1,9})", str(args.labels)):
            self.devices[event.pid] = int(device[1])

    def _add_spans(self, events: list[Event]) -> None:
        args = [event.args or _NO_ARGS for event in events]
        label = self.sorts.numbers(
            [
                (
                    e.pid,
                    e.name or "",
                    e.cat,
                    a.task_type,
                    str(a.shapes),
                    str(a.types),
                    a.alg_type,
                    a.data_type,
                    a.domain,
                )
                for e, a in zip(events, args, strict=True)
            ]
        )
        start = _instants(events)
        end = start + times.durations(np.array([event.dur for event in events], float))
        numbers = [a.count or ABSENT if a.task_id is None else a.task_id for a in args]
        columns = {
            "tid": _whole_numbers([e.tid for e in events]),
            "number": _whole_numbers(numbers),
        }
        self.spans.add(Batch(NOBODY, (), label, label, start, end, columns))

    def _add_flows(self, events: list[Event]) -> None:
        hosts, kernels = [], []
        for event in events:
            other = self._half_flows.pop(event.id, None)
            if other is None or other.ph == event.ph:
                self._half_flows[event.id] = event
            else:
                hosts.append(other if other.ph == "s" else event)
                kernels.append(event if other.ph == "s" else other)
        if hosts:
            thread, stream = (_whole_numbers([e.tid for e in ends]) for ends in (hosts, kernels))
            self.launches.add(launches(_instants(hosts), thread, _instants(kernels), stream))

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
    # Under a framework's operators, the calls into CANN would only repeat them.
    with_cann = not any(map(trace.is_framework, sorts))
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
    source = profile.source(KIND)
    with source.one_file():
        counts = _sort_out(trace, profile) if trace.sorts else {}
    source.cut |= events.cut
    if any(counts.values()):
        file.count(counts, cut=events.cut)
    elif events.cut:
        raise UserError("it is cut off before its first step, operator or kernel")
    else:
        file.skip("a trace with no steps, operators or Ascend kernels")
