"""A pipeline's recording on its way to the backend."""

import os
import time
from collections import deque

from otel_ascend.agent.pipeline import Pipeline
from otel_ascend.errors import UserError
from otel_ascend.otlp.endpoints import load_endpoints
from otel_ascend.otlp.segments import ITEMS, Position, Signal
from otel_ascend.records import Notice

_MAX_MARKS = 10_000  # past these the lag is still right, until sending catches up with them


class Output:
    """Sends only what `publish` has declared safe from being rewound."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._recording = recording = pipeline.recording
        self._ends = recording.ends()
        self._pipeline = pipeline
        self._marks: deque[tuple[float, dict[Signal, Position]]] = deque()
        self._sender = None
        self._signals: list[Signal] = []
        self._misconfigured = False
        try:
            endpoints = load_endpoints(os.environ)
        except UserError as error:
            self._misconfigured = True
            pipeline.feed(Notice(f"{error}; recording without sending"))
            return
        if endpoints:
            # Imported here: its libraries cost time and memory that recording alone can spare.
            from otel_ascend.otlp.sender import Sender

            self._sender = Sender(recording.folder, endpoints, lambda signal: self._ends[signal])
            self._signals = list(endpoints)
            self._sender.start()

    def publish(self) -> None:
        ends = self._recording.ends()
        if ends != self._ends:
            self._ends = ends
            if self._sender:
                self._sender.wake()
                if len(self._marks) < _MAX_MARKS:
                    self._marks.append((time.monotonic(), ends))
        if self._sender and self._pipeline.manifest.source == "live":
            self._pipeline.note_lag(self._lag(self._sender.delivery.cursors))

    def _lag(self, cursors: dict[str, Position]) -> float:
        while self._marks:
            published, ends = self._marks[0]
            waiting = (s for s in self._signals if ends[s] > cursors.get(s, Position()))
            if any(ends[signal].offset for signal in waiting):
                return time.monotonic() - published
            self._marks.popleft()
        return 0.0

    def finish(self, deadline: float | None) -> bool:
        """Whether all is recorded and, where a backend is set, delivered."""
        self.publish()
        if self._sender:
            lost = any(what in ITEMS.values() for what, _ in self._recording.losses)
            return self._sender.finish(deadline) and not lost
        return not self._misconfigured and not self._recording.error
