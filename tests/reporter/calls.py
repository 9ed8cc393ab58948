"""Reporter calls as frames, fed to the bridge on a clock that the test moves."""

import json
import struct

import numpy as np

from otel_ascend.bridge.stream import DeviceStream
from otel_ascend.probe.ascend import profiling_wire as wire
from otel_ascend.records import Dropped, Kernels, Origin, Steps

EPOCH = 1_800_000_000 * 10**9
SECOND = 10**9


def hwts(stream, task, start, end):
    """A task's two records in the scheduler's log. A time of None leaves its record out."""
    return b"".join(
        struct.pack("<BBHHHQI44x", kind, 0, 0x6BD3, 0, task, ticks, stream)
        for kind, ticks in enumerate((start, end))
        if ticks is not None
    )


def training_trace(*marks):
    return b"".join(struct.pack("<QHHQ", tag, 0, 1, ticks) for tag, ticks in marks)


def ts_track(number, *marks):
    layout = "<BBHIQQQHHHH"
    return b"".join(
        struct.pack(layout, 0, 10, 0, 0, t, number, 1, 1, 0, tag, 0) for tag, t in marks
    )


class Rank:
    """With `eager`, the agent looks after every call. Otherwise it looks when told to."""

    def __init__(self, eager=False):
        self._origin = Origin("test", 0)
        self._stream = DeviceStream(self._origin)
        self._eager, self._frames, self._steps = eager, [], []
        self.now = EPOCH
        self.records = []
        session = {"time_ns": EPOCH, "job": "0", "features": [], "engines": [], "config": ""}
        self._call(wire.STARTED, "", json.dumps(session).encode(), 0)

    def report(self, tag, payload, device=0):
        self._call(wire.REPORT, tag, payload, device)

    def tasks(self, *rows, device=0):
        """Each is a stream, a task, and its start and end in nanoseconds from EPOCH."""
        stream, task, start, end = np.array(rows).T
        columns = np.array([task, stream, start + EPOCH, end + EPOCH])
        self._call(wire.TASKS, "", columns.tobytes(), device)

    def step(self, key, start, end):
        self._steps.append(
            Steps(self._origin, *np.array([[key, key, EPOCH + start, EPOCH + end]]).T)
        )
        self.now = max(self.now, EPOCH + end)
        if self._eager:
            self.look()

    def look(self, after=0, final=False):
        self.now += after
        steps, frames, self._steps, self._frames = self._steps, self._frames, [], []
        self.records += self._stream.advance(steps, frames, None, self.now, final)
        return self

    def finish(self):
        return self.look(final=True)

    def _call(self, kind, tag, payload, device):
        self._frames.append((kind, wire.CALL_HEAD.pack(device, tag.encode()) + payload))
        if self._eager:
            self.look()

    def of(self, kind):
        return [record for record in self.records if isinstance(record, kind)]

    @property
    def kernels(self):
        """Each one's operator, step and duration, by start. A step once closed takes no more."""
        closed, rows = 0, []
        for record in self.records:
            if isinstance(record, Steps):
                closed = record.key[-1]
            elif isinstance(record, Kernels):
                columns = (record.start_ns, record.label, record.step, record.end_ns)
                for start, label, step, end in np.array(columns).T.tolist():
                    step = step if step > closed else None
                    rows.append((start, record.labels[label], step, end - start))
        return [row[1:] for row in sorted(rows, key=lambda row: row[0])]

    @property
    def names(self):
        return [operator.name for operator, _, _ in self.kernels]

    @property
    def dropped(self):
        return sum(record.amount for record in self.of(Dropped))
