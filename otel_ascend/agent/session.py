"""The private folder in shared memory where probes, agent and supervisor meet."""

import contextlib
import fcntl
import json
import os
import pickle
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from otel_ascend.agent.launch import Launch
from otel_ascend.agent.plan import Plan
from otel_ascend.probe import wire
from otel_ascend.probe.plan import FIRST_PLAN_FILE
from otel_ascend.settings import Settings, values_of

CWD_LINK = "cwd"  # to the folder in which the job was launched
BUSY_FILE = "agent.busy"  # it is reading a profile that the user asked for
BUSY_S = 45.0
_SHARED_MEMORY = "/dev/shm"
_PREFIX = "otel-ascend-session-"
_ORDERS_FILE = "agent.orders"
_LEAST_ROOM = 8 * wire.RING_BYTES
_YOUNG_S = 60  # a session this new may not be locked yet


class Stop(NamedTuple):
    """The job has ended."""

    deadline: float | None  # time.monotonic() for sending; None to deliver everything
    notices: list[str]


def create() -> Path:
    parent = _SHARED_MEMORY
    if not os.access(parent, os.W_OK) or shutil.disk_usage(parent).free < _LEAST_ROOM:
        parent = tempfile.gettempdir()
    _sweep()
    return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))


def hold(session: Path) -> int:
    """Marks the session as in use for as long as the descriptor is open."""
    descriptor = os.open(session, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def remove(session: Path) -> None:
    shutil.rmtree(session, ignore_errors=True)


def ours() -> Iterator[Path]:
    for parent in dict.fromkeys((_SHARED_MEMORY, tempfile.gettempdir())):
        for session in Path(parent).glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):
                status = session.lstat()
                if status.st_uid == os.getuid() and stat.S_ISDIR(status.st_mode):
                    yield session


def is_held(session: Path) -> bool:
    try:
        descriptor = os.open(session, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _sweep() -> None:
    """Removes our user's sessions whose supervisor and agent were both killed."""
    for session in ours():
        with contextlib.suppress(OSError):
            if time.time() - session.stat().st_mtime > _YOUNG_S and not is_held(session):
                remove(session)


def publish(path: Path, content: bytes) -> None:
    """Readers see all of a session's file or none."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(content)
    draft.replace(path)


def write_settings(session: Path, settings: Settings) -> None:
    """For processes that are yet to start."""
    publish(session / FIRST_PLAN_FILE, json.dumps(Plan(settings).for_probe(1)).encode())
    publish(session / wire.SETTINGS_FILE, json.dumps(values_of(settings)).encode())


def write_orders(session: Path, settings: Settings, launch: Launch) -> None:
    publish(session / _ORDERS_FILE, pickle.dumps((settings, launch)))
    with contextlib.suppress(FileNotFoundError):
        (session / CWD_LINK).symlink_to(Path.cwd())


def read_orders(session: Path) -> tuple[Settings, Launch]:
    settings, launch = pickle.loads((session / _ORDERS_FILE).read_bytes())
    return settings, launch
