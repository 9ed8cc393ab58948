"""Only a process's parent learns how it ended, so `run` and Python launchers leave notes of that.

A note is a file in the session. It holds a status, negative for a signal, and the time.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from typing import Any, NamedTuple

from otel_ascend.probe import hooks, wire

SUFFIX = ".exit"
JOB = "job"  # the command that `run` started
STOP = "stop"  # a signal that asked the job to end


class Note(NamedTuple):
    status: int
    time: float


def write_note(path: str, status: int) -> None:
    with contextlib.suppress(OSError), open(path + SUFFIX, "w", encoding="ascii") as file:
        file.write(f"{status} {time.monotonic()}")


def read_note(path: str) -> Note | None:
    try:
        with open(path + SUFFIX, encoding="ascii") as file:
            status, seconds = file.read().split()
        return Note(int(status), float(seconds))
    except (OSError, ValueError):
        return None


def note_child(session: str | None, pid: int, status: int | None) -> None:
    """Does nothing for a child that was no rank."""
    with contextlib.suppress(OSError):
        for name in os.listdir(session) if session and status is not None else ():
            path = f"{session}/{name.partition('.')[0]}"
            if name.startswith(f"{pid}-") and not os.path.exists(path + SUFFIX):
                write_note(path, status or 0)


def note_signal(session: object, number: int) -> None:
    write_note(f"{session}/{STOP}", -number)


def note_job(session: object, pid: int, status: int) -> None:
    note_child(str(session), pid, status)
    write_note(f"{session}/{JOB}", status)


def _reaping(status: str) -> Any:
    def make(original: hooks.Function) -> hooks.Function:
        def hook(child: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(child, *args, **kwargs)
            with contextlib.suppress(Exception):  # `Popen.__del__` comes here as Python ends
                note_child(os.environ.get(wire.SESSION_VARIABLE), child.pid, getattr(child, status))
            return result

        return hook

    return make


def install(_: object) -> None:
    """torchrun, msrun, `spawn` and their kind import a framework, and reap in these two ways."""
    from multiprocessing.process import BaseProcess

    if BaseProcess.join not in hooks.wrappers:
        hooks.wrap(BaseProcess, "join", _reaping("exitcode"))
        hooks.wrap(subprocess.Popen, "_handle_exitstatus", _reaping("returncode"))
