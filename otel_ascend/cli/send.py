"""`otel-ascend send`: delivers what a recording has not yet delivered."""

import argparse
import os
from collections import Counter
from pathlib import Path

from otel_ascend.errors import UserError, say
from otel_ascend.otlp.endpoints import load_endpoints
from otel_ascend.otlp.manifest import node_folders
from otel_ascend.otlp.outbox import Outbox
from otel_ascend.otlp.segments import SIGNALS, Signal
from otel_ascend.otlp.sender import Sender, say_shortfall


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", metavar="DIR", type=Path, help="A recording's folder.")
    parser.epilog = "The standard OTEL_EXPORTER_OTLP_* variables say where it goes."


def execute(arguments: argparse.Namespace) -> int:
    folders = node_folders(arguments.recording)
    endpoints = load_endpoints(os.environ)
    if not endpoints:
        raise UserError(
            "nowhere to send: set OTEL_EXPORTER_OTLP_ENDPOINT, such as http://localhost:4318, "
            "and leave an exporter on"
        )
    sent: Counter[Signal] = Counter()
    refused: Counter[Signal] = Counter()
    waiting: set[Signal] = set()
    is_damaged = False
    for folder in folders:
        sender = Sender(folder, endpoints)
        sender.start()
        left = sender.drain(None)
        sent += sender.sent_bytes
        refused += sender.refused_items
        waiting.update(left)
        for signal in (signal for signal in endpoints if signal not in left):
            is_damaged |= _say_unreadable(sender.outbox, signal)
        if not sender.is_blocked:  # a backend that failed one node is not waited for at each
            endpoints = {signal: to for signal, to in endpoints.items() if signal not in left}
    if sent:
        print("Delivered", ", ".join(f"{_size(sent[s])} of {s}" for s in SIGNALS if sent[s]) + ".")
    elif not waiting and not refused:
        print("Nothing is left to deliver.")
    say_shortfall(arguments.recording, [s for s in SIGNALS if s in waiting], refused)
    return 1 if waiting or refused or is_damaged else 0


def _say_unreadable(outbox: Outbox, signal: Signal) -> bool:
    tails = list(outbox.unread_tails(signal))
    for path, count, is_damaged in tails:
        state = "is damaged" if is_damaged else "was cut short"
        say(f"{path} {state}, so its last {count:,} bytes cannot be sent")
    return any(is_damaged for _, _, is_damaged in tails)


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
