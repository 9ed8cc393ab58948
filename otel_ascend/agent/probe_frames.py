"""Decodes what one probe wrote into records on the wall clock."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from otel_ascend.catalog import core
from otel_ascend.catalog.index import metrics
from otel_ascend.probe import wire
from otel_ascend.records import (
    Dropped,
    Event,
    Fact,
    Floats,
    Ints,
    Label,
    Notice,
    Origin,
    Ranges,
    Record,
    Samples,
    Steps,
)

_PHASE_LABELS = [Label(name) for name in wire.PHASE_CODES]
_VALUE_NAMES = {code: name for name, code in wire.VALUE_CODES.items()}
_FIRST_VALUE_CODE = min(_VALUE_NAMES)
_LONGEST_HOLD_NS = 30 * 10**9
CODE, KEY, A, B = range(4)


class ProbeDecoder:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self.epoch_ns = 0  # the wall time at which the probe's clock read 0
        self.last_key = 0
        self._values = np.zeros((0, 4))
        self._late = np.zeros(0)
        self._held: list[Steps] = []

    def wall(self, seconds: Any) -> Any:
        return np.rint(np.multiply(seconds, 1e9)).astype(np.int64) + self.epoch_ns

    def message(self, message: dict[str, Any]) -> Record | None:
        origin, time_ns = self._origin, int(self.wall(message.get("time", 0)))
        attributes = message.get("attributes", {})
        match message["type"]:
            case "event":
                name, body, severity = message["name"], message["body"], message["severity"]
                return Event(origin, name, time_ns, body, attributes, severity, int(message["key"]))
            case "sample":
                metric, pairs = metrics()[message["metric"]], tuple(attributes.items())
                return Samples(origin, metric, pairs, [time_ns], [message["value"]])
            case "fact":
                return Fact(origin, message["name"], time_ns, message["data"])
            case "dropped":
                return Dropped(origin, message["what"], message["reason"], message["amount"])
            case "notice":
                return Notice(message["text"])
        return None

    def ranges(self, payloads: list[bytes]) -> Ranges:
        size = wire.RANGE_HEAD.size
        heads = np.frombuffer(b"".join(payload[:size] for payload in payloads), "<i8,<f8,<f8,<i8")
        texts: dict[bytes, int] = {}
        label = np.array([texts.setdefault(payload[size:], len(texts)) for payload in payloads])
        labels = [
            Label(name, ((core.DOMAIN, domain),) if domain else ())
            for name, _, domain in (t.decode(errors="replace").rpartition("\0") for t in texts)
        ]
        key, start, end, thread = (heads[field] for field in ("f0", "f1", "f2", "f3"))
        columns = {str(core.THREAD_ID): thread.copy()}
        return Ranges(
            self._origin, labels, label, key.copy(), self.wall(start), self.wall(end), columns
        )

    def times(self, payloads: list[bytes]) -> Iterator[Record]:
        """Phases and steps. The steps' values wait for `settle`."""
        rows = np.frombuffer(b"".join(payloads), "<f8").reshape(-1, 4)
        code = rows[:, CODE]
        if len(phases := rows[code < wire.STEP]):
            label, key = phases[:, CODE].astype(np.int64) - 1, phases[:, KEY].astype(np.int64)
            start, end = self.wall(phases[:, A]), self.wall(phases[:, B])
            yield Ranges(self._origin, _PHASE_LABELS, label, key, start, end)
        self._values = np.concatenate((self._values, rows[code >= _FIRST_VALUE_CODE]))
        late = np.concatenate((self._late, rows[code == wire.LATE, KEY]))
        self._late = late[late > rows[code == wire.SETTLED, KEY].max(initial=0)]
        if len(steps := rows[code == wire.STEP]):
            key = steps[:, KEY].astype(np.int64)
            number, own = key.copy(), rows[code == wire.NUMBER]
            row, found = _find(key, own[:, KEY])
            number[row[found]] = own[found, A]
            self.last_key = int(key[-1])
            yield Steps(self._origin, key, number, self.wall(steps[:, A]), self.wall(steps[:, B]))

    def settle(self, records: list[Record], now_ns: int, final: bool) -> list[Record]:
        """The records, with each step held until its values are in, and then given them."""
        passed: list[Record] = [record for record in records if not isinstance(record, Steps)]
        waiting = self._held + [r for r in records if isinstance(r, Steps) and len(r)]
        self._held = []
        first_late = np.inf if final else self._late.min(initial=np.inf)
        for steps in waiting:
            ready = (steps.key < first_late) | (steps.end_ns < now_ns - _LONGEST_HOLD_NS)
            count = int(ready.sum())
            if count:
                passed.append(self._with_values(steps.take(slice(count))))
            if count < len(steps):
                self._held.append(steps.take(slice(count, None)))
        return passed

    def _with_values(self, steps: Steps) -> Steps:
        self._late = self._late[self._late > steps.key[-1]]
        due = self._values[:, KEY] <= steps.key[-1]
        rows, self._values = self._values[due], self._values[~due]
        row, found = _find(steps.key, rows[:, KEY])
        values: dict[str, Floats] = dict(steps.values)
        for code in np.unique(rows[:, CODE]).tolist():
            chosen = found & (rows[:, CODE] == code)
            sums = np.bincount(row[chosen], rows[chosen, A], len(steps)).astype(float)
            sums[~np.isfinite(sums)] = np.inf
            sums[np.bincount(row[chosen], minlength=len(steps)) == 0] = np.nan
            values[_VALUE_NAMES[code]] = sums
        return replace(steps, values=values)


def _find(keys: Ints, wanted: Floats) -> tuple[Any, Any]:
    row = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return row, keys[row] == wanted
