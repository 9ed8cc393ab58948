"""How a rank's process ended. It is seldom our child, so no `wait` tells us."""

import contextlib
import fcntl
import os
import re
import signal
import struct
import time
from pathlib import Path
from typing import Any

from otel_ascend.host.container import cgroup_folders
from otel_ascend.probe import exits

_REQUESTS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_AFTER_REQUEST_S = 300.0  # a job may save a checkpoint first, and be killed in the middle of it
_AFTER_OOM_S = 30.0  # freeing a large process takes a while
_WAIT_FOR_NOTE_S = 1.5
_NOTING_S = 0.2  # a rank may act on a signal before `run` has noted it
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3  # Linux 6.15
_PIDFD_INFO = struct.Struct("Q52xi")


def stat_fields(pid: int, thread: int | None = None) -> list[bytes]:
    """From the state on; none if it has gone. A thread's file is far cheaper than a process's."""
    try:
        return (
            Path(f"/proc/{pid}/task/{thread or pid}/stat").read_bytes().rpartition(b")")[2].split()
        )
    except OSError:
        return []


class OomKills:
    """The kernel counts the processes that it kills for memory, by cgroup and for the machine."""

    def __init__(self, process: Path) -> None:
        files = []
        with contextlib.suppress(OSError):
            files += [f / "memory.oom_control" for f in cgroup_folders(process, "memory")[:1]]
            files += [folder / "memory.events" for folder in cgroup_folders(process, "")]
        counting = (file for file in files if self._count(file) is not None)
        self._file = next(counting, process.parent / "vmstat")
        self._known = self._count(self._file)
        self._risen_at: float | None = None

    @staticmethod
    def _count(file: Path) -> bytes | None:
        with contextlib.suppress(OSError):
            if found := re.search(rb"^oom_kill (\d+)", file.read_bytes(), re.MULTILINE):
                return found[1]
        return None

    def just_now(self) -> bool:
        if (count := self._count(self._file)) not in (None, self._known):
            self._known, self._risen_at = count, time.monotonic()
        return self._risen_at is not None and time.monotonic() - self._risen_at < _AFTER_OOM_S


class ProcessEnd:
    """`path` is that of the process's rings, less their suffix."""

    def __init__(self, pid: int, path: Path) -> None:
        self._pid, self._path = pid, path
        fields = stat_fields(pid)
        self._born = fields[19:20]  # the clock tick, which tells it from a later process
        self._descriptor: int | None = None
        self._zombie: exits.Note | None = None
        self.oom_kills = OomKills(Path("/proc", str(pid) if fields else "self"))
        self.gone_at: float | None = None
        with contextlib.suppress(OSError, AttributeError):  # before Linux 5.3
            self._descriptor = os.pidfd_open(pid)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_descriptor": None}

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def running(self) -> bool:
        if self.gone_at is None:
            fields = stat_fields(self._pid)
            same = bool(fields) and fields[19:20] == self._born
            if not same or fields[0] in b"ZX":
                self.gone_at = time.monotonic()
                # Also 0 where we may not look.
                if same and (code := int(fields[49])):
                    self._zombie = exits.Note(os.waitstatus_to_exitcode(code), self.gone_at)
        return self.gone_at is None

    def awaits_note(self) -> bool:
        """A shell leaves none, but `run` notes the shell's own status a moment later."""
        recent = time.monotonic() - (self.gone_at or 0) < _WAIT_FOR_NOTE_S
        return recent and self.own_status() is None

    def own_status(self) -> exits.Note | None:
        return exits.read_note(str(self._path)) or self._zombie or self._kept_by_kernel()

    def job_status(self) -> int | None:
        """That of a job which has ended with this process, as a shell gives it."""
        note = exits.read_note(str(self._path.with_name(exits.JOB)))
        if note is None or not note.status:
            return None
        return 128 - note.status if 128 < note.status < 128 + signal.NSIG else note.status

    def was_asked(self, status: int | None, when: float) -> bool:
        if status is not None and any(status in (-number, 128 + number) for number in _REQUESTS):
            return True
        note = exits.read_note(str(self._path.with_name(exits.STOP)))
        if note is None or not -_NOTING_S < when - note.time < _AFTER_REQUEST_S:
            return False
        return -note.status in _REQUESTS or note.status == status

    def _kept_by_kernel(self) -> exits.Note | None:
        if self._descriptor is not None and self.gone_at is not None:
            with contextlib.suppress(OSError):
                request = _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)
                answer = fcntl.ioctl(self._descriptor, _PIDFD_GET_INFO, request)
                mask, code = _PIDFD_INFO.unpack(answer)
                if mask & _PIDFD_INFO_EXIT:
                    return exits.Note(os.waitstatus_to_exitcode(code), self.gone_at)
        return None
