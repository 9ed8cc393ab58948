"""`otel-ascend capture`: asks a running job for full detail over its next steps."""

import argparse
import json
import os
import time
from pathlib import Path
from typing import IO, Any

from otel_ascend import settings
from otel_ascend.agent import requests
from otel_ascend.agent import session as sessions
from otel_ascend.errors import UserError, printable, say

_OPTIONS = (
    *("profiler", "profiler_stacks", "profiler_modules", "task_time_level", "aicore_metrics"),
    *("domains", "kernel_filter", "api_filter"),
)
_FULL_DETAIL = {
    "trace": "all",
    "trace_level": "spans",
    "domains": (),
    "kernel_filter": (),
    "api_filter": (),
    "profiler": True,
}
_ANSWER_S = 5.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", default="3", metavar="N", help="How many steps. Default: 3.")
    parser.add_argument("--wait", action="store_true", help="Return only once they are recorded.")
    parser.add_argument("--run-id", metavar="ID", help="Of several jobs, the one with this run id.")
    parser.add_argument("--out", metavar="DIR", help="Of several jobs, the one that records here.")
    settings.add_flags(parser, _OPTIONS, config=False)


def _find_job(arguments: argparse.Namespace) -> Path:
    run_id = arguments.run_id or os.environ.get(settings.PREFIX + "RUN_ID")
    out = arguments.out or os.environ.get(settings.PREFIX + "OUT")
    everything = requests.running_jobs()
    jobs = [
        job
        for job in everything
        if run_id in (None, job.launch.run_id)
        and (not out or Path(out).expanduser().resolve() == job.launch.folder.parent.resolve())
    ]
    here = [job for job in jobs if job.cwd == Path.cwd()]
    if len(jobs) == 1 or len(here) == 1:
        return (here or jobs)[0].session
    listed = ", ".join(
        f"{job.launch.run_id} in {job.launch.folder.parent}" for job in jobs or everything
    )
    if jobs:
        raise UserError(f"several jobs are running; choose with --run-id or --out: {listed}")
    if everything:
        raise UserError(f"no such job is running; yours are: {listed}")
    raise UserError(
        "no job of yours is running under otel-ascend here; ask as its user, on its machine and"
        " in its container"
    )


def _hear(answers: IO[bytes], session: Path, patience: float) -> dict[str, Any] | None:
    deadline, line = time.monotonic() + patience, b""
    while time.monotonic() < deadline:
        held = sessions.is_held(session)
        line += answers.readline()
        if line.endswith(b"\n"):
            return dict(json.loads(line))
        if not held:
            return {"state": "short", "text": "the job ended before the capture did"}
        time.sleep(0.05)
    return None


def execute(arguments: argparse.Namespace) -> int:
    steps = settings.parse("profiler_steps", arguments.steps, "--steps")
    given = {name: getattr(arguments, name) for name in _OPTIONS}
    values = _FULL_DETAIL | {
        name: settings.parse(name, value, settings.flag_of(name))
        for name, value in given.items()
        if value is not None
    }
    session = _find_job(arguments)
    with requests.ask(session, steps, values) as answers:
        answer = _hear(answers, session, _ANSWER_S)
        if answer is None:
            print("the capture will begin once the job is past its first step", flush=True)
        while arguments.wait and (answer is None or answer["state"] == "accepted"):
            if answer:
                print(printable(answer["text"]), flush=True)
            answer = _hear(answers, session, float("inf"))
    if answer and answer["state"] in ("refused", "short"):
        say(answer["text"])
        return 1
    if answer:
        print(printable(answer["text"]))
    return 0
