"""This process's line to the agent. It opens only when the process turns out to be a rank."""

from __future__ import annotations

import atexit
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from otel_ascend.catalog import Metric
from otel_ascend.probe import identity, wire
from otel_ascend.probe.guard import failed, guarded
from otel_ascend.probe.rows import RowWriter, pack

_BACKLOG = 1000  # frames kept for a process that is not yet a rank


def _instance(names: list[str]) -> str:
    """A new id, unless native code has called the shim already and it has made one."""
    for name in names:
        stem, suffix = os.path.splitext(name)
        pid, _, instance = stem.partition("-")
        alone = suffix == wire.DEVICE_SUFFIX and stem + wire.RING_SUFFIX not in names
        if alone and pid == str(os.getpid()):
            return instance
    return os.urandom(16).hex()


class Link:
    def __init__(self) -> None:
        self.on_join: list[Callable[[], object]] = []
        self.on_leave: list[Callable[[], object]] = []  # the last added runs first
        self.open_session: Callable[[], object] | None = None  # where no `run` made one
        self._tap: Callable[[int, bytes], object] | None = None
        self.own: list[str] = []  # signals that go through the job's own providers
        self.reset()

    def reset(self) -> None:
        self.ring: RowWriter | None = None
        self.write_step: Callable[[list[float]], None] = self._write_step
        self.path = ""  # of this rank's files in the session, less their suffix
        self.rank = 0
        self.instance = ""
        self.crashed = False
        self.changed_settings: dict[str, Any] | None = None  # since the first step
        self._refused = self._left = False
        self._backlog: list[tuple[int, bytes, int]] = []
        self._overflow: dict[int, int] = {}

    @property
    def session(self) -> str | None:
        return os.environ.get(wire.SESSION_VARIABLE)

    def settings(self) -> dict[str, Any]:
        """The settings in force. Empty without an agent."""
        if self.changed_settings is not None:
            return self.changed_settings
        try:
            with open(f"{self.session}/{wire.SETTINGS_FILE}", encoding="utf-8") as file:
                return dict(json.load(file))
        except (OSError, ValueError):
            return {}

    def join(self, place: identity.Place | None = None) -> bool:
        """Makes this process a rank, unless it is a rank's child with no `place` of its own."""
        if self.ring is None and (place or not self._refused):
            self._refused = True
            try:
                self._connect(place)
            except Exception as error:
                failed("connecting to the agent", error)
        return self.ring is not None

    def _connect(self, place: identity.Place | None) -> None:
        if os.environ.get("MS_ROLE", "MS_WORKER") != "MS_WORKER":
            return
        if self.open_session:
            self.open_session()
        session = self.session
        if not session or not os.path.isdir(session):
            return
        names = os.listdir(session)
        ranks = {name.partition("-")[0] for name in names if name.endswith(wire.RING_SUFFIX)}
        if place is None and not ranks.isdisjoint(map(str, identity.ancestors())):
            return
        self.rank, attributes = identity.describe(os.environ, place)
        self.instance = _instance(names)
        self.path = os.path.join(session, f"{os.getpid()}-{self.instance}")
        self.ring = RowWriter(self.path + wire.RING_SUFFIX, wire.RING_BYTES)
        self.tap(self._tap)
        who = {"rank": self.rank, "instance": self.instance, "pid": os.getpid()}
        self.message("hello", **who, attributes=attributes, own=self.own)
        while self._backlog:
            self.ring.write(*self._backlog.pop(0))
        for word, amount in self._overflow.items():
            self.ring.words[word] += amount
        self._leave_at_exit()
        for listener in self.on_join:
            guarded(listener)()

    def _leave_at_exit(self) -> None:
        atexit.register(self.leave)
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.parent_process():  # a forked one skips atexit
            sys.modules["multiprocessing.util"].Finalize(None, self.leave, exitpriority=0)

    def leave(self) -> None:
        """Messages still pass after this, from exit handlers that run later than ours."""
        if self.ring is None or self._left:
            return
        self._left = True
        error = sys.exc_info()[1] or (not hasattr(sys, "ps1") and getattr(sys, "last_value", None))
        self.crashed = bool(error.code if isinstance(error, SystemExit) else error)
        for listener in reversed(self.on_leave):
            guarded(listener)()
        if not self.crashed:
            self.message("goodbye")

    def write(self, kind: int, payload: bytes, drop_word: int) -> None:
        if self._tap:
            self._tap(kind, payload)
        if self.ring is not None:
            self.ring.write(kind, payload, drop_word)
        elif len(self._backlog) < _BACKLOG:
            self._backlog.append((kind, payload, drop_word))
        else:
            self._overflow[drop_word] = self._overflow.get(drop_word, 0) + 1

    def _write_step(self, rows: list[float]) -> None:
        self.write(wire.TIMES, pack(rows), wire.DROPPED_STEPS)

    def tap(self, reader: Callable[[int, bytes], object] | None) -> None:
        """Shows each frame to a reader within the process too."""
        self._tap = reader
        self.write_step = self._write_step if reader or not self.ring else self.ring.write_step

    @guarded
    def message(self, kind: str, **fields: Any) -> None:
        """Sends one of the messages that `wire` lists."""
        payload = json.dumps({"type": kind, **fields}).encode()
        self.write(wire.MESSAGE, payload, wire.DROPPED_MESSAGES)

    def sample(self, metric: Metric, value: float, attributes: Mapping[str, Any]) -> None:
        now = time.monotonic()
        self.message("sample", metric=metric.name, time=now, value=value, attributes=attributes)

    @guarded
    def fact(self, name: str, data: Mapping[str, Any]) -> None:
        self.message("fact", name=name, time=time.monotonic(), data=data)


link = Link()
os.register_at_fork(after_in_child=link.reset)
