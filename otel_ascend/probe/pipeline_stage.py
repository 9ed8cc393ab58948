"""One stage of a rank's data pipeline: its workers, and the CPU time that they have used."""

from __future__ import annotations

import contextlib
import os
import select
import time
from collections.abc import Callable
from typing import Any

from otel_ascend.probe.pipeline_stacks import Target

TICK = 1 / os.sysconf("SC_CLK_TCK")
_WORKERS_ASKED = 4  # A stage's workers all run the same code.
_TOTAL, _USER, _EXACT = 4, 5, 6  # a thread's clocks: the first two move by ticks


def cpu_ticks(stat: bytes) -> list[int]:
    """From /proc/<pid>/stat: user and system time, then the same of its reaped children."""
    # The name comes first, and may itself hold ") ".
    return [int(field) for field in stat[stat.rindex(b")") + 2 :].split(None, 15)[11:15]]


def process_times(pid: int) -> list[float]:
    """`cpu_ticks` in seconds, or zeros for a process that has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return [ticks * TICK for ticks in cpu_ticks(file.read())]
    except (OSError, ValueError):
        return [0.0] * 4


def thread_times(tid: int) -> tuple[float, float]:
    """Exact seconds of one of our threads, and the share of them in user mode. OSError if gone."""
    total, user, exact = (time.clock_gettime(~tid << 3 | kind) for kind in (_TOTAL, _USER, _EXACT))
    return exact, min(user / total, 1.0) if total else 1.0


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
