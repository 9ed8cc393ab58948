"""The frames that the shim writes into a device ring, as in native/frames.h.

Times are nanoseconds since the epoch. Kinds 32 to 47 are the reporter's.
"""

import struct
from collections.abc import Iterable

import numpy as np

# NAMES: the id of its first entry, then for each entry a name, a type and a core, each ending in
# a zero byte. An empty type is worked out from the name. Ids count up; id 0 starts a new table.
NAMES = 16
NAMES_HEAD = struct.Struct("<I")
COLLECTIVE_CORE = "COMMUNICATION"

# KERNELS: device work in any order. `launch` is 0 where unknown; the last four are -1.
KERNELS = 17
KERNEL = np.dtype(
    [
        ("start", "<i8"),
        ("end", "<i8"),
        ("launch", "<i8"),
        ("name", "<u4"),
        ("task", "<i4"),
        ("stream", "<i4"),
        ("device", "<i4"),
        ("bytes", "<i8"),
    ]
)

# LAUNCHES: the host's calls that handed tasks to the device.
LAUNCHES = 18
LAUNCH = np.dtype(
    [
        ("start", "<i8"),
        ("end", "<i8"),
        ("thread", "<i8"),
        ("name", "<u4"),
        ("task", "<i4"),
        ("stream", "<i4"),
        ("device", "<i4"),
    ]
)

# MARKER: one of MSPTI's mstx records: time, id, flag, whether the device wrote it, then process
# and thread or else device and stream. Its text, a zero byte and its domain follow.
MARKER = 19
MARKER_HEAD = struct.Struct("<qQIIII")

# PROGRESS: all work launched before this time has been written. The first one says that there is
# a device to wait for, and STOPPED that nothing more will come.
PROGRESS = 20
PROGRESS_BODY = struct.Struct("<q")
STOPPED = 2**63 - 1

# LOSSES: a count for each of these, since the last such frame.
LOSSES = 21
LOSS_CAUSES = (
    ("kernels", "impossible times"),
    ("launches", "impossible times"),
    ("ranges", "impossible times"),
    ("reporter calls", "malformed"),
    ("kernels", "unfinished when tracing stopped"),
    ("device buffers", "unreadable"),
    ("device records", "no memory"),
)
LOSSES_BODY = struct.Struct(f"<{len(LOSS_CAUSES)}Q")

REPORTER_KINDS = range(32, 48)


def pack_names(first_id: int, entries: Iterable[tuple[str, str, str]]) -> bytes:
    text = "".join(f"{field}\0" for entry in entries for field in entry)
    return NAMES_HEAD.pack(first_id) + text.encode()
