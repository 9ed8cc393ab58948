"""What the hooks know of the job's loop."""

from __future__ import annotations

from typing import Any

from otel_ascend.probe.timeline import FORWARD, MAX_ROWS, timeline

_SETTLING_STEPS = 2  # in which a second optimizer may show itself


class Loop:
    def __init__(self) -> None:
        self.in_model = False  # `Model` says where steps begin and what their loss is
        self.lessons = 0  # backward passes and updates so far
        self.forward: Any = None  # the function or cell whose forward pass is being timed
        self.scale = 0.0  # the loss scale of a backward pass that no update has followed
        self._stepped: dict[int, float] = {}  # the key of each optimizer's last step
        self._settled = 0.0

    def recover(self) -> bool:
        """A forward pass that raised has no end. True if that was the phase in progress."""
        if self.forward is None:
            return False
        self.forward = None
        timeline.abort(FORWARD)
        return True

    def learning(self) -> None:
        """The phase that has just begun shows that the open step trains."""
        self.lessons += 1
        if timeline.unsure:
            timeline.confirm()
        elif len(timeline.rows) > MAX_ROWS:
            timeline.trim()

    def updating(self, optimizer: int) -> None:
        """Optimizers take turns within a step, which is over when one of them comes again."""
        last = self._stepped.get(optimizer)
        if last is None:
            self._settled = timeline.key + _SETTLING_STEPS
        elif last == timeline.key and not timeline.held:
            timeline.split()
        self._stepped[optimizer] = timeline.key
        self.learning()

    def updated(self) -> None:
        self.scale = 0.0
        if len(self._stepped) > 1:
            recent = timeline.key - _SETTLING_STEPS
            self._stepped = {one: key for one, key in self._stepped.items() if key >= recent}
        timeline.complete(len(self._stepped) > 1 or timeline.key < self._settled)


loop = Loop()
