"""Turns one rank's step values into overflow events, kept traces and counts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from otel_ascend.catalog import core, numerics
from otel_ascend.diagnose.overflow import overflowed
from otel_ascend.records import NO_STEP, Event, Floats, Steps, Value

_TRACED_IN_A_ROW = 10  # After these a spoilt job shows nothing new, and would age them out.


class Seen(NamedTuple):
    steps: Steps  # with `skipped` filled in
    events: list[Event]
    keep: list[int]  # keys of steps to trace
    overflows: int


class Overflows:
    def __init__(self) -> None:
        self._in_a_row = 0
        self._told: set[int] = set()
        self._scale = np.nan

    def note(self, event: Event) -> None:
        """A source that knows more, such as the module, has sent the step's event itself."""
        if event.name == numerics.OVERFLOW and event.step != NO_STEP:
            self._told.add(event.step)

    def watch(self, steps: Steps) -> Seen:
        unknown = np.full(len(steps), np.nan)
        if "loss_scale" in steps.values:
            skipped = self._skips(steps.values["loss_scale"], steps.values.get("skipped", unknown))
        else:
            skipped = unknown
        loss, norm = (steps.values.get(name, unknown) for name in ("loss", "gradient_norm"))
        bad = overflowed(loss, norm, steps.values.get("loss_scale", unknown))
        if skipped is not unknown:
            steps = replace(steps, values={**steps.values, "skipped": skipped})
        told, self._told = self._told, {key for key in self._told if key > steps.key[-1]}
        if told:
            bad |= np.isin(steps.key, list(told))
        if not bad.any():
            self._in_a_row = 0
            return Seen(steps, [], [], 0)
        index = np.arange(len(steps))
        in_a_row = index - np.maximum.accumulate(np.where(bad, -1 - self._in_a_row, index))
        self._in_a_row = int(in_a_row[-1])
        events = [
            _event(steps, row, "loss" if np.isinf(loss[row]) else "gradient_norm")
            for row in np.flatnonzero(in_a_row == 1).tolist()
            if steps.key[row] not in told
        ]
        keep = steps.key[bad & (in_a_row <= _TRACED_IN_A_ROW)].tolist()
        return Seen(steps, events, keep, int(bad.sum()))

    def _skips(self, scale: Floats, reported: Floats) -> Floats:
        """Where a scaler does not say that it skipped, the fall of its scale does, a step later."""
        known = np.flatnonzero(~np.isnan(scale))
        fell = np.full(len(scale), np.nan)
        if len(known):
            fell[known] = scale[known] < np.append(self._scale, scale[known[:-1]])
            self._scale = scale[known[-1]]
        return np.where(np.isnan(reported), fell, np.minimum(reported, 1))


def _event(steps: Steps, row: int, value: str) -> Event:
    number = int(steps.number[row])
    attributes: dict[str, Value] = {core.STEP_NUMBER: number, numerics.OVERFLOWED: value}
    body = f"The {value.replace('_', ' ')} of step {number} is not finite."
    time_ns, key = int(steps.end_ns[row]), int(steps.key[row])
    return Event(steps.origin, numerics.OVERFLOW, time_ns, body, attributes, "ERROR", key)
