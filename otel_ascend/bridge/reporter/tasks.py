"""Timed tasks: whole ones, and the starts and ends in the hardware scheduler's log (HWTS)."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from otel_ascend.bridge.reporter.descriptions import MAX_STREAM, MAX_TASK
from otel_ascend.bridge.reporter.framing import Rows, layout
from otel_ascend.records import ABSENT, Ints

TICK_NS = 10
MAX_TICKS = 1 << 56
ID_SPAN = 1 << 16  # the device's task ids have 16 bits
START, END = 0, 1  # the low three bits of `flags`; other kinds are about blocks
HWTS_MAGIC = 0x6BD3
HWTS = layout(
    64, flags=(0, "u1"), magic=(2, "<u2"), task=(6, "<u2"), ticks=(8, "<u8"), stream=(16, "<u4")
)

TASK = np.dtype(
    [
        ("task", "u4"),
        ("stream", "i4"),
        ("start", "i8"),
        ("end", "i8"),  # ABSENT if the log lacks its start or its end
        ("turn", "i8"),  # its place among the calls, which tells which name was in force
        ("laps", "i4"),  # how often its stream's ids had wrapped
        ("logged", "?"),  # from the log, which also holds what is no kernel
    ]
)


def task_rows(task: Rows, stream: Rows, start: Ints, end: Ints) -> Rows:
    rows = np.zeros(len(task), TASK)
    rows["task"], rows["stream"], rows["start"], rows["end"] = task, stream, start, end
    return rows


def decode_tasks(payload: bytes) -> tuple[Rows, int]:
    """The possible rows of a TASKS frame, and the number of the others."""
    columns = np.frombuffer(payload, "<i8").reshape(4, -1)
    task, stream, start, end = columns
    good = (columns.min(axis=0) >= 0) & (task <= MAX_TASK) & (stream <= MAX_STREAM) & (end >= start)
    return task_rows(*columns[:, good]), int((~good).sum())


def valid_hwts(rows: Rows) -> NDArray[np.bool_]:
    kind = rows["flags"] & 7
    possible = (rows["ticks"] < MAX_TICKS) & (rows["stream"] <= MAX_STREAM)
    return np.asarray((rows["magic"] == HWTS_MAGIC) & ((kind > END) | possible))


@dataclass
class Pairing:
    """Matches each end with the latest start of the same stream and task."""

    _open: Rows = field(default_factory=lambda: np.zeros(0, TASK))

    def feed(self, log: Rows) -> Rows:
        log = log[log["flags"] & 7 <= END]
        time = log["ticks"].astype(np.int64) * TICK_NS
        ends = np.where(log["flags"] & 7 == END, time, ABSENT)
        rows = np.concatenate([self._open, task_rows(log["task"], log["stream"], time, ends)])
        rows["logged"] = True
        key = rows["stream"].astype(np.int64) << 32 | rows["task"]
        order = np.argsort(key, kind="stable")
        key, time, is_end = key[order], rows["start"][order], rows["end"][order] != ABSENT
        followed = np.append(key[1:] == key[:-1], False)[: len(key)]
        paired = np.flatnonzero(followed[:-1] & ~is_end[:-1] & is_end[1:] & (time[1:] >= time[:-1]))
        rows["end"] = ABSENT
        rows["end"][order[paired]] = time[paired + 1]
        running = ~followed & ~is_end
        settled = ~running
        settled[paired + 1] = False
        self._open = rows[np.sort(order[running])][-ID_SPAN:]
        done: Rows = rows[np.sort(order[settled])]
        return done


@dataclass
class Laps:
    """Counts the wraps of each stream's ids. A graph that spans one goes back over it each step."""

    _last: dict[int, tuple[int, int]] = field(default_factory=dict)

    def count(self, rows: Rows) -> None:
        order = np.argsort(rows["stream"], kind="stable")
        streams, firsts = np.unique(rows["stream"][order], return_index=True)
        if len(self._last) > ID_SPAN:
            self._last.clear()
        for stream, own in zip(streams.tolist(), np.split(order, firsts[1:]), strict=False):
            ids = rows["task"][own].astype(np.int64)
            last_id, laps = self._last.get(stream, (ids[0], 0))
            jump = np.diff(ids, prepend=last_id)
            wrapped = (np.abs(jump) > ID_SPAN * 3 // 4) & (np.abs(jump) < ID_SPAN)
            counts = laps - np.cumsum(np.sign(jump) * wrapped)
            rows["laps"][own] = counts
            self._last[stream] = int(ids[-1]), int(counts[-1])
