"""Turns the shim's rows into batches. Until they are placed, `step` holds their launch times."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.bridge import frames
from otel_ascend.bridge.operators import Operators
from otel_ascend.catalog import core, device
from otel_ascend.records import ABSENT, Ints, Kernels, Label, Operator, Origin, Pairs, Ranges

_IDS = {core.TASK_ID: "task", core.STREAM_ID: "stream", core.DEVICE_ID: "device"}


def _launch_label(operator: Operator) -> Label:
    pairs: Pairs = ((core.OP_TYPE, operator.type), (core.OP_NAME, operator.name))
    return Label(device.LAUNCH, tuple(pair for pair in pairs if pair[1]))


def _columns(rows: NDArray[Any], fields: dict[Any, str]) -> dict[str, Ints]:
    columns = {name: rows[field].astype(np.int64) for name, field in fields.items()}
    return {name: column for name, column in columns.items() if column.max() > ABSENT}


class Decoder:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._lag_ns = 0
        self._forget_names()

    def _forget_names(self) -> None:
        self._operators = Operators()
        self._launch_labels: list[Label] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_launch_labels": []}  # cheaper to make again after a restart

    def add_names(self, payload: bytes) -> None:
        if frames.NAMES_HEAD.unpack_from(payload) == (0,):
            self._forget_names()
        fields = payload[frames.NAMES_HEAD.size :].decode(errors="replace").split("\0")
        for entry in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
            self._operators.add(*entry)

    def kernels(self, payload: bytes) -> Kernels | None:
        rows = np.frombuffer(payload, frames.KERNEL)
        if carriers := self._operators.carriers:
            rows = rows[np.isin(rows["name"], carriers, invert=True, kind="table")]
        if not len(rows):
            return None
        start, launch = rows["start"].copy(), rows["launch"].copy()
        if not launch.all():
            self._estimate_launches(start, launch)
        else:
            self._lag_ns = int(start[-1] - launch[-1])
        label = rows["name"].astype(np.int64)
        columns = _columns(rows, {**_IDS, core.BYTES: "bytes"})
        end = rows["end"].copy()
        return Kernels(self._origin, self._operators, label, launch, start, end, columns)

    def _estimate_launches(self, start: Ints, launch: Ints) -> None:
        """Replayed graphs have no launch of their own: take that of the next kernel to start."""
        known, unknown = np.flatnonzero(launch), np.flatnonzero(launch == 0)
        known = known[np.argsort(start[known])]
        if len(known):
            self._lag_ns = int(start[known[-1]] - launch[known[-1]])
        following = np.append(launch[known], 0)[np.searchsorted(start[known], start[unknown])]
        began = start[unknown]
        launch[unknown] = np.where(following, np.minimum(following, began), began - self._lag_ns)

    def launches(self, payload: bytes) -> Ranges:
        rows = np.frombuffer(payload, frames.LAUNCH)
        if unlabelled := self._operators[len(self._launch_labels) :]:
            self._launch_labels = self._launch_labels + list(map(_launch_label, unlabelled))
        label, start, end = rows["name"].astype(np.int64), rows["start"].copy(), rows["end"].copy()
        columns = _columns(rows, {**_IDS, core.THREAD_ID: "thread"})
        return Ranges(self._origin, self._launch_labels, label, start, start, end, columns)
