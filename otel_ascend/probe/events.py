"""Events that the job's own process sends."""

from __future__ import annotations

import time
from typing import Any

from otel_ascend.catalog import core
from otel_ascend.probe.link import link
from otel_ascend.probe.timeline import timeline


def send_event(name: str, body: str, attributes: dict[str, Any], severity: str) -> None:
    """It belongs to the open step, if there is one."""
    key = timeline.key if timeline.start else -1
    attributes = {core.STEP_NUMBER: timeline.number, **attributes}
    fields = {"name": name, "body": body, "attributes": attributes, "severity": severity}
    link.message("event", time=time.monotonic(), key=key, **fields)
