"""Holds one device's tasks until their names and steps are known, whichever comes first."""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from otel_ascend.bridge.reporter import descriptions as described
from otel_ascend.bridge.reporter.framing import Rows
from otel_ascend.bridge.reporter.names import MAX_NAMINGS, Names
from otel_ascend.bridge.reporter.steps import Marks, Step, step_ranges, step_table
from otel_ascend.bridge.reporter.tasks import TASK, Laps
from otel_ascend.catalog import core
from otel_ascend.catalog.imported import BLOCKS
from otel_ascend.catalog.reporter import UNNAMED_TASKS
from otel_ascend.records import (
    ABSENT,
    NO_STEP,
    Dropped,
    Ints,
    Kernels,
    Operator,
    Origin,
    Ranges,
    Record,
    Samples,
    Steps,
)

MAX_HELD_TASKS = 400_000
WALL_CLOCK_FROM = 10**18  # an earlier time counts from a boot
Timed = TypeVar("Timed", Kernels, Ranges, Steps)


class Join:
    """Everything added takes a turn, so that a caller can release what came before a moment."""

    def __init__(self, origin: Origin, device: int | None) -> None:
        self.origin, self.device = origin, device
        self.turn = 0
        self.nodes: dict[str, described.Node] = {}
        self.points: dict[int, str] = {}
        self.hashes: dict[str, str] = {}
        self.marks = Marks()
        self.gives_steps = True
        self.latest_device_ns = 0
        self.shift_ns = 0  # from the device's clock to the wall clock
        self.unnamed = 0
        self._names = Names()
        self._laps = Laps()
        self._held: Rows = np.zeros(0, TASK)
        self._arrived: list[Rows] = []
        self._steps: deque[tuple[int, Step]] = deque()
        self._closed_steps = self._logged_until = 0

    def name(self, task: described.Task, by_id_alone: bool = False) -> None:
        self.turn += 1
        self._names.add(task, self.turn)
        if by_id_alone and task.task >= described.UNIQUE_FROM:
            self._names.add(task._replace(stream=described.ANY_STREAM), self.turn)

    def add_tasks(self, rows: Rows) -> None:
        self.turn += 1
        rows["turn"] = self.turn
        self._arrived.append(rows)
        if len(rows) and rows["logged"][0]:
            self.latest_device_ns = max(self.latest_device_ns, int(rows["start"].max()))

    def add_steps(self, steps: list[Step]) -> None:
        self.turn += 1
        self._steps.extend((self.turn, step) for step in steps)
        self.latest_device_ns = max([self.latest_device_ns, *(step.end for step in steps)])

    def release_tasks(self, through_turn: int, final: bool) -> Iterator[Record]:
        """Tasks up to a turn and, with no steps to wait for, every task sure of its name."""
        tasks = self._gather()
        if len(tasks):
            names, blocks, certain = self._names.find(tasks)
            due = tasks["turn"] <= through_turn
            if not self.gives_steps:
                due |= certain
            elif self.marks.running and not final:
                due &= tasks["start"] < self.marks.last_end  # the rest are in a step still open
            if len(tasks) > MAX_HELD_TASKS:
                due[np.flatnonzero(~due)[:-MAX_HELD_TASKS]] = True
            self._held = tasks[~due]
            yield from self._records(tasks[due], names[due], blocks[due])
        yield from self._forget()

    def release_steps(self, through_turn: int, before_ns: float = np.inf) -> Iterator[Record]:
        """Steps up to a turn that ended before a time, unless tasks of theirs are still held."""
        if self.gives_steps and len(self._held):
            before_ns = min(before_ns, self._held["start"].min())
        steps = []
        while self._steps and self._steps[0][0] <= through_turn:
            if self._steps[0][1].end > before_ns:
                break
            steps.append(self._steps.popleft()[1])
        if steps and self.gives_steps:
            keys = range(self._closed_steps + 1, self._closed_steps + 1 + len(steps))
            self._closed_steps += len(steps)
            if len(ranges := step_ranges(self.origin, steps, keys, self.points)):
                yield self._shifted(ranges)
            yield self._shifted(step_table(self.origin, steps, keys, self._logged_until))

    def kernels(self, operators: list[Operator], label: Ints, tasks: Rows) -> Kernels:
        """Tasks as a batch, each in the step in which it started."""
        start, end = tasks["start"].copy(), tasks["end"].copy()
        columns = {str(core.STREAM_ID): tasks["stream"].astype(np.int64)}
        if self.device is not None:
            columns[str(core.DEVICE_ID)] = np.full(len(tasks), self.device)
        batch = Kernels(self.origin, operators, label, self._step_keys(start), start, end, columns)
        self._charge_steps(batch)
        return self._shifted(batch)

    def held_starts(self) -> Ints:
        """When the tasks that still wait began, on the wall clock."""
        start: Ints = self._held["start"]
        return start + (start < WALL_CLOCK_FROM) * self.shift_ns

    def operator(self, name: str) -> Operator:
        return described.operator_of(name, self.nodes, self.hashes)

    def _gather(self) -> Rows:
        if self._arrived:
            arrived, self._arrived = np.concatenate(self._arrived), []
            self._laps.count(arrived)
            self._held = np.concatenate([self._held, arrived])
        return self._held

    def _records(self, tasks: Rows, names: Ints, blocks: Ints) -> Iterator[Record]:
        whole = tasks["end"] != ABSENT
        is_kernel = (names != ABSENT) | ~tasks["logged"]
        if halves := int((is_kernel & ~whole).sum()):
            yield Dropped(self.origin, "kernels", "no start or end in the log", halves)
        if others := int((whole & ~is_kernel).sum()):
            self.unnamed += others
            time = int(tasks["end"].max()) + self.shift_ns
            device = () if self.device is None else ((str(core.DEVICE_ID), self.device),)
            yield Samples(self.origin, UNNAMED_TASKS, device, [time], [self.unnamed])
        if len(rows := np.flatnonzero(whole & is_kernel)):
            used, label = np.unique(names[rows], return_inverse=True)
            texts = list(self._names.texts)
            operators = [
                Operator("") if index == ABSENT else self.operator(texts[index])
                for index in used.tolist()
            ]
            batch = self.kernels(operators, label, tasks[rows])
            ids = {str(core.TASK_ID): tasks["task"][rows].astype(np.int64)}
            known = {str(BLOCKS): blocks[rows]} if (blocks[rows] != ABSENT).any() else {}
            yield replace(batch, columns={**batch.columns, **ids, **known})

    def _step_keys(self, start: Ints) -> Ints:
        if not (self.gives_steps and self._steps):
            return np.full(len(start), NO_STEP)
        starts, ends = np.array([(step.start, step.end) for _, step in self._steps]).T
        order = np.argsort(starts, kind="stable")
        index = order[np.searchsorted(starts[order], start, "right") - 1]
        inside = (starts[index] <= start) & (start <= ends[index])
        return np.asarray(np.where(inside, self._closed_steps + 1 + index, NO_STEP))

    def _charge_steps(self, kernels: Kernels) -> None:
        self._logged_until = max(self._logged_until, int(kernels.end_ns.max()))
        computes = np.array([not operator.communication for operator in kernels.labels])
        work = np.column_stack([kernels.start_ns, kernels.end_ns, computes[kernels.label]])
        order = np.argsort(kernels.step, kind="stable")
        keys, firsts = np.unique(kernels.step[order], return_index=True)
        for key, rows in zip(keys.tolist(), np.split(work[order], firsts[1:]), strict=True):
            if key != NO_STEP:
                self._steps[key - self._closed_steps - 1][1].work.append(rows)

    def _shifted(self, batch: Timed) -> Timed:
        shift = (batch.start_ns < WALL_CLOCK_FROM) * self.shift_ns
        return replace(batch, start_ns=batch.start_ns + shift, end_ns=batch.end_ns + shift)

    def _forget(self) -> Iterator[Record]:
        lost = self._names.forget(int(self._held["turn"].min(initial=self.turn + 1)))
        for table in (self.nodes, self.points, self.hashes):
            for key in list(itertools.islice(table, max(len(table) - MAX_NAMINGS, 0))):
                del table[key]  # type: ignore[arg-type]
                lost += 1
        if lost:
            yield Dropped(self.origin, "task names", "too many", lost)
