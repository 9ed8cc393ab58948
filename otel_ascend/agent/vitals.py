"""Tells a rank that is slow from one that stands still, by its probe and by what Linux shows."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sysconfig
import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from otel_ascend.agent.process_end import stat_fields
from otel_ascend.catalog import core, stalls
from otel_ascend.diagnose import stall_signs as signs
from otel_ascend.diagnose.stall_signs import Position, Still
from otel_ascend.probe import wire
from otel_ascend.probe.pipeline.stacks import LOOP, USER, file_kind
from otel_ascend.probe.pipeline.stage import TICK, process_times
from otel_ascend.probe.stacks import PROGRESS_WORDS, Frame, without_ours
from otel_ascend.records import Fact, Record, Steps

_STATES = {b"R": "running", b"D": signs.IN_DISK, b"T": signs.STOPPED, b"t": signs.DEBUGGED}
_LONGEST_TICK_S = 3.0  # time in which the agent did not run either is nobody's hang
_SILENCE_S = 1.5  # three of the watcher's periods
_LISTING_S = 7.0  # finding a process's children takes a look at every process
_WINDOW = 5  # readings
# Within that window. A loop that polls and prints, or a logger's thread, stays below them.
_THREAD_BYTES, _OTHER_BYTES = 16 << 10, 1 << 20
_BUSY_SHARE, _BUSY_FAULTS = 0.1, 500
_MAX_SEEN, _MAX_CHILDREN = 1000, 256


class _Usage(NamedTuple):
    time: float
    thread_cpu: float
    thread_bytes: int
    bytes: int
    faults: int
    children_cpu: float
    children_bytes: int


class Vitals:
    def __init__(self, pid: int, simulated: bool) -> None:
        self._pid = self._thread = pid
        self._simulated = simulated
        self._watched = False
        self._durations: deque[float] = deque(maxlen=32)
        self._pauses: deque[float] = deque(maxlen=16)
        self._mark: tuple[float, ...] = ()
        self._done = 0
        self._children: list[int] = []
        self._ticked = self._listed = self._spy_at = self._still_s = 0.0
        self._spy_pause = 2.0
        self._moved()

    def _moved(self) -> None:
        self._look: Mapping[str, Any] = {}
        self._silent_s = 0.0
        self._seen: set[tuple[Any, ...]] = set()
        self._functions: set[tuple[str, str]] = set()
        self._usage: deque[_Usage] = deque(maxlen=_WINDOW)
        self._spied: list[Frame] = []
        self._progressed()

    def _progressed(self) -> None:
        if self._still_s >= _LONGEST_TICK_S and self._done >= signs.FIRST_STEPS:
            self._pauses.append(self._still_s)
        self._still_s = 0.0

    def read(self, records: Iterable[Record], header: Sequence[float]) -> Still | None:
        looks = self._take(records)
        position = Position.of(header)
        if self._simulated:
            self._still_s = header[wire.SIMULATED_NOW] - max(
                header[wire.STEP_START], header[wire.PHASE_START]
            )
            if not position.open or self._still_s <= 0:
                return None
            return self._still(position, "sleeping")._replace(on_device=True, simulated=True)
        then, self._ticked = self._ticked, time.monotonic()
        mark, self._mark = self._mark, tuple(header[PROGRESS_WORDS])
        if mark != self._mark or not self._watched:
            self._moved()
            self._done = position.done
            return None
        elapsed = min(self._ticked - then, _LONGEST_TICK_S)
        self._still_s += elapsed
        self._silent_s = 0.0 if looks else self._silent_s + elapsed
        state = self._state()
        if state == signs.STOPPED and self._suspended():
            self._still_s = 0.0
        # Both are asked, since each keeps its own history.
        if self._explores(looks) | self._works(position):
            self._progressed()
        if self._silent_s >= _SILENCE_S:
            self._spy()
        elif not self._look and not self._spied:
            return None
        return self._still(position, state)

    def _take(self, records: Iterable[Record]) -> list[Mapping[str, Any]]:
        looks = []
        for record in records:
            if isinstance(record, Steps):
                self._durations += ((record.end_ns[-32:] - record.start_ns[-32:]) / 1e9).tolist()
            elif isinstance(record, Fact) and record.name == stalls.LOOK_FACT:
                looks.append(record.data)
            elif isinstance(record, Fact) and record.name == stalls.WATCHING_FACT:
                self._watched = record.data["on"]
        return looks

    def _still(self, position: Position, state: str) -> Still:
        usual = statistics.median_low(self._durations or [0.0])
        pause = max(self._pauses, default=0.0)
        still = Still(position, self._still_s, usual, pause, state, self._busy())
        look = {name: value for name, value in self._look.items() if name in Still._fields}
        if self._silent_s >= _SILENCE_S and state != signs.STOPPED:  # it may have gone on since
            look.update(frames=self._spied, names=())
        return still._replace(**look)._replace(frames=self._spied or look.get("frames", ()))

    def _state(self) -> str:
        state = _STATES.get(next(iter(stat_fields(self._pid, self._thread)), b""), "sleeping")
        runs = state not in (signs.STOPPED, signs.DEBUGGED)
        return signs.HOLDS_GIL if runs and self._silent_s >= _SILENCE_S else state

    def _suspended(self) -> bool:
        """Ctrl-Z and schedulers stop `run` too. The agent, in a session of its own, goes on."""
        supervisor = os.getppid()
        return supervisor != self._pid and stat_fields(supervisor)[:1] == [b"T"]

    def _explores(self, looks: list[Mapping[str, Any]]) -> bool:
        """Work reaches functions that it has not been in. A loop that waits runs out of them."""
        known = len(self._seen)
        for look in looks:
            self._look, self._thread, self._spied = look, look["thread"] or self._pid, []
            calls = [(file, function) for file, _, function in look["frames"]]
            self._functions.update(calls[:1])
            if len(self._seen) < _MAX_SEEN:
                self._seen.add(tuple(calls))
        return len(self._seen) > known > 0

    def _works(self, position: Position) -> bool:
        """Whether data moves: a checkpoint is being written, or a dataset read."""
        files = [frame[0] for frame in self._look.get("frames", ())]
        loading = any(file_kind(file) == LOOP for file in files)
        if self._still_s > _SILENCE_S and self._ticked - self._listed >= _LISTING_S:
            children, self._listed = _descendants(self._pid), self._ticked
            if children != self._children:  # their totals so far are no news
                self._children = children
                self._usage.clear()
        self._usage.append(_usage_of(self._pid, self._thread, self._children))
        first = self._usage[0]
        before, now = [first, *self._usage][-2:]
        if position.in_collective:
            return False
        moved = now.thread_bytes - first.thread_bytes >= _THREAD_BYTES
        moved |= now.bytes - first.bytes >= _OTHER_BYTES
        if loading or any(file.endswith("/subprocess.py") for file in files[:1]):
            moved |= now.children_bytes - first.children_bytes >= _OTHER_BYTES
        if self._look.get("in_call") and position.phase in (core.CHECKPOINT, core.EVALUATION):
            # No hook shows the batches within a framework's evaluation, but a stuck thread
            # uses no time at all. One that waits for a loader wakes now and then.
            moved |= now.thread_bytes > before.thread_bytes
            moved |= now.thread_cpu > before.thread_cpu and not loading
        if moved:
            self._usage = deque([now], _WINDOW)
        return moved

    def _busy(self) -> bool:
        """Using a core is no proof of work: a loop that spins does, in one function of its own."""
        if len(self._usage) < 2:
            return False
        first, now = self._usage[0], self._usage[-1]
        least = _BUSY_SHARE * (now.time - first.time)
        if now.children_cpu - first.children_cpu >= least:
            return True
        spins = self._silent_s >= _SILENCE_S or (
            len(self._functions) == 1 and file_kind(min(self._functions)[0]) == USER
        )
        allocates = now.faults - first.faults >= _BUSY_FAULTS
        return now.thread_cpu - first.thread_cpu >= least and (allocates or not spins)

    def _spy(self) -> None:
        """Ever more seldom, since some frameworks hold the GIL for seconds in every step."""
        if not self._spied and self._ticked >= self._spy_at:
            self._spy_pause = min(2 * self._spy_pause, 60.0)
            self._spy_at = self._ticked + self._spy_pause
            self._spied = outside_stack(self._pid, self._thread)


def _descendants(pid: int) -> list[int]:
    with contextlib.suppress(psutil.Error):
        return [child.pid for child in psutil.Process(pid).children(recursive=True)][:_MAX_CHILDREN]
    return []


def _bytes_moved(folder: str) -> int:
    """The disk's counters rise during one long call, and the others only after it."""
    with contextlib.suppress(OSError):
        counts = Path(folder, "io").read_bytes().split()[1::2]
        return sum(int(counts[at]) for at in (0, 1, 4, 5))
    return 0


def _usage_of(pid: int, thread: int, children: list[int]) -> _Usage:
    task, thread_cpu = f"/proc/{pid}/task/{thread}", 0.0
    fields = stat_fields(pid, thread)
    with contextlib.suppress(OSError):
        thread_cpu = sum(map(int, fields[11:13])) * TICK
        thread_cpu = int(Path(task, "schedstat").read_bytes().split()[0]) / 1e9 or thread_cpu
    return _Usage(
        time.monotonic(),
        thread_cpu,
        _bytes_moved(task),
        _bytes_moved(f"/proc/{pid}"),
        int(fields[7]) if fields else 0,
        sum(sum(process_times(child)) for child in children) + sum(process_times(pid)[2:]),
        sum(_bytes_moved(f"/proc/{child}") for child in children),
    )


def outside_stack(pid: int, thread: int) -> list[Frame]:
    """By py-spy, if it is installed and may read the process. It neither pauses nor signals it."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if not (spy := shutil.which("py-spy", path=folders)):
        return []
    command = [spy, "dump", "--nonblocking", "--json", "--full-filenames", "--pid", str(pid)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=3)
        threads = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return []
    # It learns threads' ids only on newer Pythons. It lists the oldest thread last.
    ours: dict[str, Any] = max(
        threads[::-1],
        key=lambda each: (each["os_thread_id"] == thread, each["thread_name"] == "MainThread"),
        default={"frames": []},
    )
    return without_ours([(f["filename"], f["line"], f["name"]) for f in ours["frames"]])
