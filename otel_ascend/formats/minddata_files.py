"""The three files of MindSpore's dataset profiler, each parsed into arrays."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from otel_ascend.errors import UserError
from otel_ascend.formats.base import text_of
from otel_ascend.records import Floats

T = TypeVar("T")
Series = dict[str, list[float] | None]
# A line of an iterator file is `kind extra batch value [time]`.
KIND, EXTRA, BATCH, VALUE, TIME = range(5)
DURATION, DEPTH = 0, 1


class OperatorUse(msgspec.Struct):
    op_id: int
    metrics: Series | None = None


class Utilization(msgspec.Struct):
    cpu_processor_num: int
    time_stamp: list[float]
    sampling_interval: float = 1000
    device_info: Series | None = None
    process_info: Series | None = None
    op_info: list[OperatorUse] | None = None
    process_memory_info: Series | None = None
    system_memory_info: Series | None = None


class Queue(msgspec.Struct):
    length: int = 0
    size: list[float] = []


class Queues(msgspec.Struct):
    output_queue: Queue | None = None


class Operator(msgspec.Struct):
    op_id: int
    op_type: str
    num_workers: int = 1
    children: list[int] | None = None
    metrics: Queues | None = None

    @property
    def queue(self) -> Queue:
        return (self.metrics and self.metrics.output_queue) or Queue()


class Pipeline(msgspec.Struct):
    op_info: list[Operator]
    sampling_interval: float = 1000

    def from_source(self) -> list[Operator]:
        """Each operator after those that feed it."""
        left = {operator.op_id: operator for operator in self.op_info}
        fed = {child for operator in self.op_info for child in operator.children or ()}
        stack = sorted(left, key=lambda op_id: op_id not in fed)
        order = []
        while stack:
            if operator := left.pop(stack.pop(), None):
                order.append(operator)
                stack += operator.children or ()
        return order[::-1]


def read_json(path: Path, kind: type[T]) -> T:
    return msgspec.json.decode(text_of(path.read_bytes()), type=kind)


def read_lines(path: Path) -> Floats:
    """Rows of five numbers. The oldest files have no times, which read as NaN."""
    text = re.sub(r'[,;"]', " ", text_of(path.read_bytes()))
    rows = [words for line in text.splitlines() if (words := line.split())]
    rows = rows[next((at for at, row in enumerate(rows) if row[0].isdigit()), len(rows)) :]
    if len(rows) > 1 and len(rows[-1]) <= len(rows[0]) and _cut_short(rows[-1], rows[-2]):
        rows.pop()
    if not rows or {len(row) for row in rows} not in ({4}, {5}):
        raise UserError("its lines must each hold 4 or 5 numbers: kind, extra, batch, value, time")
    table = np.array(rows, float)
    if not (np.abs(table) < 9e12).all():
        raise UserError("it holds a number that is no count or time in milliseconds")
    return np.pad(table, ((0, 0), (0, 5 - table.shape[1])), constant_values=np.nan)


def _cut_short(last: Sequence[str], before: Sequence[str]) -> bool:
    return len(last) < len(before) or (len(last) > TIME and len(last[TIME]) < len(before[TIME]))


def series(group: Mapping[str, list[float] | None] | None, key: str, ticks: int) -> Floats:
    """One value for each tick, or NaN. A series one short of the ticks lacks the first."""
    values = np.array((group or {}).get(key) or (), float)
    if len(values) == ticks - 1:
        values = np.append(np.nan, values)
    return np.append(values, np.full(ticks, np.nan))[:ticks]


def machine_series(document: Utilization) -> dict[str, Floats]:
    """In newer files each tick has two entries, of which the first is real.

    User and system time are cut to the number of ticks even so, and cover half the capture.
    """
    info, ticks = document.device_info or {}, len(document.time_stamp)
    doubled = len(info.get("idle_utilization") or ()) >= max(2 * ticks - 1, ticks + 1)
    found = {}
    for key, values in info.items():
        name = "runnable_process" if key == "runable_processes" else key
        real = [*(values or [])[::2], *[np.nan] * ticks] if doubled else values
        found[name] = series({key: real}, key, ticks)
    return found
