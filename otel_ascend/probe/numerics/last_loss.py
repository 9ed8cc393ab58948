"""Many loops test their loss and leave before the backward pass, which is where we read it."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from math import isfinite
from typing import Any

from otel_ascend.catalog import numerics
from otel_ascend.probe.events import send_event
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.timeline import BACKWARD, FORWARD, timeline

# Exact names, since a `best_loss` starts as infinity.
_NAMES = ("loss", "loss_value", "losses", "total_loss")


def _is_spoilt(value: Any) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    if type(value) is tensor and value.is_cpu and value.numel() == 1:
        value = value.item()
    return isinstance(value, float) and not isfinite(value)


@guarded
def look_at(variables: Mapping[str, Any]) -> None:
    """Those of the function that is ending the job."""
    phases = timeline.rows[::4]
    unread = FORWARD in phases and BACKWARD not in phases
    if unread and any(_is_spoilt(variables.get(name)) for name in _NAMES):
        body = f"The loss of step {timeline.number} is not finite."
        send_event(numerics.OVERFLOW, body, {numerics.OVERFLOWED: "loss"}, "ERROR")
