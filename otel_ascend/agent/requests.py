"""How `capture` finds a job and talks to its agent: by files in the session.

A session is open to its own user alone, so nobody else can ask, or forge what is read here.
"""

import contextlib
import json
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from otel_ascend.agent import session as sessions
from otel_ascend.agent.launch import Launch

_REQUEST, _ANSWERS = ".request", ".answers"


class Job(NamedTuple):
    session: Path
    launch: Launch
    cwd: Path


def running_jobs() -> list[Job]:
    jobs = []
    for session in sessions.ours():
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):  # it starts or ends
            if sessions.is_held(session):
                cwd = (session / sessions.CWD_LINK).readlink()
                jobs.append(Job(session, sessions.read_orders(session)[1], cwd))
    return jobs


@contextlib.contextmanager
def ask(session: Path, steps: int, values: dict[str, Any]) -> Iterator[IO[bytes]]:
    """Gives the answers, a JSON line each. They stay readable when the session has gone."""
    path = session / f"capture-{os.urandom(4).hex()}{_ANSWERS}"
    path.touch()
    try:
        with path.open("rb") as answers:
            sessions.publish(path.with_suffix(_REQUEST), pickle.dumps((steps, values)))
            yield answers
    finally:
        path.unlink(missing_ok=True)


def waiting(session: Path) -> list[Path]:
    return [session / name for name in os.listdir(session) if name.endswith(_REQUEST)]


def take(request: Path) -> tuple[int, dict[str, Any]]:
    content = request.read_bytes()
    request.unlink()
    steps, values = pickle.loads(content)
    return steps, values


def answer(request: Path, state: str, text: str) -> None:
    """`state` is refused or accepted, and after that done or short."""
    with contextlib.suppress(FileNotFoundError), request.with_suffix(_ANSWERS).open("r+") as file:
        file.seek(0, os.SEEK_END)
        file.write(json.dumps({"state": state, "text": text}) + "\n")
