"""Finds the shim and the vendor's libraries, and tries them where a crash does no harm."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple

from otel_ascend.probe.wire import SESSION_VARIABLE

_HERE = os.path.dirname(os.path.abspath(__file__))
SHIM = os.path.normpath(os.path.join(_HERE, "../../bridge/native/libotel_ascend.so"))
LIBRARIES = {"kernels": "libmspti.so", "launches": "libprofapi.so"}
TRIAL_SECONDS = 15

_ROOT_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
_ROOTS = ("/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest")
_SET_UP = "source CANN's set_env.sh first"


class Outcome(NamedTuple):
    problem: str | None
    wants_preload: bool = False


def shim_problem() -> str | None:
    if os.path.exists(SHIM):
        return None
    return (
        "otel-ascend was installed without a C23 compiler, so its shim is missing; install"
        " GCC 16, then reinstall with `pip install --force-reinstall --no-cache-dir`"
    )


def preloaded(name: str, environ: Mapping[str, str]) -> str | None:
    entries = environ.get("LD_PRELOAD", "").replace(":", " ").split()
    return next((entry for entry in entries if os.path.basename(entry) == name), None)


def find(name: str, environ: Mapping[str, str]) -> str | None:
    """The copy that the job's CANN would load comes first: two copies would not share state."""
    roots = [*filter(None, map(environ.get, _ROOT_VARIABLES)), *_ROOTS]
    folders = [
        *filter(None, environ.get("LD_LIBRARY_PATH", "").split(":")),
        *(f"{root}/{inner}" for root in roots for inner in ("lib64", "tools/mspti/lib64")),
    ]
    paths = [preloaded(name, environ) or "", *(os.path.join(folder, name) for folder in folders)]
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path)), None)


def other_profiler(environ: Mapping[str, str]) -> str | None:
    """The runtime reports to one profiler at a time, and the user's own comes first."""
    if environ.get("PROFILER_SAMPLECONFIG") or environ.get("PROFILING_MODE") == "dynamic":
        return "the job runs under msprof"
    if any(environ.get(name) == "1" for name in ("MSMONITOR_USE_DAEMON", "KINETO_USE_DAEMON")):
        return "the job runs under msMonitor"
    return None


def trial(mode: str, environ: Mapping[str, str]) -> str | None:
    """Why `device_trace=mode` cannot work with these variables, or None if it can."""
    return with_preload(mode, environ)[1]


def with_preload(mode: str, environ: Mapping[str, str]) -> tuple[dict[str, str], str | None]:
    """The variables that the library needs from the start of a process, and any problem left."""
    outcome = attempt(mode, environ)
    path = find(LIBRARIES[mode], environ)
    if not (outcome.wants_preload and path) or preloaded(LIBRARIES[mode], environ):
        return {}, outcome.problem
    extra = {"LD_PRELOAD": ":".join(filter(None, (environ.get("LD_PRELOAD"), path)))}
    problem = attempt(mode, {**environ, **extra}).problem
    return ({}, outcome.problem and problem) if problem else (extra, None)


def attempt(mode: str, environ: Mapping[str, str]) -> Outcome:
    """Starts and stops the source in a process of its own."""
    if problem := shim_problem() or other_profiler(environ):
        return Outcome(problem)
    if mode == "launches" and preloaded(LIBRARIES["kernels"], environ):
        return Outcome("libmspti.so is in LD_PRELOAD, and the runtime reports to it instead")
    path = find(LIBRARIES[mode], environ)
    if path is None:
        return Outcome(f"{LIBRARIES[mode]} was not found; install CANN 8.1 or later, and {_SET_UP}")
    try:
        done = subprocess.run(
            [sys.executable, "-S", os.path.join(_HERE, "trial.py"), SHIM, mode, path],
            env={name: value for name, value in environ.items() if name != SESSION_VARIABLE},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TRIAL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Outcome(f"{path} hung for {TRIAL_SECONDS} s when tried; check the driver")
    except OSError as error:
        return Outcome(f"{path} could not be tried: {error}")
    verdict = done.stdout.partition(b"otel-ascend trial: ")[2].partition(b"\n")[0]
    if done.returncode or not verdict:
        how = signal.strsignal(-done.returncode) if done.returncode < 0 else "it exited"
        return Outcome(f"{path} crashed when tried ({how}); check the driver, and {_SET_UP}")
    problem, wants_preload = json.loads(verdict)
    return Outcome(problem and f"{path} cannot be used: {problem}", wants_preload)
