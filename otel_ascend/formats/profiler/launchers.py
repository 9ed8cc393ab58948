"""Finds the host operator that launched each kernel."""

import numpy as np

from otel_ascend.catalog import core, imported
from otel_ascend.formats.profiler.profile import KERNEL_START, NOBODY, Host, known
from otel_ascend.formats.profiler.schedule import Marks
from otel_ascend.formats.spool import Cursor, Index, Spool, windows
from otel_ascend.records import ABSENT, Ints, Kernels, Operator, Ranges, concatenate


def innermost(start: Ints, end: Ints, times: Ints) -> Ints:
    """For each time, the index of the latest of these nested ranges around it, or ABSENT."""
    order = np.lexsort((-end, start))
    start, end = start[order], np.append(end[order], np.iinfo(np.int64).max)  # [-1] stops a climb
    parent = np.arange(len(start)) - 1
    rows = np.arange(len(start))
    while len(rows := rows[end[parent[rows]] < end[rows]]):
        parent[rows] = parent[parent[rows]]
    found = start.searchsorted(times, "right") - 1
    rows = np.arange(len(times))
    while len(rows := rows[end[found[rows]] < times[rows]]):
        found[rows] = parent[found[rows]]
    return np.asarray(np.append(order, ABSENT)[found])


def _labels_around(ranges: Ranges, launches: Ranges) -> Ints:
    found, threads = np.full(len(launches), ABSENT), launches.columns[core.THREAD_ID]
    for thread in np.unique(threads):
        own, asked = ranges.take(ranges.columns[core.THREAD_ID] == thread), threads == thread
        rows = innermost(own.start_ns, own.end_ns, launches.start_ns[asked])
        found[asked] = np.append(own.label, ABSENT)[rows]
    return found


def launched_kernels(host: Host, marks: Marks) -> Spool[Kernels]:
    """Rows that say only of a kernel when it began, who launched it and in which step."""
    names: Index[str] = Index()
    nameless = names[""]
    name_of = np.append(names.numbers(label.name for label in host.labels), nameless)
    in_namespace = np.array(["::" in name for name in names])  # `aten::addmm`, not `aclnnAddmm`
    operators: Index[Operator] = Index()
    spool: Spool[Kernels] = Spool()
    range_cursor, launch_cursor = Cursor(host.ranges), Cursor(host.launches)
    running: list[Ranges] = []
    for begin, end in windows([host.ranges, host.launches]) if host.launches else ():
        if fresh := range_cursor.between(begin, end):
            running.append(fresh)
        ranges = concatenate(running) if running else None
        running = [ranges.take(ranges.end_ns >= end)] if ranges else []
        if not (launches := launch_cursor.between(begin, end)):
            continue
        call = launcher = np.full(len(launches), nameless)
        if ranges:
            call = name_of[_labels_around(ranges, launches)]
            launcher = name_of[
                _labels_around(ranges.take(in_namespace[name_of[ranges.label]]), launches)
            ]
        pairs, index = np.unique(launcher * len(names) + call, return_inverse=True)
        described = (
            _describe(*(names.items_by_number[n] for n in divmod(pair, len(names))))
            for pair in pairs.tolist()
        )
        label, start = operators.numbers(described)[index], launches.columns[KERNEL_START]
        step, columns = (
            marks.number_at(launches.start_ns),
            {core.STREAM_ID: launches.columns[core.STREAM_ID]},
        )
        spool.add(Kernels(NOBODY, operators.items_by_number, label, step, start, start, columns))
    return spool


def _describe(launcher: str, call: str) -> Operator:
    details = {
        imported.LAUNCHER: launcher or call,
        imported.LAUNCH_CALL: call if launcher not in ("", call) else "",
    }
    return Operator("", attributes=known(details))
