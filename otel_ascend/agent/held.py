"""Ranges or kernels that wait for their steps to close."""

from dataclasses import replace
from typing import Any, Generic

import numpy as np

from otel_ascend.records import B, Ints, Origin, concatenate


class Held(Generic[B]):
    def __init__(self, kind: type[B], origin: Origin) -> None:
        none = np.zeros(0, np.int64)
        self.empty = kind(origin, [], none, none, none, none)
        self._batches: list[tuple[int, int, B]] = []  # with the least and greatest key

    def __len__(self) -> int:
        return sum(len(batch) for _, _, batch in self._batches)

    def add(self, batch: B) -> None:
        if len(batch):
            self._batches.append((int(batch.step.min()), int(batch.step.max()), batch))

    def release(self, last_key: float) -> B:
        """Gives up the rows of all steps up to a key."""
        waiting, self._batches = self._batches, []
        ready = []
        for least, greatest, batch in waiting:
            if greatest <= last_key:
                ready.append(batch)
            elif least > last_key:
                self._batches.append((least, greatest, batch))
            else:
                due = batch.step <= last_key
                ready.append(select(batch, due))
                self.add(select(batch, ~due))
        return concatenate(ready) if ready else self.empty

    def upcoming(self, until_ns: int) -> list[B]:
        """The rows that start before a time, and the first that does not."""
        found = []
        for _, _, batch in self._batches[:2]:
            later = batch.start_ns[batch.start_ns >= until_ns]
            found.append(select(batch, batch.start_ns <= later.min()) if len(later) else batch)
        return found


def select(batch: B, mask: Any) -> B:
    """The marked rows. They are mostly one run, which a slice takes without a copy."""
    rows = np.flatnonzero(mask)
    if len(rows) and rows[-1] - rows[0] + 1 == len(rows):
        return batch.take(slice(rows[0], rows[-1] + 1))
    return batch.take(rows)


def by_row(batch: B, keys: Ints) -> tuple[B, B]:
    """The rows of these steps, with `step` turned into an index of `keys`, and the other rows."""
    if keys[-1] - keys[0] + 1 == len(keys):
        row = batch.step - keys[0]
        known = (row >= 0) & (row < len(keys))
    else:
        row = np.minimum(np.searchsorted(keys, batch.step), len(keys) - 1)
        known = keys[row] == batch.step
    if known.all():
        return replace(batch, step=row), batch.take(slice(0))
    return select(replace(batch, step=row), known), select(batch, ~known)
