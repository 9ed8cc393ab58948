"""Runs the job as our child, such that signals reach it once and its end looks like ours."""

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

_PASSED = {
    signal.Signals[f"SIG{name}"]
    for name in ("HUP", "INT", "QUIT", "ABRT", "USR1", "USR2", "ALRM", "TERM", "XCPU", "URG")
}
_WATCHED = _PASSED | {signal.SIGCHLD}
_PR_SET_PDEATHSIG = 1
_SPREAD_S = 0.03  # a scheduler signals a job's processes one after another


def hold_signals() -> set[int]:
    """Call before any thread starts, since each inherits the mask. Gives the mask for the job."""
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, _WATCHED))


class _Witness:
    """An idle process in our group, with signals blocked.

    Ctrl-C, killpg and schedulers signal the job as well as us, and passing such a signal on would
    deliver it twice. Nothing tells a receiver how a signal was addressed, except that another
    member of the group got it too.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):
            null = subprocess.DEVNULL
            self._process = subprocess.Popen(
                ["cat"], stdin=subprocess.PIPE, stdout=null, stderr=null
            )

    def pending(self) -> set[int]:
        if self._process is None or self._process.poll() is not None:
            return set()
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        mask = int(status.partition("ShdPnd:")[2].split()[0], 16)
        return {number for number in _PASSED if mask >> (number - 1) & 1}

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()


def start(command: Sequence[str], environment: Mapping[str, str], mask: set[int]) -> "Job":
    prctl = ctypes.CDLL(None).prctl

    def prepare() -> None:
        # SIGKILL cannot be passed on, and whoever sends it to us means the job.
        prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    return Job(subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare))


class Job:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self.pid = process.pid

    def wait(self, on_signal: Callable[[int], object]) -> int:
        """The job's status, negative if a signal ended it."""
        witness = _Witness()
        while (status := self._process.poll()) is None:
            # The timeout serves a launcher that left SIGCHLD ignored.
            if not (info := signal.sigtimedwait(_WATCHED, 1)) or info.si_signo not in _PASSED:
                continue
            on_signal(info.si_signo)
            time.sleep(_SPREAD_S)
            numbers = {info.si_signo}
            while info := signal.sigtimedwait(_PASSED, 0):
                numbers.add(info.si_signo)
            witnessed = witness.pending() if self._shares_our_group() else set()
            for number in numbers - witnessed:
                self._process.send_signal(number)
            spent, witness = witness, _Witness()
            spent.close()
        witness.close()
        return status

    def _shares_our_group(self) -> bool:
        return os.getpgid(self._process.pid) == os.getpgrp()


def leave_as(status: int) -> int:
    """Dies of the signal that the job died of, or gives its exit status."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
        return 128 - status  # as a container's first process we survive that
    return status
