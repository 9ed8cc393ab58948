"""Has the files of the frameworks' profilers read, each by a process of its own."""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from otel_ascend.agent.pipeline import Pipeline
from otel_ascend.agent.supervisor import python_running
from otel_ascend.catalog.profiler import STARTED_FACT, STOPPED_FACT
from otel_ascend.records import Ended, Fact, Kernels, Notice, Origin, Ranges

_READERS = max(2, (os.cpu_count() or 1) // 16)
_PATIENCE_S = 1800.0  # Ascend's analysis takes minutes
_KEPT_FOLDERS = 8  # of a rank


class Outcome(NamedTuple):
    origin: Origin
    keys: range
    operators: int
    kernels: int
    problem: str | None


@dataclass
class _Reading:
    origin: Origin
    profile: Mapping[str, Any]  # the data of a STOPPED_FACT
    process: subprocess.Popen[bytes] | None = None
    output: IO[bytes] | None = None
    deadline: float = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reading, (self.origin, self.profile)  # a new agent starts it again

    def start(self) -> None:
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self.deadline = time.monotonic() + _PATIENCE_S
        with tempfile.TemporaryFile() as orders:
            pickle.dump((self.origin, self.profile), orders)
            orders.seek(0)
            self.process = subprocess.Popen(
                python_running("read_profile"),
                stdin=orders,
                stdout=self.output,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def is_running(self) -> bool:
        return bool(
            self.process and self.process.poll() is None and time.monotonic() < self.deadline
        )

    def finish(self) -> tuple[Ranges, Kernels] | str:
        if not (self.process and self.output):
            return "there was no time to read it"
        with self.output:
            if self.process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()
                return "reading it took too long"
            if self.process.returncode:
                return f"its reader ended with status {self.process.returncode}"
            self.output.seek(0)
            result: tuple[Ranges, Kernels] | str = pickle.load(self.output)
            return result


class Profiles:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._running: dict[Origin, int] = {}  # the first key of a profiler that is on
        self._readings: list[_Reading] = []
        self._outcomes: deque[Outcome] = deque(maxlen=1024)
        self._folders: dict[Origin, list[str]] = {}

    def observe(self, record: Fact | Ended) -> None:
        origin = record.origin
        if isinstance(record, Ended):
            if (first := self._running.pop(origin, None)) is not None:
                self._conclude(origin, {"first": first, "last": first}, "its rank ended abruptly")
        elif record.name == STARTED_FACT:
            self._running[origin] = record.data["first"]
            self._pipeline.track(origin).tracer.profile_began(record.data["first"])
        elif record.name == STOPPED_FACT:
            profile = record.data
            if self._running.pop(origin, None) is not None:
                self._pipeline.track(origin).tracer.profile_ended(profile["first"], profile["last"])
            if "problem" in profile:
                self._conclude(origin, profile, profile["problem"])
            else:
                self._readings.append(_Reading(origin, profile))

    def is_busy(self, origin: Origin) -> bool:
        return origin in self._running or any(r.origin == origin for r in self._readings)

    def outcomes(self, origin: Origin, keys: range) -> list[Outcome]:
        return [
            outcome
            for outcome in self._outcomes
            if outcome.origin == origin
            and max(outcome.keys.start, keys.start) < min(outcome.keys.stop, keys.stop)
        ]

    def poll(self) -> bool:
        """Whether any is still being read."""
        for reading in [r for r in self._readings if r.process and not r.is_running()]:
            self._collect(reading)
        for reading in self._readings[:_READERS]:
            if reading.process is None:
                try:
                    reading.start()
                except OSError as error:
                    self._readings.remove(reading)
                    self._conclude(reading.origin, reading.profile, str(error))
        return bool(self._readings)

    def close(self) -> None:
        for reading in list(self._readings):
            self._collect(reading)

    def _collect(self, reading: _Reading) -> None:
        self._readings.remove(reading)
        self._conclude(reading.origin, reading.profile, reading.finish())
        folders = self._folders.setdefault(reading.origin, [])
        folders.append(reading.profile["folder"])
        if len(folders) > _KEPT_FOLDERS:
            shutil.rmtree(oldest := folders.pop(0), ignore_errors=True)
            kept = f"the latest {_KEPT_FOLDERS} profiles of a rank"
            self._pipeline.feed(Notice(f"{Path(oldest).parent} keeps only {kept}"))

    def _conclude(
        self, origin: Origin, profile: Mapping[str, Any], result: tuple[Ranges, Kernels] | str
    ) -> None:
        track, keys = self._pipeline.track(origin), range(profile["first"], profile["last"] + 1)
        if isinstance(result, str):
            problem = f"there is no profile of rank {origin.rank}: {result}"
            self._outcomes.append(Outcome(origin, keys, 0, 0, problem))
            files = f". Its files are in {profile['folder']}" if "folder" in profile else ""
            self._pipeline.feed(Notice(problem + files))
            track.tracer.profile_read(keys.start, None)
            return
        operators, kernels = result
        self._outcomes.append(Outcome(origin, keys, len(operators), len(kernels), None))
        if len(kernels):
            track.totals.add_kernels(kernels)
        track.tracer.profile_read(keys.start, (operators, kernels, profile["thread"]))
