"""Follows a node's recording and delivers it, with a thread for each signal."""

import shlex
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from google.protobuf.message import DecodeError

from otel_ascend.errors import say
from otel_ascend.otlp.courier import Courier, Ending
from otel_ascend.otlp.delivery import Delivery
from otel_ascend.otlp.endpoints import Endpoint
from otel_ascend.otlp.outbox import Outbox
from otel_ascend.otlp.segments import ITEMS, Position, Signal, count_items
from otel_ascend.otlp.transport import TIMED_OUT, Fate, Outcome

_MAX_DETAIL = 200


class Sender:
    def __init__(
        self,
        folder: Path,
        endpoints: Mapping[Signal, Endpoint],
        limit: Callable[[Signal], Position] | None = None,
    ) -> None:
        self._endpoints, self._limit = endpoints, limit
        self.outbox = Outbox(folder)
        self._ending = Ending()
        self._notices = _Notices(endpoints)
        self._wakes = {signal: threading.Event() for signal in endpoints}
        self._workers: dict[Signal, tuple[threading.Thread, Courier]] = {}
        self._complete: set[Signal] = set()
        self.is_blocked = not self.outbox.is_ours  # by another sender
        self.sent_bytes: Counter[Signal] = Counter()
        self.refused_items: Counter[Signal] = Counter()

    @property
    def delivery(self) -> Delivery:
        return self.outbox.delivery

    def start(self) -> None:
        if self.is_blocked:
            say(f"another process is already delivering {self.outbox.folder}")
            return
        for signal, endpoint in self._endpoints.items():
            courier = Courier(signal, endpoint, self._ending, partial(self._notices.fail, signal))
            thread = threading.Thread(
                target=self._follow, args=(signal, courier), name=f"send-{signal}", daemon=True
            )
            self._workers[signal] = thread, courier
            thread.start()

    def wake(self) -> None:
        for event in self._wakes.values():
            event.set()

    def finish(self, deadline: float | None) -> bool:
        """Drains, and says what is left. True if all was delivered and nothing refused."""
        waiting = self.drain(deadline)
        say_shortfall(self.outbox.folder, waiting, self.refused_items)
        return not waiting and not self.refused_items

    def drain(self, deadline: float | None) -> list[Signal]:
        """Sends until the time.monotonic() `deadline`, or with None while there is progress.

        Returns the signals that still wait.
        """
        self._ending.deadline = deadline
        self._ending.begun.set()
        self.wake()
        for signal, (thread, courier) in self._workers.items():
            if deadline is not None:
                thread.join(deadline - time.monotonic())
            while deadline is None and thread.is_alive() and not courier.is_stuck:
                thread.join(0.5)
            if courier.awaits_answer:
                self._notices.fail(signal, TIMED_OUT)
        self._ending.over.set()
        self._notices.close()
        self.outbox.close()
        return [signal for signal in self._endpoints if signal not in self._complete]

    def _follow(self, signal: Signal, courier: Courier) -> None:
        try:
            while True:
                self._wakes[signal].clear()
                is_last_pass = self._ending.begun.is_set()
                if not self._catch_up(signal, courier):
                    break
                if is_last_pass:
                    self._complete.add(signal)
                    break
                self._wakes[signal].wait()
        except Exception as error:  # the recording stays, and the other signals go on
            self._notices.fail(signal, Outcome(Fate.MISCONFIGURED, "gets no more", repr(error)))
        finally:
            courier.disconnect()

    def _catch_up(self, signal: Signal, courier: Courier) -> bool:
        stop = self._limit(signal) if self._limit else None
        if stop is not None and stop <= self.outbox.cursor(signal):
            return True
        for request, position in self.outbox.requests(signal, stop):
            outcome = courier.deliver(request, partial(self.outbox.is_evicted, signal, position))
            if outcome is None:
                return False
            if outcome.fate is Fate.WITHDRAWN:
                continue
            if outcome.fate is Fate.REFUSED:
                rejected = _count(signal, request)
            else:
                rejected = outcome.rejected
                self.sent_bytes[signal] += len(request)
            if rejected:
                self.refused_items[signal] += rejected
            self.outbox.advance(signal, position, rejected)
            self._notices.answer(signal, outcome)
        return True


class _Notices:
    """Says each problem of a backend once, however many signals and requests meet it."""

    def __init__(self, endpoints: Mapping[Signal, Endpoint]) -> None:
        self._endpoints = endpoints
        self._lock = threading.Lock()
        self._said: set[tuple[str, str]] = set()
        self._failing: set[Signal] = set()  # those whose failure was said, and their return not
        self._closed = False

    def fail(self, signal: Signal, outcome: Outcome) -> None:
        with self._lock:
            if self._say(signal, outcome):
                self._failing.add(signal)

    def answer(self, signal: Signal, outcome: Outcome) -> None:
        with self._lock:
            if signal in self._failing and not self._closed:
                self._failing.remove(signal)
                say(f"delivery to {self._endpoints[signal].origin} has resumed")
            if outcome.problem:
                self._say(signal, outcome)

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def _say(self, signal: Signal, outcome: Outcome) -> bool:
        endpoint = self._endpoints[signal]
        if self._closed or (endpoint.origin, outcome.problem) in self._said:
            return False
        self._said.add((endpoint.origin, outcome.problem))
        detail = " ".join(endpoint.redact(outcome.detail).split())[:_MAX_DETAIL]
        line = f"the backend at {endpoint.origin} {outcome.problem}"
        line += f" ({detail})" if detail else ""
        say(f"{line}; {outcome.advice}" if outcome.advice else line)
        return True


def _count(signal: Signal, request: bytes) -> int:
    try:
        return count_items(signal, request)
    except DecodeError:  # damaged on the disk: it held one at least
        return 1


def say_shortfall(
    recording: Path, waiting: Iterable[Signal], refused: Mapping[Signal, int]
) -> None:
    if refused:
        counts = ", ".join(f"{ITEMS[signal]}: {count:,}" for signal, count in refused.items())
        say(f"refused by the backend, and kept only in the recording: {counts}")
    if names := ", ".join(waiting):
        command = shlex.join(["otel-ascend", "send", str(recording.absolute())])
        say(f"not all is delivered ({names}); to deliver the rest: {command}")
