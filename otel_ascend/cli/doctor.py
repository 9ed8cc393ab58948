"""`otel-ascend doctor`: what works on this machine, and the cause and cure of what does not."""

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from otel_ascend import settings
from otel_ascend.bridge.dcmi import worker
from otel_ascend.bridge.dcmi.snapshot import first_reading
from otel_ascend.bridge.dcmi.source import DeviceHealth
from otel_ascend.catalog.hardware import HW_MODEL
from otel_ascend.errors import UserError, printable
from otel_ascend.otlp.courier import Courier, Ending
from otel_ascend.otlp.endpoints import Endpoint, load_endpoints
from otel_ascend.otlp.segments import Signal
from otel_ascend.otlp.transport import Fate, Outcome
from otel_ascend.probe import wire
from otel_ascend.probe.ascend import libraries
from otel_ascend.probe.ring import RingWriter
from otel_ascend.records import Notice, Origin, Samples

_SHARED_MEMORY = "/dev/shm"
_CANN_ROOTS = ("/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest")
_SATURATING_MODELS = r"910(Pro|Premium)?[AB]?|310P?\d?"  # the first 910B has no number
_SATURATING = {
    "INF_NAN_MODE_FORCE_DISABLE": "1",
    "MS_ASCEND_CHECK_OVERFLOW_MODE": "SATURATION_MODE",
}
_ROOMY_BYTES = 64_000_000
_FRAMEWORKS = ("torch", "torch_npu", "mindspore", "transformers", "accelerate", "lightning")
# Runs in the job's Python, of any age. It reads metadata, since an import would open the device.
_INVENTORY = """
import json, sys
versions = {}
if sys.version_info >= (3, 9):
    from importlib import metadata
    for name in sys.argv[1:]:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            pass
print(json.dumps([sys.version_info[:3], versions]))
"""


class Check(NamedTuple):
    state: Literal["ok", "absent", "FAILED"]  # a job can do without what is absent
    subject: str
    found: str
    cure: str = ""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python", metavar="PATH", help="The job's Python. Default: the first on PATH."
    )
    parser.epilog = "The exit status is 1 if a check failed, and 0 if things are merely absent."


def _frameworks(python: str) -> Iterator[Check]:
    elsewhere = "Name the Python that runs your job with --python."
    try:
        command = [python, "-c", _INVENTORY, *_FRAMEWORKS]
        done = subprocess.run(command, capture_output=True, check=True, timeout=60, input=b"")
        version, found = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it does not answer as Python does"
        yield Check("FAILED", "Python", f"cannot run {python}: {why}", elsewhere)
        return
    described = f"{'.'.join(map(str, version))} at {python}"
    if version < [3, 9]:
        yield Check("FAILED", "Python", f"{described} is too old", "Use Python 3.9 or later.")
        return
    yield Check("ok", "Python", described)
    if {"torch", "mindspore"}.isdisjoint(found):
        cure = f"{elsewhere} Other loops can mark their steps with otel_ascend.step()."
        yield Check("absent", "Frameworks", "neither PyTorch nor MindSpore is installed", cure)
        return
    yield Check("ok", "Frameworks", ", ".join(f"{name} {v}" for name, v in found.items()))
    if "torch" in found and "torch_npu" not in found:
        cure = "Install the torch_npu release for this PyTorch. Steps are observed without it."
        yield Check("absent", "torch_npu", "PyTorch cannot use an NPU", cure)


def _cann() -> Check:
    home = os.environ.get("ASCEND_HOME_PATH")
    if home and not os.path.isdir(home):
        cure = "Source set_env.sh of the CANN toolkit that is installed."
        return Check("FAILED", "CANN", f"ASCEND_HOME_PATH is {home}, which is no folder", cure)
    root = home or next(filter(os.path.isdir, _CANN_ROOTS), None)
    if root is None:
        cure = "Install the CANN toolkit and source its set_env.sh. Steps are observed without it."
        return Check("absent", "CANN", "ASCEND_HOME_PATH is not set, and no toolkit is found", cure)
    version = "unknown version"
    for info in Path(root).glob("*-linux/ascend_toolkit_install.info"):
        with contextlib.suppress(OSError):
            if match := re.search(r"^version=(.+)", info.read_text(errors="replace"), re.M):
                version = match[1]
    return Check("ok", "CANN", f"{version} at {root}")


def _kernels() -> Iterator[Check]:
    if problem := libraries.shim_problem():
        yield Check("absent", "Shim", problem)
        return
    yield Check("ok", "Shim", "built")
    for subject, name, mode in (
        ("MSPTI", "libmspti.so", "kernels"),
        ("Launches", "libprofapi.so", "launches"),
    ):
        if not (path := libraries.find(name, os.environ)):
            cure = f"For --device-trace {mode}, install CANN 8.1 or later and source set_env.sh."
            yield Check("absent", subject, f"{name} is not found", cure)
        elif problem := libraries.trial(mode, os.environ):
            yield Check("FAILED", subject, problem)
        else:
            yield Check("ok", subject, f"--device-trace {mode} can use {path}")


def _dcmi() -> Iterator[Check]:
    with contextlib.closing(DeviceHealth(settings.Settings(), whole_machine=True)) as health:
        try:
            api, devices, records = first_reading(health, Origin("doctor"), whole=True)
        except UserError as error:
            cause, _, cure = str(error).rpartition("; ")
            state: Literal["absent", "FAILED"] = "FAILED" if worker.installed() else "absent"
            yield Check(state, "DCMI", cause, _sentence(cure))
            return
    cure = "Check `npu-smi info` and the driver's log, as a user in the driver's group."
    if any(isinstance(record, Samples) and "hw." in record.metric.name for record in records):
        yield Check("ok", "DCMI", f"reads {len(devices)} devices through {api}")
    else:
        yield Check("FAILED", "DCMI", f"lists {len(devices)} devices but reads none", cure)
    for record in records:
        if isinstance(record, Notice):
            yield Check("FAILED", "DCMI", record.text.rpartition(";")[0], cure)
    models = (dict(r.attributes).get(HW_MODEL) for r in records if isinstance(r, Samples))
    if model := next(filter(None, models), None):
        yield _overflow(str(model).removeprefix("Ascend"))


def _overflow(model: str) -> Check:
    switches = [f"{n}={value}" for n, value in _SATURATING.items() if os.environ.get(n) == value]
    cure = "Train with the framework's gradient scaler."
    if re.fullmatch(_SATURATING_MODELS, model):
        cause = f"the {model}"
    elif switches and not model.startswith("950"):
        cause, cure = switches[0], f"{cure[:-1]}, or unset that variable."
    else:
        return Check("ok", "Overflow", "float16 gives NaN or infinity, so overflows are seen")
    found = (
        f"{cause} saturates float16 at 65504: only a scaler's skipped steps are seen, and"
        " dump=overflow cannot name the module"
    )
    return Check("absent", "Overflow", found, cure)


def _shared_memory() -> Check:
    subject, cure = "Shared memory", "Give it 64 MB or more, as with `docker run --shm-size`."
    try:
        with tempfile.TemporaryDirectory(prefix="otel-ascend-", dir=_SHARED_MEMORY) as folder:
            free = shutil.disk_usage(folder).free
            RingWriter(os.path.join(folder, "trial"), wire.RING_BYTES)
    except OSError as error:
        return Check("FAILED", subject, f"no ring fits in {_SHARED_MEMORY}: {error.strerror}", cure)
    found = f"{free / 1e6:,.0f} MB free in {_SHARED_MEMORY}"
    if free < _ROOMY_BYTES:
        return Check("absent", subject, f"only {found}", cure)
    return Check("ok", subject, found)


def _ask(signal: Signal, endpoint: Endpoint) -> Outcome:
    """An empty request, which a backend accepts and stores nothing of."""
    courier = Courier(signal, endpoint, Ending(), lambda _: None)
    try:
        return courier.attempt(b"")
    finally:
        courier.disconnect()


def _endpoints() -> Iterator[Check]:
    try:
        endpoints = load_endpoints(os.environ)
    except UserError as error:
        yield Check("FAILED", "Endpoint", str(error))
        return
    if not endpoints:
        cure = "To send as well, set OTEL_EXPORTER_OTLP_ENDPOINT, such as http://localhost:4318."
        yield Check("absent", "Endpoint", "none is in use, so runs are only recorded", cure)
    with ThreadPoolExecutor() as threads:
        outcomes = list(threads.map(_ask, endpoints, endpoints.values()))
    alike: dict[Check, list[str]] = {}
    for (signal, endpoint), outcome in zip(endpoints.items(), outcomes, strict=True):
        place = f"{endpoint.origin} ({endpoint.protocol})"
        if outcome.fate is Fate.ACCEPTED:
            check = Check("ok", "Endpoint", f"{place} answers")
        else:
            detail = " ".join(endpoint.redact(outcome.detail).split())[:200]
            found = f"{place} {outcome.problem}" + (f": {detail}" if detail else "")
            cure = _sentence(outcome.advice or "check the backend's own log")
            check = Check("FAILED", "Endpoint", found, cure)
        alike.setdefault(check, []).append(signal)
    for check, signals in alike.items():
        yield check._replace(found=f"{', '.join(signals)}: {check.found}")


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _checks(python: str) -> Iterator[Check]:
    yield from _frameworks(python)
    yield _cann()
    yield from _kernels()
    yield from _dcmi()
    yield _shared_memory()
    yield from _endpoints()


def execute(arguments: argparse.Namespace) -> int:
    python = arguments.python or shutil.which("python") or shutil.which("python3") or sys.executable
    failed = False
    for check in _checks(python):
        failed |= check.state == "FAILED"
        head = f"{check.state:<8}{check.subject:<15}"
        for text in filter(None, (check.found, check.cure)):
            lines = textwrap.wrap(
                printable(text), 80 - len(head), break_long_words=False, break_on_hyphens=False
            )
            for line in lines:
                print(head + line, flush=True)
                head = " " * len(head)
    return int(failed)
