"""What probe and agent say to each other. Both come from one install, so it has no version.

They meet in the session: a private folder in shared memory, named by SESSION_VARIABLE. It holds
the settings in force and, for each training process, `<name>.ring`. The native shim of that
process writes `<name>.device`, a second ring, which the bridge decodes.

Times are `time.monotonic()` seconds, which the agent moves to the wall clock.
"""

from __future__ import annotations

import struct
from typing import Any

from otel_ascend.catalog.core import PHASES
from otel_ascend.catalog.training import STEP_VALUES

SESSION_VARIABLE = "OTEL_ASCEND_SESSION"
SETTINGS_FILE = "settings.json"
RING_SUFFIX = ".ring"
DEVICE_SUFFIX = ".device"
RING_BYTES = 2 << 20  # some 8,000 steps: enough to outlast a restart of the agent

# Integer words of the header: frames that found no room.
DROPPED_STEPS, DROPPED_RANGES, DROPPED_MESSAGES, DROPPED_REPORTS = range(16, 20)
DROP_WORDS = {
    DROPPED_STEPS: "steps",
    DROPPED_RANGES: "ranges",
    DROPPED_MESSAGES: "messages",
    DROPPED_REPORTS: "reporter calls",
}

# Float words of the header: where the rank is. They outlive it, so if it dies the agent closes
# the open step, as completed if COMPLETE_AT is set and else as failed.
PLAN = 21  # written by the agent, which raises it when it has changed the rank's plan
WAITING_SINCE = 22  # in a collective; else 0
COLLECTIVES = 23  # those that it has begun to wait for
KEY = 24  # of the open step; keys count from 1
NUMBER_SHIFT = 25  # its number, less its key
STEP_START = 26  # 0 when no step is open
COMPLETE_AT = 27  # when its update was done; 0 before that
PHASE = 28  # the code of the phase in progress, or 0
PHASE_START = 29
SIMULATED_NOW = 30  # the clock of a simulated rank; 0 in a real one

# TIMES: rows of four float64, `code, key, a, b`. The key is -1 outside steps. Rows of one value
# and step add up, as the losses of micro-batches do. A step that is held may still gain a
# checkpoint, saved after the evaluation that ended it and so outside its span of time.
TIMES = 1
PHASE_CODES = {name: float(code) for code, name in enumerate(PHASES, 1)}  # a start, b end
STEP = 16.0  # a start, b end; comes after the step's other rows
NUMBER = 17.0  # a the step's number, where it is not the key
LATE = 18.0  # values of this step are still on their way from the device: hold it
SETTLED = 19.0  # all values up to this step are in
VALUE_CODES = {name: float(code) for code, name in enumerate(STEP_VALUES, 32)}  # a value

# RANGE: key, start, end and thread, then the name, a zero byte and the domain, in UTF-8.
RANGE = 2
RANGE_HEAD = struct.Struct("<qddq")

# MESSAGE: a JSON object, by its "type":
#   hello    rank, instance, pid, attributes (of the resource); a simulated rank adds epoch_ns,
#            the wall time at which its clock read 0. Only this makes the process a rank.
#            `own` lists the signals whose step data go through the job's own providers.
#   event    name, time, body, attributes, severity, key
#   sample   metric (its name), time, value, attributes
#   fact     name, time, data
#   dropped  what, reason, amount
#   notice   text
#   goodbye  the process is leaving in good order
MESSAGE = 3

# Kinds from here on, in either ring, go to the bridge.
FIRST_BRIDGE_KIND = 16


def is_scheduled(trace: str, trace_every: int, key: Any, number: Any) -> Any:
    """Whether a step is chosen for tracing beforehand. Serves numbers and NumPy arrays alike."""
    return (trace == "all") | ((trace == "auto") & ((key <= 5) | (number % trace_every == 0)))
