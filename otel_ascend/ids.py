"""Trace and span ids, derived from a rank and a step so that probe and agent agree on them.

The arithmetic serves Python integers and NumPy uint64 arrays alike.
"""

from __future__ import annotations

import hashlib
from typing import Any

_MASK = (1 << 64) - 1


def seed_of(instance: str) -> int:
    return int.from_bytes(hashlib.blake2b(instance.encode(), digest_size=8).digest(), "big")


def _mix(value: Any) -> Any:
    """SplitMix64: one to one, and random enough for samplers that read a trace id's low bytes."""
    value = (value + 0x9E3779B97F4A7C15) & _MASK
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return value ^ (value >> 31)


def trace_ids(seed: int, key: Any, part: Any = 0) -> tuple[Any, Any, Any]:
    """The high and low halves of a trace id, and its root's span id.

    `part` counts the linked traces in which a large step continues. Children take the span ids
    that follow the root's, so its top bits leave room for them and rule out zero.
    """
    high = _mix(key ^ seed)
    low = _mix(high ^ part)
    return high, low, (_mix(low) >> 2) | (1 << 62)
