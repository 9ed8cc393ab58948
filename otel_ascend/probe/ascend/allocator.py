"""Reads torch_npu's allocator between steps. Its statistics are on the host, so nothing waits."""

from __future__ import annotations

from time import monotonic
from typing import Any

from otel_ascend.catalog import device
from otel_ascend.probe.link import link
from otel_ascend.probe.timeline import Timeline, timeline

_INTERVAL = 1.0
_SERIES = (
    *(
        (f"{state}_bytes.all.{moment}", metric, {device.MEMORY_STATE: state})
        for state in ("allocated", "reserved")
        for moment, metric in (("current", device.MEMORY), ("peak", device.PEAK_MEMORY))
    ),
    ("num_alloc_retries", device.RETRIES, {}),
    ("num_ooms", device.FAILURES, {}),
)


def install(torch_npu: Any) -> None:
    if not any(isinstance(item, _Allocator) for item in timeline.listeners):
        allocator = _Allocator(torch_npu)
        timeline.listeners.append(allocator)
        link.on_leave.append(allocator.read)


class _Allocator:
    def __init__(self, torch_npu: Any) -> None:
        self._torch_npu = torch_npu
        self._due = 0.0

    def opened(self, timeline: Timeline) -> None:
        pass

    def closing(self, timeline: Timeline, end: float | None) -> None:
        if end and end >= self._due:
            self._due = monotonic() + _INTERVAL
            self.read()

    def read(self) -> None:
        statistics = self._torch_npu.npu.memory_stats()  # empty until the job uses a device
        for key, metric, attributes in _SERIES:
            if key in statistics:
                link.sample(metric, statistics[key], attributes)
