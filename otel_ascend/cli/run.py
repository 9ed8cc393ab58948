"""`otel-ascend run -- COMMAND`"""

import argparse
import os

from otel_ascend import settings as settings_table
from otel_ascend.agent import job
from otel_ascend.agent.supervisor import Supervisor
from otel_ascend.bridge.launch import prepare
from otel_ascend.errors import UserError, say
from otel_ascend.probe import exits
from otel_ascend.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    parser.add_argument("command", nargs=argparse.REMAINDER, help="Such as: python train.py")
    settings_table.add_flags(parser)


def _supervise(settings: Settings, command: list[str]) -> Supervisor | None:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    try:
        return Supervisor(settings, "live", command)
    except (OSError, RuntimeError) as error:
        say(f"cannot start the agent ({error}); the job runs unobserved")
        return None


def execute(arguments: argparse.Namespace) -> int:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise UserError("name the job to run, as in: otel-ascend run -- python train.py")
    settings = settings_table.load(vars(arguments))
    mask = job.hold_signals()
    environment, notices = dict(os.environ), list[str]()
    if supervisor := _supervise(settings, command):
        variables, notices = prepare(supervisor.settings.device_trace, os.environ)
        environment |= supervisor.job_environment() | variables
    try:
        running = job.start(command, environment, mask)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        if supervisor:
            supervisor.abandon()
        return 127 if isinstance(error, FileNotFoundError) else 126  # as a shell does
    status = running.wait(
        lambda n: exits.note_signal(supervisor.session, n) if supervisor else None
    )
    if supervisor:
        exits.note_job(supervisor.session, running.pid, status)
        supervisor.finish(notices)
    return job.leave_as(status)
