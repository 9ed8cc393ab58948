"""What the files of one capture say, gathered before any of it becomes records.

Until then a batch's `step` holds the file's step numbers, and its origin is a placeholder.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_ascend.bridge.names import carries_collective
from otel_ascend.catalog import Metric, core
from otel_ascend.formats.spool import Index, Spool
from otel_ascend.records import (
    ABSENT,
    NO_STEP,
    Ints,
    Kernels,
    Label,
    Operator,
    Origin,
    Pairs,
    Ranges,
    Value,
)

NOBODY = Origin("")
KERNEL_START = "kernel_start_ns"  # a column of `Host.launches`
_STEP_NAME = re.compile(r"ProfilerStep#(\d{1,15})$")


def known(attributes: Mapping[str, Value | None]) -> Pairs:
    return tuple([(k, v) for k, v in attributes.items() if v and v not in ("N/A", "NULL")])


class Source:
    """The kernels according to one kind of file. Up to six kinds hold the same ones."""

    def __init__(self) -> None:
        self.operators: Index[Operator] = Index()
        self.tasks: Spool[Kernels] = Spool()
        self.collectives: Spool[Kernels] = Spool()
        self.devices: set[int] = set()
        self.cut = False
        self._is_collective = np.zeros(0, bool)

    def __len__(self) -> int:
        return len(self.tasks) + len(self.collectives)

    def add(
        self,
        label: Ints,
        start_ns: Ints,
        end_ns: Ints,
        columns: Mapping[str, NDArray[Any]],
        step: Ints | None = None,
    ) -> None:
        """Rows whose label is ABSENT are no kernels, and are left out."""
        operators = self.operators.items_by_number
        if not operators:
            return
        new = [is_collective(operator) for operator in operators[len(self._is_collective) :]]
        self._is_collective = np.append(self._is_collective, np.array(new, bool))
        step = np.full(len(label), NO_STEP) if step is None else step
        batch = Kernels(NOBODY, operators, label, step, start_ns, end_ns, columns)
        collective = self._is_collective[label]
        tasks = batch.take(~collective & (label != ABSENT))
        self.devices.update(np.unique(tasks.columns.get(core.DEVICE_ID, ABSENT)).tolist())
        self.tasks.add(tasks)
        self.collectives.add(batch.take(collective & (label != ABSENT)))

    @contextmanager
    def one_file(self) -> Iterator[None]:
        """Adds all of a file or, if it proves broken, nothing. Files may repeat each other."""
        before = [(spool, len(spool.pages)) for spool in (self.tasks, self.collectives)]
        try:
            yield
        except BaseException:
            for spool, pages in before:
                del spool.pages[pages:]
            raise
        for spool, pages in before:
            spool.repeats |= 0 < pages < len(spool.pages)


def is_collective(operator: Operator) -> bool:
    return operator.communication and not carries_collective(operator.name)


def operator(name: str, type: str, core_name: str, details: Mapping[str, Value | None]) -> Operator:
    communication = (
        core_name.upper() in ("HCCL", "COMMUNICATION", "HCCL_AI_CPU")
        or name.rpartition("/")[2].startswith("hcom_")
        or carries_collective(name)
    )
    attributes = known({core.CORE: core_name, **details})
    return Operator("" if type in ("N/A", "0") else type, name, communication, attributes)


_CORE = re.compile(r"AI_?(CORE|CPU|VEC)|AI[CV]|MIX|DSA|DVPP|SIMT")
_CONTROL = re.compile(
    r"EVENT|NOTIFY|MEMCO?PY|MEMSET_|DMA|PLACE_HOLDER|(WRITE|WAIT).(VALUE|BACK)|PROFIL|REDUCE_(ASYNC|INLINE)"
    r"|LABEL_|STREAM_|MODEL_|MSTX|N/A|INVALID"
)


def is_kernel(name: str, task_type: str) -> bool:
    """Tells kernels from the copies, events and notifies that share their streams."""
    if name.startswith("hcom_"):  # the collective has a row of its own
        return False
    if _CORE.search(task_type.upper()):
        return True
    if _CONTROL.search(task_type.upper().replace("N/A", "")):
        return False
    # Some versions call every task `Other`.
    return (
        name != task_type
        and not _CONTROL.match(name.upper())
        and not re.fullmatch(r"[A-Z]+([_ ][A-Z0-9]+)+", name)
    )


class Mark(NamedTuple):
    start_ns: int
    end_ns: int
    number: int


class Breakdown(NamedTuple):
    """The vendor's account of a step. The names are those of `Steps.values`."""

    computing_ns: float
    communication_ns: float
    idle_ns: float


class Host:
    """Host operators and, as ranges of no length, the moments at which they launched kernels."""

    def __init__(self) -> None:
        self.labels: Index[Label] = Index()
        self.ranges: Spool[Ranges] = Spool()
        self.launches: Spool[Ranges] = Spool()

    def add(self, label: Ints, start_ns: Ints, end_ns: Ints, thread: Ints) -> None:
        step, columns = np.full(len(label), NO_STEP), {core.THREAD_ID: thread}
        batch = Ranges(NOBODY, self.labels.items_by_number, label, step, start_ns, end_ns, columns)
        self.ranges.add(batch.take(label != ABSENT))


def launches(time_ns: Ints, thread: Ints, kernel_start_ns: Ints, stream: Ints) -> Ranges:
    columns = {core.THREAD_ID: thread, KERNEL_START: kernel_start_ns, core.STREAM_ID: stream}
    nothing = np.full(len(time_ns), ABSENT)
    return Ranges(NOBODY, (), nothing, nothing, time_ns, time_ns, columns)


def step_number(range_name: str) -> int:
    match = _STEP_NAME.search(range_name)
    return int(match[1]) if match else ABSENT


@dataclass
class Profile:
    sources: dict[str, Source] = field(default_factory=dict)  # by kind of file, the best first
    host: Host = field(default_factory=Host)
    marks: set[Mark] = field(default_factory=set)
    breakdowns: dict[tuple[int, int], Breakdown] = field(default_factory=dict)  # by device, step
    # By device, metric and component: the highest reading, and its time, in each slot of time.
    memory: dict[tuple[int, Metric, str], dict[int, tuple[float, int]]] = field(
        default_factory=dict
    )
    untimed: int = 0  # kernels
    rank: int | None = None
    device: int = ABSENT
    pipeline_stage: dict[str, int] | None = None
    ranks_by_device: dict[int, int] = field(default_factory=dict)
    host_name: str | None = None
    process: str | None = None  # the same for all captures of one process
    boot_ns: int | None = None  # since the epoch
    end_ns: int | None = None

    def source(self, kind: str) -> Source:
        return self.sources.setdefault(kind, Source())
