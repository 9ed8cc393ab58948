"""Picks the command. Only that command's module is imported, so `--help` and `run` start fast."""

import argparse
import importlib
import os
import signal
import sys
from typing import NoReturn

from otel_ascend.errors import UserError, say

# Each module has `configure(parser)` and `execute(arguments) -> exit status`.
COMMANDS = {
    "run": ("run", "Run a training job and observe it."),
    "simulate": ("simulate", "Play a simulated Ascend job."),
    "import": ("import_", "Read files and folders that Ascend's tools wrote."),
    "report": ("report", "Summarise recordings."),
    "send": ("send", "Deliver what a recording has not yet delivered."),
    "capture": ("capture", "Ask a running job for full detail over its next steps."),
    "node": ("node", "Export device health for this machine."),
    "doctor": ("doctor", "Say what works on this machine, and how to fix what does not."),
    "verify": ("verify", "On an NPU, check live kernels against the vendor's profiler."),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")


def _dispatch(words: list[str]) -> int:
    parser = _Parser(
        prog="otel-ascend", description="OpenTelemetry for training on Huawei Ascend NPUs."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            if name != "run":  # NumPy's threads cost 60 ms; a job's environment stays its own
                os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
            module = importlib.import_module(f"otel_ascend.cli.{module_name}")
            module.configure(command)
            command.set_defaults(execute=module.execute)
    arguments = parser.parse_args(words or ["--help"])
    return int(arguments.execute(arguments))


def main() -> int:
    try:
        return _dispatch(sys.argv[1:])
    except UserError as error:
        say(str(error))
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
