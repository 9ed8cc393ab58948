"""Keeps DCMI readings coming whatever the library does.

One process reads all devices. Once a call hangs or crashes, each device gets a process of its
own, and the device at fault goes without that call for a time that doubles with each relapse.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from otel_ascend.bridge.dcmi.driver import Device
from otel_ascend.bridge.dcmi.worker import Worker

_FIRST_PAUSE, _LONGEST_PAUSE = 30.0, 3600.0
_MOST_STUCK = 3  # killed processes of one lane that have not ended


class Result(NamedTuple):
    device: int
    call: str
    time_ns: int
    data: Any  # None where the call failed


class Trouble(NamedTuple):
    device: int | None  # None where the library failed as a whole
    text: str


@dataclass
class _Lane:
    device: int | None
    worker: Worker | None = None
    banned: set[str] = field(default_factory=set)
    killed: list[Worker] = field(default_factory=list)
    pause: float = _FIRST_PAUSE / 2
    start_at: float = 0.0
    pardon_at: float = math.inf
    settled: bool = False

    def stop(self) -> None:
        if self.worker:
            self.worker.kill()
            self.killed.append(self.worker)
            self.worker = None

    def next_pause(self) -> float:
        self.pause = min(2 * self.pause, _LONGEST_PAUSE)
        return time.monotonic() + self.pause


class Pool:
    def __init__(self, interval: float, skip: tuple[str, ...]) -> None:
        self._interval, self._skip = interval, skip
        self._lanes: dict[int | None, _Lane] = {None: _Lane(None)}
        self.devices: dict[int, Device] = {}
        self.api = ""

    @property
    def settled(self) -> bool:
        """Whether every device has been read once, or found unreadable."""
        return all(lane.settled for lane in self._lanes.values())

    def poll(self) -> Iterator[Result | Trouble]:
        for lane in list(self._lanes.values()):
            try:
                self._tend(lane)
            except OSError as error:
                yield self._blame(lane, None, f"could not be started: {error}")
            if worker := lane.worker:
                for kind, *rest in worker.messages():
                    if kind == "read":
                        yield Result(*rest)
                    elif kind == "devices":
                        self.api = rest[0]
                        self.devices |= {device[0]: Device(*device) for device in rest[1]}
                    lane.settled |= kind == "idle"
                if worker.trouble:
                    yield self._blame(lane, worker.call, worker.trouble)
        if len(self._lanes) > 1:
            self._split()

    def _tend(self, lane: _Lane) -> None:
        now = time.monotonic()
        lane.killed = [worker for worker in lane.killed if not worker.gone()]
        if now >= lane.pardon_at and not lane.killed:
            lane.stop()
            lane.banned, lane.pardon_at = set(), math.inf
        if len(lane.killed) >= _MOST_STUCK:
            lane.settled = True
        elif lane.worker is None and now >= lane.start_at:
            devices = None if lane.device is None else [lane.device]
            lane.worker = Worker(self._interval, devices, (*self._skip, *lane.banned))

    def _split(self) -> None:
        shared = self._lanes[None]
        shared.start_at, shared.settled = math.inf, True
        for device in self.devices:
            self._lanes.setdefault(device, _Lane(device))

    def _blame(self, lane: _Lane, call: tuple[int, str] | None, trouble: str) -> Trouble:
        lane.stop()
        if call is None:
            lane.start_at, lane.settled = lane.next_pause(), True
            return Trouble(None, f"libdcmi {trouble}")
        device, name = call
        self._split()
        lane = self._lanes[device]
        lane.pardon_at = lane.pardon_at if lane.banned else lane.next_pause()
        lane.banned.add(name)
        return Trouble(device, f"reading {name} of device {device} through DCMI {trouble}")

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.stop()
        deadline = time.monotonic() + 0.5
        for lane in self._lanes.values():
            for worker in lane.killed:
                worker.gone(max(deadline - time.monotonic(), 0))
