"""Runs one job under the vendor's profiler and under the bridge, and compares what they saw."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_ascend.catalog import core, device
from otel_ascend.errors import UserError, printable, say
from otel_ascend.otlp.manifest import MANIFEST_FILE
from otel_ascend.otlp.segments import read_frames
from otel_ascend.probe.ascend import libraries, verify_job

TIME_TOLERANCE = 0.1  # they are separate runs, and a device's clock speed varies
_CLI = (sys.executable, "-m", "otel_ascend")


@dataclass
class _Seen:
    by_step: Counter[int] = field(default_factory=Counter)
    by_type: Counter[str] = field(default_factory=Counter)
    time_ns: int = 0
    task_ids: int = 0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python", default="python", help="The Python that has torch_npu. Default: python."
    )
    parser.add_argument("--out", metavar="DIR", help="Keep the recordings in a new folder here.")


def execute(arguments: argparse.Namespace) -> int:
    problems = {mode: libraries.trial(mode, os.environ) for mode in libraries.LIBRARIES}
    if all(problems.values()):
        raise UserError(f"there is nothing to verify: {problems['kernels']}")
    if not arguments.out:
        with tempfile.TemporaryDirectory() as scratch:
            return _verify(arguments.python, Path(scratch), problems)
    try:
        os.makedirs(arguments.out, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="verify-", dir=arguments.out)
    except OSError as error:
        raise UserError(f"cannot write to {arguments.out}: {error.strerror}") from None
    say(f"keeping the recordings in {folder}")
    return _verify(arguments.python, Path(folder), problems)


def _verify(python: str, folder: Path, problems: dict[str, str | None]) -> int:
    job = (python, verify_job.__file__)
    _run("the job under torch_npu's profiler", *job, folder / "profile")
    _run("the import of its files", *_CLI, "import", "--out", folder / "vendor", folder / "profile")
    vendor = _read(folder / "vendor")
    if not vendor.by_step:
        raise UserError("torch_npu's profiler recorded no kernel, so there is nothing to compare")
    passed = True
    for mode, problem in problems.items():
        if problem:
            print(f"\n{mode}: not checked: {printable(problem)}")
            continue
        flags = ("--device-trace", mode, "--trace", "all", "--out", folder / mode)
        _run(f"the job with --device-trace {mode}", *_CLI, "run", *flags, "--", *job)
        print(f"\n{mode:<32}{'vendor':>12}{'bridge':>12}")
        for name, theirs, ours, tolerance in _checks(mode, vendor, _read(folder / mode)):
            agree = abs(ours - theirs) <= tolerance * theirs
            passed &= agree
            print(
                f"  {printable(name):<30}{theirs:>12,}{ours:>12,}  {'ok' if agree else 'DIFFERS'}"
            )
    print(f"\nThe bridge {'agrees' if passed else 'does not agree'} with the vendor's profiler.")
    return 0 if passed else 1


def _checks(mode: str, vendor: _Seen, bridge: _Seen) -> Iterator[tuple[str, int, int, float]]:
    if mode == "kernels":
        for number in range(1, verify_job.STEPS + 1):
            yield f"count in step {number}", vendor.by_step[number], bridge.by_step[number], 0
        yield "device time, us", vendor.time_ns // 1000, bridge.time_ns // 1000, TIME_TOLERANCE
    else:
        yield "with a task id", vendor.by_type.total(), bridge.task_ids, 0
    for name in sorted(vendor.by_type | bridge.by_type):
        yield f"count of {name}", vendor.by_type[name], bridge.by_type[name], 0


def _run(what: str, *command: str | Path) -> None:
    say(f"running {what}")
    # The user's settings and backend have no part in a test job.
    environ = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    try:
        done = subprocess.run(
            command, env=environ, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise UserError(f"cannot run {command[0]}: {error.strerror}; see --python") from None
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise UserError(f"{what} failed with status {done.returncode}: {last}")


def _spans(recording: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    for manifest in recording.rglob(MANIFEST_FILE):
        for frame, _ in read_frames(manifest.parent, "traces"):
            for group in ExportTraceServiceRequest.FromString(frame).resource_spans:
                for span in (span for scope in group.scope_spans for span in scope.spans):
                    yield span, {pair.key: pair.value for pair in span.attributes}


def _read(recording: Path) -> _Seen:
    spans = list(_spans(recording))
    steps = {s.trace_id: a[core.STEP_NUMBER].int_value for s, a in spans if s.name == core.STEP}
    seen = _Seen()
    for span, attributes in spans:
        if core.TASK_KIND in attributes or span.name == device.LAUNCH:
            known = core.OP_TYPE in attributes
            seen.by_type[attributes[core.OP_TYPE].string_value if known else "unknown"] += 1
            seen.by_step[steps.get(span.trace_id, 0)] += 1
            seen.time_ns += span.end_time_unix_nano - span.start_time_unix_nano
            seen.task_ids += core.TASK_ID in attributes
    return seen
