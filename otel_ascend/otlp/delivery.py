"""How far a node's recording has been delivered. The sender writes it; others read it."""

from pathlib import Path

import msgspec

from otel_ascend.otlp.documents import read_document, write_document
from otel_ascend.otlp.segments import Position

_FILE = "delivery.json"


class Delivery(msgspec.Struct):
    cursors: dict[str, Position] = {}  # by signal
    rejected: dict[str, int] = {}  # by signal: items that the backend refused for good


def read_delivery(folder: Path) -> Delivery:
    try:
        return read_document(folder / _FILE, Delivery)
    except FileNotFoundError:
        return Delivery()


def write_delivery(folder: Path, delivery: Delivery) -> None:
    write_document(folder / _FILE, delivery)
