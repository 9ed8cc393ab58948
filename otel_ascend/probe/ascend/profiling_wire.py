"""The frames of reporter calls. Kinds 32 to 47 are theirs, and each starts with CALL_HEAD."""

from __future__ import annotations

import re
import struct

CALL_HEAD = struct.Struct("<i64s")  # the device and a zero-padded tag

REPORT = 32  # one Report call, from Python or C; its payload may end in the middle of an entry
TASK_NAME = 33  # one whole `name taskid;` entry
TASKS = 34  # four int64 columns, one after another: task, stream, start and end
STARTED = 35  # JSON: time_ns, job, features, engines, config
STOPPED = 36  # JSON: time_ns

# A tag may be the whole name of the file into which the vendor's service wrote that stream.
_STREAMS = {
    "task_desc_info": "task_desc_info",
    "graph_desc_info": "graph_desc_info",
    "hash_dic": "hash_dic",
    r"\bpoint\b": "point",
    "hwts|task_trace": "hwts",
    "training_trace|step_trace": "training_trace",
    "ts_track": "ts_track",
    "^framework$": "framework",
    "data_preprocess|aicpu|step_info|tensor_data_info|_start.log": "unused",
}


def stream_of(tag: str) -> str | None:
    """The stream that a tag names, if we know it."""
    lower = tag.lower()
    return next((name for pattern, name in _STREAMS.items() if re.search(pattern, lower)), None)
