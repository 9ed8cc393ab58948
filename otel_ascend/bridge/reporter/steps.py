"""Steps from the marks that the device sets: `training_trace` and its successor `ts_track`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_ascend.bridge.reporter.descriptions import type_in
from otel_ascend.bridge.reporter.framing import Rows, layout
from otel_ascend.bridge.reporter.tasks import MAX_TICKS, TICK_NS
from otel_ascend.catalog import core
from otel_ascend.records import ABSENT, DEVICE_STATES, Ints, Label, Origin, Ranges, Steps

TRAINING_TRACE = layout(20, tag=(0, "<u8"), stream=(10, "<u2"), ticks=(12, "<u8"))
TS_TRACK = layout(
    40, kind=(1, "u1"), ticks=(8, "<u8"), number=(16, "<u8"), stream=(32, "<u2"), tag=(36, "<u2")
)
STEP_MARK = 10  # a `ts_track` record's kind
_MAX_STREAM = 1 << 12
_MAX_COLLECTIVES = 1 << 14  # in one step


class Collective(NamedTuple):
    tag: int
    stream: int
    start: int
    end: int
    name: str = ""


@dataclass
class Step:
    """Nanoseconds on the device's clock; 0 for a mark that was not set."""

    number: int = 0
    start: int = 0
    forward: int = 0
    backward_end: int = 0
    end: int = 0
    collectives: list[Collective] = field(default_factory=list)
    work: list[Ints] = field(default_factory=list)  # kernels: rows of start, end and is-compute


def valid_training_trace(rows: Rows) -> NDArray[np.bool_]:
    timed = (rows["ticks"] > 0) & (rows["ticks"] < MAX_TICKS)
    return np.logical_and(timed, rows["stream"] < _MAX_STREAM)


def valid_ts_track(rows: Rows) -> NDArray[np.bool_]:
    mark = valid_training_trace(rows) & (rows["number"] < 1 << 40)
    return np.where(rows["kind"] == STEP_MARK, mark, rows["kind"] < 32)


@dataclass
class Marks:
    """As by the vendor, a step starts where the last ended, and the first at its forward pass."""

    count: int = 0
    last_end: int = 0
    _step: Step = field(default_factory=Step)
    _begun: dict[int, tuple[int, int]] = field(default_factory=dict)  # collectives, by stream

    @property
    def running(self) -> bool:
        return bool(self.last_end or self._step.start or self._step.forward)

    def restart(self) -> None:
        self.last_end, self._step, self._begun = 0, Step(), {}

    def training_trace(self, rows: Rows) -> list[Step]:
        steps = []
        for tag, stream, ticks in rows.tolist():
            time = ticks * TICK_NS
            if tag == 0 or tag > 255:  # the job's id
                self._step = Step(start=time)
            elif tag == 1:
                self._step.forward = time
            elif tag == 2:
                self._step.backward_end = time
            elif tag == 255:
                steps += self._close(time)
            else:
                self._collective(tag, stream, time, begins=tag % 2 == 1)
        return steps

    def ts_track(self, rows: Rows) -> list[Step]:
        steps = []
        for _, ticks, number, stream, tag in rows[rows["kind"] == STEP_MARK].tolist():
            time = ticks * TICK_NS
            if tag == 0:
                self._step = Step(start=time)
            elif tag == 2:
                self._step.forward = time
            elif tag == 3:
                self._step.backward_end = time
            elif tag == 4 or (tag == 1 and self._step.forward):  # other graphs also end
                steps += self._close(time, number)
            elif 10000 <= tag < 20000:
                self._collective(tag, stream, time, begins=stream not in self._begun)
        return steps

    def _collective(self, tag: int, stream: int, time: int, begins: bool) -> None:
        if begins:
            self._begun[stream] = tag, time
        elif stream in self._begun and len(self._step.collectives) < _MAX_COLLECTIVES:
            tag, start = self._begun.pop(stream)
            self._step.collectives.append(Collective(tag, stream, start, time))

    def _close(self, time: int, number: int = 0) -> list[Step]:
        step, self._step, self._begun = self._step, Step(), {}
        previous = self.last_end if self.last_end <= time else 0
        step.start, step.end = previous or step.forward or step.start, time
        self.last_end = time
        if not 0 < step.start <= time:
            return []
        self.count += 1
        step.number = number or self.count
        return [step]


def step_ranges(
    origin: Origin, steps: Sequence[Step], keys: Sequence[int], points: Mapping[int, str]
) -> Ranges:
    """Each step's parts. A collective's marks bracket its tasks, so it is a range and no kernel."""
    labels: dict[Label, int] = {}
    rows = []
    for key, step in zip(keys, steps, strict=True):
        parts = [
            (Label(core.DATA), step.start, step.forward, ABSENT),
            (Label(core.GRAPH), step.forward, step.backward_end, ABSENT),
            (Label(core.OPTIMIZER), step.backward_end, step.end, ABSENT),
        ]
        for tag, stream, start, end, own_name in step.collectives:
            name = own_name or points.get(tag)
            label = Label(type_in(name), ((core.OP_NAME, name),)) if name else Label("collective")
            parts.append((label, start, end, stream))
        rows += [
            (labels.setdefault(label, len(labels)), key, start, end, stream)
            for label, start, end, stream in parts
            if 0 < start < end
        ]
    places, step_key, starts, ends, streams = np.array(rows, np.int64).reshape(-1, 5).T.copy()
    columns = {str(core.STREAM_ID): streams, str(core.THREAD_ID): streams}
    return Ranges(origin, list(labels), places, step_key, starts, ends, columns)


def _covered(intervals: Ints) -> int:
    start, end = intervals[np.argsort(intervals[:, 0])].T[:2]
    reach = np.maximum.accumulate(np.append(0, end))
    return int((reach[1:] - np.maximum(start, reach[:-1])).clip(0).sum())


def _device_time(step: Step, logged_until: int) -> tuple[float, float, float]:
    """Computing, exposed communication and idle; unknown where the log of tasks had ended."""
    if not step.work or logged_until < step.backward_end:
        return np.nan, np.nan, np.nan
    marked = [(start, end, 0) for _, _, start, end, _ in step.collectives if 0 < start < end]
    work = np.concatenate([*step.work, np.array(marked, np.int64).reshape(-1, 3)])
    work[:, :2] = work[:, :2].clip(step.start, step.end)
    computing, busy = _covered(work[work[:, 2] == 1]), _covered(work)
    return computing, busy - computing, step.end - step.start - busy


def step_table(
    origin: Origin, steps: Sequence[Step], keys: Sequence[int], logged_until: int
) -> Steps:
    """It carries the device's time, as the kernels alone would leave collectives as idle."""
    device_ns = np.array([_device_time(step, logged_until) for step in steps], float).T
    values = {f"{state}_ns": column for state, column in zip(DEVICE_STATES, device_ns, strict=True)}
    number, start, end = np.array(
        [(step.number, step.start, step.end) for step in steps], np.int64
    ).T.copy()
    return Steps(origin, np.array(keys, np.int64), number, start, end, values)
