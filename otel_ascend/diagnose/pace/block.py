"""The same few steps of every rank, in seconds."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.records import Floats

PHASES = ("data", "forward", "backward", "optimizer", "graph")
(
    NUMBER,
    START,
    SECONDS,
    ON_DEVICE,  # 1 where the device's own times are known; the next three then come from it
    TOTAL,
    WAIT,  # for other ranks and the links to them
    OWN,  # the total, less the wait and any pause for a checkpoint or the garbage collector
    COMPUTING,
    IDLE,
    FED_LATE,  # the part of the own time that went on waiting for data
    STARVED,  # the training thread was ready to run but had no core
    WORK,  # tokens or samples; 0 where unknown
    FIRST_PHASE,
) = range(13)
FIRST_OPERATOR = FIRST_PHASE + len(PHASES)
MAX_OPERATORS = 96


def columns_of(rows: NDArray[Any]) -> Floats:
    """One line of the columns above for each row of the step table."""

    def known(name: str) -> Floats:
        return np.asarray(np.fmax(rows[name], 0))

    table = np.zeros((len(rows), FIRST_OPERATOR))
    seconds, on_device = rows["duration_ns"] / 1e9, np.isfinite(rows["computing"])
    pause, data = known("checkpoint") + known("gc_time"), known("data")
    table[:, NUMBER], table[:, START] = rows["number"], rows["start_ns"]
    table[:, SECONDS], table[:, ON_DEVICE] = seconds, on_device
    total, wait = seconds, known("collective_wait")
    if on_device.any():
        # What the host does costs nothing while the device still has work.
        idle, computing, exposed = known("idle"), known("computing"), known("communication")
        pause = np.where(on_device, np.minimum(pause, idle), pause)
        idle = np.maximum(idle - pause, 0)
        data = np.where(on_device, np.minimum(data, idle), data)
        total = np.where(on_device, computing + exposed + idle + pause, total)
        wait = np.where(on_device, exposed, wait)
        table[:, COMPUTING], table[:, IDLE] = computing, np.maximum(idle - data, 0)
    table[:, TOTAL], table[:, WAIT], table[:, FED_LATE] = total, wait, data
    table[:, OWN] = np.maximum(total - wait - pause, data)
    table[:, WORK] = np.where(rows["tokens"] > 0, rows["tokens"], known("samples"))
    for place, phase in enumerate(PHASES, FIRST_PHASE):
        table[:, place] = known(phase)
    return table


def widened(tables: Sequence[Floats]) -> list[Floats]:
    """Tables of one width. Only those of steps with kernels have the operators' columns."""
    width = max(table.shape[-1] for table in tables)
    return [
        table
        if table.shape[-1] == width
        else np.concatenate((table, np.zeros((*table.shape[:-1], width - table.shape[-1]))), -1)
        for table in tables
    ]


def median(values: Floats, axis: int = -1) -> Floats:
    """On arrays this small, several times faster than NumPy's."""
    ordered, count = np.sort(values, axis), values.shape[axis]
    middle: Floats = (ordered.take((count - 1) // 2, axis) + ordered.take(count // 2, axis)) / 2
    return middle


class Block:
    def __init__(self, table: Floats) -> None:
        self.table = table  # by rank, step and column

    def __getitem__(self, column: int) -> Floats:
        return self.table[:, :, column]

    @property
    def steps(self) -> int:
        return int(self.table.shape[1])

    @cached_property
    def seconds(self) -> float:
        """As if each step were a usual one: a single long pause is no long evidence."""
        return float(median(self.table[0, :, SECONDS])) * self.steps

    @cached_property
    def on_device(self) -> bool:
        return bool(self[ON_DEVICE].all())

    @cached_property
    def typical(self) -> Floats:
        """By rank and column."""
        typical: Floats = self.table.mean(1)
        typical[:, :FIRST_OPERATOR] = median(self.table[:, :, :FIRST_OPERATOR], 1)
        return typical

    @cached_property
    def step_s(self) -> float:
        return max(float(median(self.typical[:, TOTAL])), 1e-9)


def joined(blocks: Sequence[Block]) -> Block:
    return Block(np.concatenate(widened([block.table for block in blocks]), 1))
