"""Worker processes: sees them start, and takes the kernel's account of each when it is reaped.

That account is exact however briefly a worker lived, and includes its exit.
"""

from __future__ import annotations

import contextlib
import os
import resource
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from otel_ascend.probe import hooks
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.pipeline.stacks import Watched
from otel_ascend.probe.pipeline.stage import Stage, process_times
from otel_ascend.probe.pipeline.watcher import pipeline

_WORKER_FUNCTIONS = {"_worker_loop", "_generator_worker_loop", "WorkerTarget"}
_local = threading.local()
_server_times: dict[int, Sequence[float]] = {}  # of a fork server's children, at our last look


@contextlib.contextmanager
def starting(stage: Stage | None) -> Iterator[None]:
    """Workers that this thread starts meanwhile belong to the stage."""
    outer, _local.stage = getattr(_local, "stage", None), stage
    try:
        yield
    finally:
        _local.stage = outer


def watch_processes() -> None:
    from multiprocessing.process import BaseProcess

    _wrap_once(BaseProcess, "start", _start)


def _wrap_once(owner: type, name: str, make: Any) -> None:
    if vars(owner)[name] not in hooks.wrappers:
        hooks.wrap(owner, name, make)


def _start(original: hooks.Function) -> hooks.Function:
    def start(process: Any) -> None:
        stage = _prepare(process)
        original(process)
        if stage:
            _started(stage, process._popen)

    return start


@guarded
def _prepare(process: Any) -> Stage | None:
    stage: Stage | None = getattr(_local, "stage", None)
    work = getattr(process, "_target", None)
    name = getattr(work, "__name__", type(work).__name__)
    if not (stage and work and pipeline.rate and name in _WORKER_FUNCTIONS):
        return None
    process._target = Watched(work, stage.name, stage.requests(), pipeline.replies())
    return stage


@guarded
def _started(stage: Stage, popen: Any) -> None:
    kind = next(kind for kind in type(popen).__mro__ if "poll" in vars(kind))
    if popen.method == "forkserver" and vars(kind)["poll"] not in hooks.wrappers:
        _served_since_last_look()
    _wrap_once(kind, "poll", _poll)
    with pipeline.lock:
        if len(stage.pids) > 4 * stage.workers:  # Someone else reaps them.
            stage.pids = {pid for pid in stage.pids if os.path.exists(f"/proc/{pid}")}
        stage.pids.add(popen.pid)
        if len(stage.pids) >= stage.workers:
            pipeline.publish()


def _poll(original: hooks.Function) -> hooks.Function:
    def poll(popen: Any, *args: Any, **kwargs: Any) -> Any:
        if popen.returncode is not None:
            return popen.returncode
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        status = original(popen, *args, **kwargs)
        if status is not None:
            _reaped(popen, before)
        return status

    return poll


def _served_since_last_look() -> list[float]:
    """A fork server reaps its children itself, before it tells us."""
    server = sys.modules["multiprocessing.forkserver"]._forkserver._forkserver_pid
    then = _server_times.get(server, (0.0, 0.0))
    now = _server_times[server] = process_times(server)[2:]
    return [max(after - before, 0.0) for after, before in zip(now, then)]


@guarded
def _reaped(popen: Any, before: Any) -> None:
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    with pipeline.lock:
        if popen.method == "forkserver":
            user, system = _served_since_last_look()
        else:
            user, system = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
        for stage in list(pipeline.stages.values()):
            if popen.pid in stage.pids:
                stage.pids.discard(popen.pid)
                stage.add(user, system)
                pipeline.publish()
