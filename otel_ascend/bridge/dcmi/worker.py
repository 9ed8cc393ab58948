"""One run of the driver program, seen from outside. Nothing here waits for it."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from otel_ascend.bridge.dcmi import driver

CALL_SECONDS = 2.0
_START_SECONDS = 20.0
_DRIVER = "/usr/local/Ascend/driver/lib64"
DRIVER_FOLDERS = ("/usr/local/dcmi", f"{_DRIVER}/driver", f"{_DRIVER}/common")
_LOADER_FOLDERS = ("/usr/lib64", "/usr/lib", "/usr/local/lib")


def _folders() -> list[str]:
    return [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *DRIVER_FOLDERS]


def installed() -> bool:
    """Whether the loader may find the library: a look at files, with no vendor code run."""
    cache = Path("/etc/ld.so.cache")
    return any(
        os.path.exists(f"{folder}/{driver.LIBRARY}") for folder in (*_folders(), *_LOADER_FOLDERS)
    ) or (os.access(cache, os.R_OK) and driver.LIBRARY.encode() in cache.read_bytes())


class Worker:
    def __init__(self, interval: float, devices: list[int] | None, skip: Iterable[str]) -> None:
        plan = {"interval": interval, "devices": devices, "skip": list(skip)}
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", driver.__file__, json.dumps(plan)],
            stdin=subprocess.PIPE,  # it leaves when this closes
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=os.environ | {"LD_LIBRARY_PATH": ":".join(_folders())},
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._output.fileno(), False)
        self._interval = interval
        self._unread = b""
        self._deadline = time.monotonic() + _START_SECONDS
        self.call: tuple[int, str] | None = None  # the device and call in progress
        self.trouble: str | None = None

    def messages(self) -> list[list[Any]]:
        now, status = time.monotonic(), self._process.poll()
        *lines, self._unread = (self._unread + (self._output.read() or b"")).split(b"\n")
        messages = [json.loads(line) for line in lines]
        if messages:
            kind, *rest = messages[-1]
            self.call = (rest[0], rest[1]) if kind == "calling" else None
            patience = CALL_SECONDS if self.call else self._interval + _START_SECONDS
            self._deadline = time.monotonic() + patience
            if kind == "failed":
                self.trouble = f"failed: {rest[0]}"
        if not self.trouble and status is not None:
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            self.trouble = f"crashed ({how})"
        elif not self.trouble and now > self._deadline:
            self.trouble = "hung"
        return messages

    def kill(self) -> None:
        self._process.kill()
        self._input.close()
        self._output.close()

    def gone(self, seconds: float = 0) -> bool:
        """A process stuck in the driver outlives SIGKILL."""
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        return True
