"""One stage of a rank's data pipeline: its workers, and the CPU time that they have used."""

from __future__ import annotations

import contextlib
import os
import select
from collections.abc import Callable
from time import clock_gettime
from typing import Any

from otel_ascend.probe.pipeline.stacks import Target

TICK = 1 / os.sysconf("SC_CLK_TCK")
_WORKERS_ASKED = 4  # A stage's workers all run the same code.
THREAD, PROCESS = 4, 0  # in the id of a CPU clock


def clock_times(task: int, kind: int) -> tuple[float, float]:
    """User and system seconds of any process or a thread of ours, or OSError if it has gone.

    The sum is exact and is split by the kernel's ticks, as in /proc, at a fraction of the cost.
    """
    clock = ~task << 3 | kind
    ticks, user, exact = clock_gettime(clock), clock_gettime(clock | 1), clock_gettime(clock | 2)
    user = exact * user / ticks if user < ticks else exact
    return user, exact - user


def process_times(pid: int) -> list[float]:
    """User and system seconds, then the same of its reaped children. Zeros if it has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()  # Its name may itself hold ") ".
    except OSError:
        fields = []
    return [int(ticks) * TICK for ticks in fields[11:15]] or [0.0] * 4


def pipe() -> tuple[Any, Any]:
    """Its ends can be handed to a spawned process, and writing never waits."""
    from multiprocessing.connection import Pipe

    reader, writer = Pipe(duplex=False)
    os.set_blocking(writer.fileno(), False)
    return reader, writer


def readable(reader: Any) -> bool:
    poll = select.poll()
    poll.register(reader, select.POLLIN)
    return bool(poll.poll(0))


class Stage:
    def __init__(self, name: str) -> None:
        self.name = name
        self.workers = 0
        self.option = ""  # the argument that sets their number
        self.pids: set[int] = set()  # not yet reaped; the agent reads their time
        self.python_threads: dict[int, Target] = {}
        self.user = self.system = 0.0  # of threads and reaped processes
        self.queue: Callable[[], tuple[int, int] | None] = lambda: None  # depth and limit
        self._requests: tuple[Any, Any] | None = None

    def add(self, user: float, system: float) -> None:
        self.user += user
        self.system += system

    def requests(self) -> Any:
        """The pipe on which its worker processes wait. Each byte starts a burst in one of them."""
        self._requests = self._requests or pipe()
        return self._requests[0]

    def ask_workers(self) -> None:
        if self._requests and self.pids and not readable(self._requests[0]):
            os.write(self._requests[1].fileno(), bytes(min(len(self.pids), _WORKERS_ASKED)))

    def unanswered(self) -> bool:
        return bool(self._requests and self.pids and readable(self._requests[0]))

    def state(self, last: bool) -> dict[str, Any]:
        """After the `last` the agent may find no worker left, so they are counted as they stand."""
        pids, user, system = sorted(self.pids), self.user, self.system
        while last and pids:
            times = process_times(pids.pop())
            user, system = user + times[0] + times[2], system + times[1] + times[3]
        queue = None
        with contextlib.suppress(OSError, ValueError):  # It is being closed.
            queue = self.queue()
        return {
            "pids": pids,
            "workers": self.workers,
            "option": self.option,
            "threads": bool(self.python_threads) and not self.pids,
            "user": user,
            "system": system,
            "queue": queue and queue[0],
            "queue_limit": queue and queue[1],
        }
