"""Played steps as the rows that a job's probe and shim write."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.bridge import frames
from otel_ascend.catalog import core
from otel_ascend.probe import wire
from otel_ascend.records import Floats
from otel_ascend.simulator.health import DEVICES_PER_NODE
from otel_ascend.simulator.timeline import Played
from otel_ascend.simulator.workload import OPERATORS, Workload

NAMES = frames.pack_names(
    0,
    (
        (operator.name, "", f"KERNEL_{operator.core}" if operator.core else frames.COLLECTIVE_CORE)
        for operator in OPERATORS
    ),
)
# By the first of its `Played.edges`. The wait for the gradients' norm is in no phase.
PHASES_BY_EDGE = {0: core.DATA, 1: core.FORWARD, 2: core.BACKWARD, 4: core.OPTIMIZER}
_COMPUTE_STREAM, _COLLECTIVE_STREAM = 2, 7
_SAMPLES, _SEQUENCE_LENGTH = 2, 4096


def step_rows(played: Played) -> Floats:
    """By rank, the rows of `wire.TIMES`."""
    seconds = played.edges * 1e-9
    values = {"loss": played.loss, "samples": _SAMPLES, "tokens": _SAMPLES * _SEQUENCE_LENGTH}
    columns: list[tuple[Any, ...]] = [
        *(
            (wire.PHASE_CODES[phase], seconds[..., edge], seconds[..., edge + 1])
            for edge, phase in PHASES_BY_EDGE.items()
        ),
        *((wire.VALUE_CODES[name], value, 0) for name, value in values.items()),
        (wire.STEP, seconds[..., 0], seconds[..., -1]),
    ]
    ranks, steps = played.loss.shape
    rows = np.empty((ranks, steps, len(columns), 4))
    rows[..., 1] = played.first_step + np.arange(steps)[:, None]
    for index, (code, a, b) in enumerate(columns):
        rows[:, :, index, 0], rows[:, :, index, 2], rows[:, :, index, 3] = code, a, b
    return rows.reshape(ranks, -1, 4)


class KernelRows:
    """Keeps the columns that are the same in every step from one batch of steps to the next."""

    def __init__(self, work: Workload, ranks: int, most_steps: int) -> None:
        self._rows = rows = np.empty((ranks, most_steps, len(work)), frames.KERNEL)
        collective = work.collective
        rows["name"] = work.operator
        rows["device"] = (np.arange(ranks) % DEVICES_PER_NODE)[:, None, None]
        rows["stream"], rows["bytes"] = _COMPUTE_STREAM, -1
        rows["stream"][..., collective] = _COLLECTIVE_STREAM
        rows["bytes"][..., collective] = work.collective_bytes
        # Each stream numbers its own tasks.
        self._task_stride = np.full(len(work), len(work) - len(collective))
        self._task_stride[collective] = len(collective)
        self._first_task = np.arange(len(work)) - np.searchsorted(collective, np.arange(len(work)))
        self._first_task[collective] = np.arange(len(collective))

    def fill(self, played: Played, epoch_ns: int) -> list[NDArray[Any]]:
        """By rank, the rows of `frames.KERNELS`. They last until the next call."""
        steps = played.loss.shape[1]
        earlier = np.arange(steps)[:, None] + played.first_step - 1
        tasks = (self._first_task + earlier * self._task_stride) & 0xFFFF
        by_rank = []
        for rank, rows in enumerate(self._rows[:, :steps]):  # one rank's rows fit the cache
            np.add(played.kernel_start[rank], epoch_ns, out=rows["start"])
            np.add(played.kernel_end[rank], epoch_ns, out=rows["end"])
            np.add(played.kernel_launch[rank], epoch_ns, out=rows["launch"])
            rows["task"] = tasks
            by_rank.append(rows.reshape(-1))
        return by_rank
