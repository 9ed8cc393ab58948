"""A pipeline's recording on its way to the backend."""

import os

from otel_ascend.agent.pipeline import Pipeline
from otel_ascend.errors import UserError
from otel_ascend.otlp.endpoints import load_endpoints
from otel_ascend.otlp.segments import ITEMS
from otel_ascend.records import Notice


class Output:
    """Sends only what `publish` has declared safe from being rewound."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._recording = recording = pipeline.recording
        self._ends = recording.ends()
        self._sender = None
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
            self._sender.start()

    def publish(self) -> None:
        ends = self._recording.ends()
        if ends != self._ends:
            self._ends = ends
            if self._sender:
                self._sender.wake()

    def finish(self, deadline: float | None) -> bool:
        """Whether all is recorded and, where a backend is set, delivered."""
        self.publish()
        if self._sender:
            lost = any(what in ITEMS.values() for what, _ in self._recording.losses)
            return self._sender.finish(deadline) and not lost
        return not self._misconfigured and not self._recording.error
