"""`otel-ascend simulate`: a simulated Ascend job, through the real bridge and agent."""

import argparse
import json
import resource
import signal
import time
from collections.abc import Callable
from pathlib import Path

from otel_ascend import settings
from otel_ascend.agent.supervisor import Supervisor
from otel_ascend.errors import UserError, say
from otel_ascend.simulator.faults import KINDS
from otel_ascend.simulator.job import Job, Player

GROUND_TRUTH = "ground_truth.json"
_MOST_KERNELS = 10_000_000  # in one step of all ranks, which takes some 90 bytes for each


def _whole(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"takes a whole number from {low} to {high:,}")
        return int(text)

    return parse


def configure(parser: argparse.ArgumentParser) -> None:
    for flag, low, high, default, text in (
        ("--ranks", 1, 4096, 4, "Ranks, each with a device."),
        ("--steps", 1, 100_000_000, 60, "Steps."),
        ("--kernels", 0, 1_000_000, 1200, "Kernels in a step of one rank, collectives included."),
        ("--seed", 0, 2**64 - 1, 0, "The same seed gives the same job."),
    ):
        parser.add_argument(
            flag,
            type=_whole(low, high),
            default=default,
            metavar="N",
            help=f"{text} Default: {default}.",
        )
    parser.add_argument(
        "--fault",
        type=lambda text: text.lower().replace("-", "_"),
        choices=KINDS,
        metavar="KIND",
        help=f"Plant a fault, and write it to {GROUND_TRUTH}: {', '.join(KINDS)}.",
    )
    parser.add_argument("--realtime", action="store_true", help="Take as long as the job would.")
    settings.add_flags(parser)


def _allow_descriptors(ranks: int) -> None:
    """Each of a rank's two rings holds a descriptor, here and in the agent."""
    needed = 2 * ranks + 256
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < needed:
        raise UserError(f"{ranks} ranks need {needed} open files, but `ulimit -Hn` is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))


def execute(arguments: argparse.Namespace) -> int:
    defaults = {"trace_every": settings.TRACE_EVERY_WITH_KERNELS}
    chosen = settings.load(vars(arguments), defaults=defaults)
    if arguments.ranks * arguments.kernels > _MOST_KERNELS:
        raise UserError(f"--ranks times --kernels must be at most {_MOST_KERNELS:,}")
    _allow_descriptors(arguments.ranks)
    job = Job(
        arguments.ranks,
        arguments.steps,
        arguments.kernels,
        arguments.seed,
        arguments.fault,
        arguments.realtime,
    )
    player = Player(job, chosen)
    if player.length_ns > time.time_ns():
        raise UserError("that job would have begun before 1970; give fewer --steps or --kernels")
    caught: list[int] = []

    def stop(number: int, _: object) -> None:
        caught.append(number)
        player.stopped = True

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    supervisor = Supervisor(chosen, "simulated")
    try:
        if job.fault:
            truth = Path(str(supervisor.settings.out), GROUND_TRUTH)
            truth.write_text(json.dumps(job.fault.ground_truth()) + "\n")
        player.play(str(supervisor.session), lambda: not supervisor.gave_up)
    except OSError as error:
        say(f"cannot simulate: {error}")
        player.stopped = True
    finally:
        status = supervisor.finish()
    return 128 + caught[0] if caught else status or int(player.stopped)
