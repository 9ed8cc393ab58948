"""Which name a task had when it ran. Ids are reused, so each keeps a history of names."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.bridge.reporter.descriptions import ANY_STREAM, MAX_TASK, Task
from otel_ascend.bridge.reporter.framing import Rows
from otel_ascend.bridge.reporter.tasks import ID_SPAN
from otel_ascend.records import ABSENT, Ints

MAX_NAMINGS = 400_000
_TURN_BITS = 40
_LOW_BITS_ONLY = -2  # a stream under which ids past 16 bits are filed as the device would log them
_NAMING = np.dtype([("key", "i8"), ("turn", "i8"), ("name", "i4"), ("blocks", "u4"), ("late", "?")])


def _key(stream: Any, task: Any) -> Any:
    return stream * (MAX_TASK + 1) + task


@dataclass
class Names:
    """A task takes the last name given to its id before it.

    Where an id's first name came after its first task, names are taken to follow their tasks.
    """

    texts: dict[str, int] = field(default_factory=dict)
    _table: Rows = field(default_factory=lambda: np.zeros(0, _NAMING))  # sorted by key and turn
    _new: list[tuple[int, int, int, int, bool]] = field(default_factory=list)

    def add(self, task: Task, turn: int) -> None:
        rest = turn, self.texts.setdefault(task.name, len(self.texts)), task.blocks, False
        self._new.append((_key(task.stream, task.task), *rest))
        if task.task >= ID_SPAN and task.stream == ANY_STREAM:
            self._new.append((_key(_LOW_BITS_ONLY, task.task % ID_SPAN), *rest))

    def find(self, tasks: Rows) -> tuple[Ints, Ints, NDArray[np.bool_]]:
        """Each task's index in `texts` or ABSENT, its blocks, and whether its name is certain."""
        self._merge()
        stream, task = tasks["stream"].astype(np.int64), tasks["task"].astype(np.int64)
        whole = np.clip(task + np.maximum(tasks["laps"], 0).astype(np.int64) * ID_SPAN, 0, MAX_TASK)
        keys = [_key(stream, whole), _key(ANY_STREAM, whole)] if (whole != task).any() else []
        keys += [_key(stream, task), _key(ANY_STREAM, task), _key(_LOW_BITS_ONLY, task)]
        names, blocks = np.full((2, len(tasks)), ABSENT)
        certain = np.zeros(len(tasks), bool)
        for key in keys if len(self._table) else ():
            first = np.searchsorted(self._table["key"], key).clip(max=len(self._table) - 1)
            rows = np.flatnonzero((names == ABSENT) & (self._table["key"][first] == key))
            if len(rows):
                found = self._choose(first[rows], tasks["turn"][rows])
                names[rows], blocks[rows] = found["name"], found["blocks"]
                certain[rows] = ~found["late"] | (found["turn"] > tasks["turn"][rows])
        return names, np.where(blocks > 0, blocks, ABSENT), certain

    def forget(self, before_turn: int) -> int:
        """Drops the names replaced before a turn. Returns how many more had to go for room."""
        self._merge()
        key, turn = self._table["key"], self._table["turn"]
        replaced = np.flatnonzero((key[1:] == key[:-1]) & (turn[1:] < before_turn))
        table = np.delete(self._table, replaced)
        excess = max(len(table) - MAX_NAMINGS, 0)
        if excess:
            table = np.delete(table, np.argsort(table["turn"], kind="stable")[:excess])
        if len(self.texts) > 2 * len(table):
            used, table["name"] = np.unique(table["name"], return_inverse=True)
            texts = list(self.texts)
            self.texts = {texts[old]: new for new, old in enumerate(used.tolist())}
        self._table = table
        return excess

    def _merge(self) -> None:
        if self._new:
            table = np.concatenate([self._table, np.array(self._new, _NAMING)])
            self._table, self._new = table[np.argsort(table["key"], kind="stable")], []

    def _choose(self, first: Ints, turn: Ints) -> Rows:
        """Picks from the histories that begin at rows `first` of the table."""
        table = self._table
        begins = np.searchsorted(table["key"], table["key"])
        late = np.zeros(len(table), bool)
        late[begins[table["late"]]] = True
        late[first[turn < table["turn"][first]]] = True
        table["late"] = late[begins]
        after = np.searchsorted(begins << _TURN_BITS | table["turn"], first << _TURN_BITS | turn)
        last = np.searchsorted(begins, first, "right") - 1
        chosen: Rows = table[np.where(late[first], np.minimum(after, last), after - 1)]
        return chosen
