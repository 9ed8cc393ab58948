"""Microseconds, as the files write them, to nanoseconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_ascend.records import Floats, Ints

YEAR_2000_NS = 946_684_800 * 10**9  # Earlier times count from boot, not from the epoch.
_MAX_NS = 1 << 62


def instants(microseconds: pa.Array) -> Ints:
    """Parses decimal text exactly. A float64 would be up to 125 ns off."""
    picoseconds = pc.cast(microseconds, pa.decimal128(38, 6), safe=False)
    words = np.frombuffer(picoseconds.buffers()[1], np.uint64, 2 * len(picoseconds))
    low, high = words[0::2], words[1::2]
    if picoseconds.null_count or (high >= _MAX_NS * 1000 >> 64).any():
        raise ValueError("a time is missing, negative or centuries ahead")
    quotient, remainder = divmod(1 << 64, 1000)
    rounding = (high * remainder + low % 1000 + 500) // 1000
    return np.asarray(high * quotient + low // 1000 + rounding, np.int64)


def durations(microseconds: Floats) -> Ints:
    """An unknown or negative duration is zero."""
    known = np.where((microseconds > 0) & (microseconds < _MAX_NS / 1000), microseconds, 0)
    return np.asarray(np.rint(known * 1000), np.int64)
