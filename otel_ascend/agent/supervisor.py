"""Starts the agent, replaces it if it dies, and reaps it. Imports nothing that is slow to load."""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from otel_ascend.agent import launch, session
from otel_ascend.agent.config_files import with_service_file
from otel_ascend.errors import say
from otel_ascend.probe import wire
from otel_ascend.settings import Settings

UNDELIVERED = 3  # the agent's exit status when it did its work but the backend did not get it all
_PACKAGE = Path(__file__).parent.parent
_BOOT = _PACKAGE / "probe" / "boot"
# Not `-m`, which would let a file in the job's folder shadow a module.
_START = (
    "import sys; del sys.path[0]; sys.path.append(sys.argv[1]); "
    "from otel_ascend.cli.{} import main; main(*sys.argv[2:])"
)
_SENDING_S = 1.8  # after the job's end; with the agent's exit, well under 3 s
_PATIENCE_S = 15.0  # for an agent that must still start, or write the recording
_EARLY_DEATH_S = 5.0
_MAX_EARLY_DEATHS = 20


def python_running(module: str) -> list[str]:
    """The command for a process of ours: the `main` of a module of `cli`."""
    return [sys.executable, "-c", _START.format(module), str(_PACKAGE.parent)]


class Supervisor:
    def __init__(self, settings: Settings, source: str, command: Sequence[str] = ()) -> None:
        settings = with_service_file(settings)
        self._launch = launch.begin(settings, source, command)
        self.settings = replace(
            settings, run_id=self._launch.run_id, out=str(self._launch.folder.parent)
        )
        self.session = session.create()
        self.gave_up = False
        self._lock = threading.Lock()
        self._stop: session.Stop | None = None
        self._stopping = threading.Event()
        try:
            self._hold = session.hold(self.session)
            session.write_settings(self.session, self.settings)
            session.write_orders(self.session, self.settings, self._launch)
            self._agent = self._spawn()
        except OSError:
            session.remove(self.session)
            raise
        self._keeper = threading.Thread(target=self._keep, name="otel-ascend", daemon=True)
        self._keeper.start()

    def job_environment(self) -> dict[str, str]:
        path = os.pathsep.join(filter(None, [str(_BOOT), os.environ.get("PYTHONPATH")]))
        return {wire.SESSION_VARIABLE: str(self.session), "PYTHONPATH": path}

    def finish(self, notices: Sequence[str] = ()) -> int:
        """Has the agent drain and print the summary. Only a simulation waits for a slow backend."""
        live = self._launch.source == "live"
        with self._lock:
            deadline = time.monotonic() + _SENDING_S if live else None
            self._stop = session.Stop(deadline, list(notices))
            self._stopping.set()
            self._tell()
        try:
            self._keeper.join(_PATIENCE_S if live else None)
            if (self.session / session.BUSY_FILE).exists():
                self._keeper.join(session.BUSY_S)
        finally:
            self._reap()
        if self._agent.returncode not in (0, UNDELIVERED):
            say(f"the agent did not finish; what it recorded is in {self.settings.out}")
        return 1 if self._agent.returncode else 0

    def abandon(self) -> None:
        """For a job that never started: leaves no recording."""
        self._reap()
        shutil.rmtree(self._launch.folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self._launch.folder.parent.rmdir()

    def _reap(self) -> None:
        with self._lock:
            self.gave_up = True
            self._stopping.set()
            self._agent.kill()
        self._keeper.join()
        session.remove(self.session)
        os.close(self._hold)

    def _spawn(self) -> subprocess.Popen[bytes]:
        # The job's PYTHONPATH may hold an old protobuf, or a sitecustomize that starts a probe.
        ours = str(_PACKAGE.parent)
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        paths = environment.pop("PYTHONPATH", "").split(os.pathsep)
        if ours in map(os.path.abspath, filter(None, paths)):
            environment["PYTHONPATH"] = ours
        for name in (wire.SESSION_VARIABLE, "PYTHONINSPECT", "PYTHONWARNINGS", "PYTHONVERBOSE"):
            environment.pop(name, None)
        return subprocess.Popen(
            [*python_running("agent"), self.session],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the job
        )

    def _tell(self) -> None:
        if self._stop and self._agent.stdin:
            with contextlib.suppress(OSError, ValueError):
                self._agent.stdin.write(pickle.dumps(self._stop))
                self._agent.send_signal(signal.SIGCONT)

    def _keep(self) -> None:
        deaths = early_deaths = 0
        while True:
            born = time.monotonic()
            status = self._agent.wait()
            with self._lock:
                if self._agent.stdin:
                    self._agent.stdin.close()
                if self.gave_up or (self._stop and status in (0, UNDELIVERED)):
                    return
            early = status > 0 and time.monotonic() - born < _EARLY_DEATH_S
            early_deaths = early_deaths + 1 if early else 0
            if early_deaths > (1 if self._stop else _MAX_EARLY_DEATHS):
                say("the agent keeps failing; the job goes on unobserved")
                self.gave_up = True
                return
            if not deaths:
                say(f"the agent died (status {status}); a new one takes over")
            deaths += 1
            self._stopping.wait(0.05 * early_deaths**2)
            with self._lock, contextlib.suppress(OSError):
                if not self.gave_up:
                    self._agent = self._spawn()
                    self._tell()
