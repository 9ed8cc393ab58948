"""One launch on one node: its run id, and the folder of its recording."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from otel_ascend.errors import say
from otel_ascend.probe import identity
from otel_ascend.settings import Settings


class Launch(NamedTuple):
    run_id: str
    source: str  # live, simulated or imported
    host: str
    started_ns: int
    folder: Path  # this node's, inside the run's
    log_sizes: dict[tuple[int, int], int]  # by device and inode: what is older than the job


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", text)[:60]


def _log_sizes() -> dict[tuple[int, int], int]:
    with contextlib.suppress(OSError):
        log = os.fstat(2)
        return {(log.st_dev, log.st_ino): log.st_size}
    return {}


def begin(settings: Settings, source: str, command: Sequence[str] = ()) -> Launch:
    nonce = os.urandom(4).hex()
    scheduled = identity.run_id(os.environ, command) if source == "live" else None
    run_id = settings.run_id or scheduled or f"{time.strftime('%Y%m%d-%H%M%S')}-{nonce[:4]}"
    host = os.uname().nodename
    out = Path(settings.out or Path("otel-ascend-runs", _file_name(run_id))).expanduser()
    name = f"{_file_name(host)}-{nonce}"
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / name).mkdir(0o700)
    except OSError as error:
        # The recording is also the queue, so without one nothing would reach the backend.
        wanted = out
        try:
            out = Path(tempfile.mkdtemp(prefix="otel-ascend-run-"))
            (out / name).mkdir(0o700)
            say(f"cannot write to {wanted} ({error.strerror}); recording in {out} instead")
        except OSError:
            out = wanted
    folder = Path(os.path.abspath(out / name))
    return Launch(run_id, source, host, time.time_ns(), folder, _log_sizes())
