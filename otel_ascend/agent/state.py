"""All that the agent knows. It is saved at every tick, so a new agent goes on where one died."""

import contextlib
import os
import pickle
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from otel_ascend.agent.control import Control
from otel_ascend.agent.graph_files import GraphFiles
from otel_ascend.agent.launch import Launch
from otel_ascend.agent.no_step import why_no_step
from otel_ascend.agent.pipeline import Pipeline
from otel_ascend.agent.profiles import Profiles
from otel_ascend.agent.rank import Process
from otel_ascend.bridge.dcmi.source import DeviceHealth
from otel_ascend.host.sampler import HostSampler
from otel_ascend.otlp.documents import replace_file
from otel_ascend.probe import wire
from otel_ascend.records import Dropped, Ended, Fact, Notice, Origin, Record
from otel_ascend.settings import Settings

_STATE_FILE = "agent.state"
_CLOCK_STEP_NS = 20_000_000


def _epoch_ns() -> int:
    """The wall time at which the monotonic clock read 0. A delay only ever lowers a reading."""
    return max(time.time_ns() - time.monotonic_ns() for _ in range(5))


class Agent:
    def __init__(self, session: Path, settings: Settings, launch: Launch) -> None:
        self.pipeline = Pipeline(settings, launch)
        self._session = session
        self._processes: dict[str, Process] = {}
        self._ended: set[str] = set()  # whose files go once the state is saved
        self._epoch_ns = 0
        live = launch.source == "live"
        self._host = HostSampler() if live else None
        self._health = DeviceHealth(settings) if live else None
        self._graph_files = GraphFiles(session, launch) if live else None
        self.profiles = Profiles(self.pipeline)
        self._control = Control(session, settings, self.pipeline, self.profiles)

    @property
    def settings(self) -> Settings:
        return self._control.settings

    @classmethod
    def resume(cls, session: Path, settings: Settings, launch: Launch) -> "Agent":
        try:
            # Only our user can write in the session.
            agent: Agent = pickle.loads((session / _STATE_FILE).read_bytes())
        except FileNotFoundError:
            return cls(session, settings, launch)
        agent.pipeline.recording.rewind()
        return agent

    def fill(self) -> float:
        """How full the fullest ring is."""
        self._discover()
        return max((process.fill() for process in self._processes.values()), default=0)

    def has_orders(self) -> bool:
        """Whether a change of settings or a capture waits for the next tick."""
        with self._guard("following the settings"):
            return self._control.look(self._processes)
        return False

    def sample_host(self) -> None:
        if self._host and self.settings.cpu_sample_rate and (ranks := self._ranks()):
            with self._guard("CPU sampling"):
                self._host.sample(time.time_ns(), self.pipeline.node, ranks)

    def tick(self, final: bool = False) -> None:
        self._discover()
        now_ns = time.time_ns()
        # Kept still between steps of the clock, so that one step ends where the next begins.
        if abs((epoch_ns := _epoch_ns()) - self._epoch_ns) > _CLOCK_STEP_NS:
            if self._epoch_ns and self._host:
                for origin in self._ranks().values():
                    self.pipeline.track(origin).totals.move(epoch_ns - self._epoch_ns)
            self._epoch_ns = epoch_ns
        ended: dict[str, Ended] = {}
        for name, process in self._processes.items():
            with self._guard("reading a rank"):
                if end := self._read(process, now_ns, final):
                    ended[name] = end
        if ended:
            self.sample_host()
        if self._host:
            with self._guard("CPU sampling"):
                self._feed(self._host.drain())
        if self._health:
            with self._guard("reading device health"):
                self._feed(self._health.poll(now_ns, self.pipeline.node, self._ranks()))
        if self._graph_files:
            with self._guard("reading graph failures"):
                self._feed(self._graph_files.poll(now_ns, self.pipeline.node, self._ranks()))
        self._feed(ended.values())
        self._ended.update(ended)
        for name in ended:
            del self._processes[name]
        with self._guard("reading a profile"):
            self.profiles.poll()
        if not final:
            with self._guard("following the settings"):
                self._control.act(self._processes)
        with self._guard("summing up"):
            self.pipeline.settle()

    def commit(self) -> None:
        """Saves the state, and only then lets go of what the rings held."""
        try:
            replace_file(self._session / _STATE_FILE, pickle.dumps(self, pickle.HIGHEST_PROTOCOL))
        except OSError as error:
            self.pipeline.feed(
                Notice(f"cannot save the agent's state ({error.strerror}); a restart would lose it")
            )
        for process in self._processes.values():
            for ring in process.rings.values():
                ring.release()
        for name in self._ended:
            for path in self._session.glob(f"{name}.*"):
                path.unlink()
        self._ended.clear()

    def close(self) -> None:
        if self._health:
            self._health.close()
        with self._guard("reading a profile"):
            self.profiles.close()
            self._control.close()
        if reason := why_no_step(self._session, self.pipeline.summary):
            self.pipeline.feed(Notice(reason))
        self.pipeline.close()

    def _discover(self) -> None:
        paths = defaultdict(list)
        for file in os.listdir(self._session):
            if file.endswith((wire.RING_SUFFIX, wire.DEVICE_SUFFIX)):
                paths[file.partition(".")[0]].append(file)
        for name in paths.keys() - self._ended:
            process = self._processes.setdefault(name, Process())
            if len(paths[name]) > len(process.rings):
                with self._guard("opening a ring"):
                    process.attach([self._session / file for file in paths[name]])

    def _read(self, process: Process, now_ns: int, final: bool) -> Ended | None:
        # Looked at before reading, so that nothing written before its death is missed.
        last = final or (process.rank is not None and not process.rank.is_alive())
        frames = process.read()
        if process.rank is None:
            return None
        records = process.rank.advance(frames, self._epoch_ns, now_ns, last)
        end = records.pop() if last else None
        self._feed(records)
        return end if isinstance(end, Ended) else None

    def _feed(self, records: Iterable[Record]) -> None:
        for record in records:
            if self._graph_files and self._graph_files.is_repeat(record):
                continue
            if self._host and isinstance(record, Fact):
                self._host.observe(record)
            self.pipeline.feed(record)
            if isinstance(record, (Fact, Ended)):
                self.profiles.observe(record)

    def _ranks(self) -> dict[int, Origin]:
        ranks = (process.rank for process in self._processes.values())
        return {rank.pid: rank.origin for rank in ranks if rank}

    @contextlib.contextmanager
    def _guard(self, work: str) -> Iterator[None]:
        """A fault that killed the agent would kill each successor at the same place."""
        try:
            yield
        except Exception as error:
            self.pipeline.feed(Notice(f"{work} failed, and goes on: {error!r}"))
            self.pipeline.feed(Dropped(self.pipeline.node, "readings", f"{work} failed", 1))
