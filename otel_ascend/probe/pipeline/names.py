"""A MindSpore operator has the same stage name live and imported."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable


def operator_names(types: Iterable[str]) -> list[str]:
    """Given types from the source on: `MapOp`, then `MapOp#2` for a second one."""
    seen: Counter[str] = Counter()
    names = []
    for kind in types:
        seen[kind] += 1
        names.append(kind if seen[kind] == 1 else f"{kind}#{seen[kind]}")
    return names
