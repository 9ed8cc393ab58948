"""Turns the payloads of one device's streams into names, tasks and steps."""

from collections.abc import Sequence
from typing import Any

from otel_ascend.bridge.reporter import descriptions as described
from otel_ascend.bridge.reporter import steps, tasks
from otel_ascend.bridge.reporter.framing import BinaryFramer, Rows, TextFramer
from otel_ascend.bridge.reporter.join import Join


class Decoder:
    def __init__(self, join: Join) -> None:
        self.join = join
        self.accepted = 0  # records and entries
        self._pairing = tasks.Pairing()
        self._text: dict[str, TextFramer[Any]] = {
            "framework": TextFramer(b";", described.parse_name),
            "task_desc_info": TextFramer(b"\n", described.parse_task),
            "graph_desc_info": TextFramer(b"\n", described.parse_node),
            "point": TextFramer(b"\n", described.parse_point),
            "hash_dic": TextFramer(b"\n", described.parse_hash),
        }
        self._binary = {
            "hwts": BinaryFramer(tasks.HWTS, tasks.valid_hwts),
            "training_trace": BinaryFramer(steps.TRAINING_TRACE, steps.valid_training_trace),
            "ts_track": BinaryFramer(steps.TS_TRACK, steps.valid_ts_track),
        }

    def feed(self, stream: str, payloads: Sequence[bytes]) -> None:
        if stream == "task_desc_info" and described.is_binary(b"".join(payloads[:8])):
            framer = BinaryFramer(described.BINARY_DESCRIPTION, described.valid_descriptions)
            self._binary.setdefault(stream, framer)
        if stream in self._binary:
            self._take_rows(stream, self._binary[stream].feed(payloads))
        elif stream in self._text:
            self._take_entries(stream, list(self._text[stream].feed(payloads)))

    def finish(self) -> None:
        """Nothing more comes to complete what is open."""
        for stream, text in self._text.items():
            self._take_entries(stream, list(text.finish()))
        for binary in self._binary.values():
            binary.finish()

    def take_refused(self) -> int:
        """How many payloads or entries were malformed since the last call."""
        framers: list[Any] = [*self._text.values(), *self._binary.values()]
        refused: int = sum(framer.refused for framer in framers)
        for framer in framers:
            framer.refused = 0
        return refused

    def _take_rows(self, stream: str, rows: Rows) -> None:
        join = self.join
        self.accepted += len(rows)
        if stream == "hwts":
            join.add_tasks(self._pairing.feed(rows))
        elif stream == "training_trace":
            join.add_steps(join.marks.training_trace(rows))
        elif stream == "ts_track":
            join.add_steps(join.marks.ts_track(rows))
        else:
            for task, node in described.decode_descriptions(rows):
                join.name(task)
                join.nodes.setdefault(node.name, node)

    def _take_entries(self, stream: str, entries: list[Any]) -> None:
        join = self.join
        self.accepted += len(entries)
        if stream == "graph_desc_info":
            join.nodes.update((node.name, node) for node in entries)
        elif stream == "point":
            join.points.update(entries)
        elif stream == "hash_dic":
            join.hashes.update(entries)
        else:
            for task in entries:
                join.name(task, by_id_alone=stream == "task_desc_info")
