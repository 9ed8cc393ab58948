"""`memory_record.csv`: what the framework's allocator and the whole process hold."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from otel_ascend.catalog import Metric
from otel_ascend.catalog.imported import MEMORY_ALLOCATED, MEMORY_RESERVED
from otel_ascend.formats.base import File
from otel_ascend.formats.profiler.profile import Profile
from otel_ascend.formats.spool import Index
from otel_ascend.formats.tables import Table, texts
from otel_ascend.records import ABSENT, Floats, Ints

_SLOT_NS = 10_000_000  # The files have a row for every allocation; a metric needs the peaks.
_AMOUNTS = {
    f"total{word}{unit}": (metric, size)
    for word, metric in (("allocated", MEMORY_ALLOCATED), ("reserved", MEMORY_RESERVED))
    for unit, size in (("mb", 1 << 20), ("kb", 1 << 10))
}


def kind_of(keys: Collection[str]) -> str | None:
    has_allocated = "totalallocatedmb" in keys or "totalallocatedkb" in keys
    return "memory" if has_allocated and "component" in keys and "timestampus" in keys else None


def add(profile: Profile, series: tuple[int, Metric, str], time_ns: Ints, amount: Floats) -> None:
    _, metric, component = series
    # `PTA+GE` repeats its parts, and of the whole process only the reserve is measured.
    if "+" in component or (component == "APP" and metric == MEMORY_ALLOCATED):
        return
    time_ns, amount = time_ns[amount >= 0], amount[amount >= 0]
    slot = time_ns // _SLOT_NS
    order = np.lexsort((-amount, slot))
    peaks = order[np.diff(slot[order], prepend=-1) != 0]
    for time, value in zip(time_ns[peaks].tolist(), amount[peaks].tolist(), strict=True):
        slots = profile.memory.setdefault(series, {})
        slots[time // _SLOT_NS] = max(slots.get(time // _SLOT_NS, (0, 0)), (round(value), time))


def _device(cells: Sequence[str]) -> int:
    match = re.search(r"NPU:(\d{1,9})", "".join(cells))
    return int(match[1]) if match else ABSENT


def read(file: File, profile: Profile) -> None:
    naming = ("component", "devicetype", "device")
    holders: Index[bytes] = Index()
    for rows in Table(file, kind_of).rows([*naming, "timestampus", *_AMOUNTS]):
        rows = rows.having("timestampus")
        time, index = rows.instants("timestampus"), rows.numbered(naming, holders.__getitem__)
        for key, (metric, size) in _AMOUNTS.items():
            amount = rows.numbers(key) * size
            for number, (component, *device) in enumerate(map(texts, holders)):
                own = index == number
                add(profile, (_device(device), metric, component), time[own], amount[own])
    file.remark = "device memory"
