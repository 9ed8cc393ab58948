"""The private folder in shared memory where probes, agent and supervisor meet."""

import contextlib
import fcntl
import os
import pickle
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from otel_ascend.agent.launch import Launch
from otel_ascend.probe import wire
from otel_ascend.settings import Settings

_PREFIX = "otel-ascend-session-"
_ORDERS_FILE = "agent.orders"
_LEAST_ROOM = 8 * wire.RING_BYTES
_YOUNG_S = 60  # a session this new may not be locked yet


class Stop(NamedTuple):
    """The job has ended."""

    deadline: float | None  # time.monotonic() for sending; None to deliver everything
    notices: list[str]


def create() -> Path:
    parent = "/dev/shm"
    if not os.access(parent, os.W_OK) or shutil.disk_usage(parent).free < _LEAST_ROOM:
        parent = tempfile.gettempdir()
    _sweep(Path(parent))
    return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))


def hold(session: Path) -> int:
    """Marks the session as in use for as long as the descriptor is open."""
    descriptor = os.open(session, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def remove(session: Path) -> None:
    shutil.rmtree(session, ignore_errors=True)


def _sweep(parent: Path) -> None:
    """Removes our user's sessions whose supervisor and agent were both killed."""
    for session in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            status = session.lstat()
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _YOUNG_S:
                descriptor = os.open(session, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(session)
                finally:
                    os.close(descriptor)


def write_orders(session: Path, settings: Settings, launch: Launch) -> None:
    (session / _ORDERS_FILE).write_bytes(pickle.dumps((settings, launch)))


def read_orders(session: Path) -> tuple[Settings, Launch]:
    settings, launch = pickle.loads((session / _ORDERS_FILE).read_bytes())
    return settings, launch
