"""Joins MSPTI's mstx records into ranges.

A range is two host records, and two more from the device if it names a stream. They share an id
and come in any order, and only the host's first has the text.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from otel_ascend.bridge.frames import MARKER_HEAD
from otel_ascend.catalog import core
from otel_ascend.probe.ascend import STEP_MARK_DOMAIN
from otel_ascend.records import ABSENT, Label, Origin, Ranges

_INSTANT, _START, _END = 0b001001, 0b010010, 0b100100
_WITH_STREAM = 0b111000
_MAX_OPEN = 10_000


@dataclass
class _Range:
    text: str = ""
    domain: str = ""
    thread: int = ABSENT
    device: int = ABSENT
    stream: int = ABSENT
    queued: bool = False
    times: list[int] = field(default_factory=lambda: [0, 0, 0, 0])  # host's two, device's two


class Markers:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._open: dict[int, _Range] = {}
        self._whole: list[_Range] = []
        self.unfinished = 0

    def add(self, payload: bytes) -> tuple[int, int] | None:
        """Takes one record. For a mark of our own at a step's end, gives its number and time."""
        time_ns, key, flag, on_device, first, second = MARKER_HEAD.unpack_from(payload)
        text, _, domain = payload[MARKER_HEAD.size :].decode(errors="replace").partition("\0")
        item = self._open.setdefault(key, _Range())
        item.queued |= bool(flag & _WITH_STREAM)
        for place, flags in enumerate((_INSTANT | _START, _INSTANT | _END), 2 * bool(on_device)):
            if flag & flags:
                item.times[place] = time_ns
        if on_device:
            item.device, item.stream = first, second
        elif not flag & _END:
            item.text, item.domain, item.thread = text, domain, second
        if all(item.times if item.queued else item.times[:2]):
            self._close(key)
        elif len(self._open) > _MAX_OPEN:
            self._close(next(iter(self._open)))
        return (int(text), time_ns) if domain == STEP_MARK_DOMAIN and text.isdecimal() else None

    def _close(self, key: int) -> None:
        item = self._open.pop(key)
        if not all(item.times[:2]):
            self.unfinished += 1
        elif item.domain != STEP_MARK_DOMAIN:
            self._whole.append(item)

    def drain(self, final: bool) -> Iterator[tuple[Ranges, bool]]:
        """Finished ranges with launch times as `step`, and whether they went through a queue."""
        for key in list(self._open) if final else ():
            self._close(key)
        whole, self._whole = self._whole, []
        for queued in (False, True):
            if items := [item for item in whole if item.queued == queued]:
                yield self._batch(items), queued

    def _batch(self, items: list[_Range]) -> Ranges:
        labels: dict[Label, int] = {}
        rows = []
        for item in items:
            label = Label(item.text or "mstx", ((core.DOMAIN, item.domain or "default"),))
            ran = all(item.times)
            start, end = item.times[2:] if ran else item.times[:2]
            ids = (ABSENT, item.device, item.stream) if ran else (item.thread, ABSENT, ABSENT)
            index = labels.setdefault(label, len(labels))
            rows.append((index, item.times[0], start, max(start, end), *ids))
        label_of, launch, starts, ends, *columns = np.array(rows, np.int64).T.copy()
        names = (core.THREAD_ID, core.DEVICE_ID, core.STREAM_ID)
        named: dict[str, np.ndarray] = dict(zip(names, columns, strict=True))
        return Ranges(self._origin, list(labels), label_of, launch, starts, ends, named)
