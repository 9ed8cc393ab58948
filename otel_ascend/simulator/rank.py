"""Says to the agent what one rank's probe and shim would say."""

import os
import uuid
from typing import Any

from numpy.typing import NDArray

from otel_ascend.bridge import frames
from otel_ascend.catalog import core, training
from otel_ascend.probe import wire
from otel_ascend.records import Event, Floats, Ints
from otel_ascend.simulator import encode
from otel_ascend.simulator.faults import Fault
from otel_ascend.simulator.health import DEVICES_PER_NODE, Sensors
from otel_ascend.simulator.outlet import Outlet
from otel_ascend.simulator.timeline import START_NS


class Rank:
    """Times are nanoseconds on the job's clock."""

    def __init__(
        self, session: str, rank: int, ranks: int, epoch_ns: int, fault: Fault | None
    ) -> None:
        self.outlet = outlet = Outlet(session, rank, ranks)
        self._epoch_ns = epoch_ns
        self._sensors = Sensors(rank, fault)
        self._header = outlet.probe.reals
        self._header[wire.SIMULATED_NOW] = START_NS * 1e-9
        device = rank % DEVICES_PER_NODE
        outlet.say(
            "hello",
            rank=rank,
            instance=uuid.uuid4().hex,
            pid=os.getpid(),
            epoch_ns=epoch_ns,
            attributes={training.WORLD_SIZE: ranks, training.LOCAL_RANK: device},
        )
        outlet.put(outlet.device, frames.NAMES, encode.NAMES)
        self._progress(epoch_ns + START_NS)

    def _progress(self, wall_ns: int) -> None:
        self.outlet.put(self.outlet.device, frames.PROGRESS, frames.PROGRESS_BODY.pack(wall_ns))

    def complete(self, steps: Floats, kernels: NDArray[Any], end: int) -> None:
        self.outlet.put_rows(self.outlet.probe, wire.TIMES, steps)
        self.outlet.put_rows(self.outlet.device, frames.KERNELS, kernels)
        self._progress(self._epoch_ns + end)

    def stand(self, step: int, edges: Ints, now: int) -> None:
        """Shows the rank at `now` within a step, of which it has passed the given edges."""
        passed = int(edges.searchsorted(now, "right")) - 1
        phase = encode.PHASES_BY_EDGE.get(passed)
        header = self._header
        header[wire.KEY], header[wire.STEP_START] = step, edges[0] * 1e-9
        header[wire.PHASE] = wire.PHASE_CODES[phase] if phase else 0
        header[wire.PHASE_START] = edges[max(passed, 0)] * 1e-9
        header[wire.SIMULATED_NOW] = max(now, edges[0]) * 1e-9

    def read_sensors(self, step: int, busy: float, now: int) -> None:
        for record in self._sensors.read(step, busy, now):
            if isinstance(record, Event):
                self.event(record.name, now, record.body, dict(record.attributes), step)
            else:
                self.outlet.say(
                    "sample",
                    metric=record.metric.name,
                    time=now * 1e-9,
                    value=record.values[0],
                    attributes=dict(record.attributes),
                )

    def event(self, name: str, now: int, body: str, attributes: dict[str, Any], step: int) -> None:
        fields = {"name": name, "body": body, "attributes": attributes, "severity": "ERROR"}
        self.outlet.say("event", time=now * 1e-9, key=step, **fields)

    def overflow(self, step: int, now: int) -> None:
        attributes: dict[str, Any] = {core.STEP_NUMBER: step}
        self.event("training.overflow", now, "The loss is not finite.", attributes, step)

    def close_step(self) -> None:
        self._header[wire.STEP_START] = self._header[wire.PHASE] = 0

    def leave(self, in_good_order: bool) -> None:
        self._progress(frames.STOPPED)
        if in_good_order:
            self.outlet.say("goodbye")
