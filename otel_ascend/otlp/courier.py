"""Gets one signal's requests to its backend: connects, retries, and knows when to give up."""

import math
import random
import threading
import time
from collections.abc import Callable

from otel_ascend.otlp.endpoints import Endpoint
from otel_ascend.otlp.segments import Signal
from otel_ascend.otlp.transport import Fate, Outcome, Transport

# All in seconds.
PATIENCE = 8.0  # with nothing but failures, once there is no more to record
_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 2.0  # short, so that what waited follows soon after the backend returns
_MISCONFIGURED_PAUSE = 10.0
_LONGEST_LAST_THROTTLE = 60.0
_LONGEST_THROTTLE = 3600.0


class Ending:
    """How a sender's threads learn that the recording is complete, and how long they have."""

    def __init__(self) -> None:
        self.begun = threading.Event()
        self.over = threading.Event()
        self.deadline: float | None = None


class Courier:
    def __init__(
        self,
        signal: Signal,
        endpoint: Endpoint,
        ending: Ending,
        complain: Callable[[Outcome], None],
    ) -> None:
        self._signal, self._endpoint = signal, endpoint
        self._ending, self._complain = ending, complain
        self._transport: Transport | None = None
        self._sent_at = math.inf

    @property
    def awaits_answer(self) -> bool:
        return self._sent_at < math.inf

    @property
    def is_stuck(self) -> bool:
        """A socket's timeout does not bound a name lookup, or an answer that trickles in."""
        return time.monotonic() - self._sent_at > self._endpoint.timeout + PATIENCE

    def deliver(self, request: bytes, is_withdrawn: Callable[[], bool]) -> Outcome | None:
        """The backend's last word on the request, or None if we gave up before it had one."""
        failures, first_failure = 0, math.inf
        while not self._ending.over.is_set():
            if is_withdrawn():
                return Outcome(Fate.WITHDRAWN)
            is_ending = self._ending.begun.is_set()
            outcome = self.attempt(request)
            if outcome.fate in (Fate.ACCEPTED, Fate.REFUSED):
                return outcome
            failures += 1
            first_failure = min(first_failure, time.monotonic())
            if failures > 1 or outcome.fate is not Fate.BUSY:  # one hiccup is not worth a line
                self._complain(outcome)
            if outcome.fate is Fate.ABSENT and is_ending and self._ending.deadline is not None:
                break
            if not self._pause(outcome, failures, first_failure):
                self._complain(outcome)
                break
        return None

    def _connect(self) -> Transport:
        if self._transport is None:
            if self._endpoint.protocol == "grpc":
                from otel_ascend.otlp.grpc_transport import GrpcTransport

                self._transport = GrpcTransport(self._signal, self._endpoint)
            else:
                from otel_ascend.otlp.http_transport import HttpTransport

                self._transport = HttpTransport(self._signal, self._endpoint)
        return self._transport

    def disconnect(self) -> None:
        if self._transport is not None:
            self._transport.close()
            self._transport = None

    def attempt(self, request: bytes) -> Outcome:
        self._sent_at = time.monotonic()
        try:
            outcome = self._connect().export(request)
        except OSError as error:  # a certificate may be missing or half written as it rotates
            outcome = Outcome(Fate.BUSY, "cannot be connected to", str(error))
        self._sent_at = math.inf
        if outcome.fate not in (Fate.ACCEPTED, Fate.REFUSED):
            self.disconnect()  # the next try looks up the name and reads the certificates anew
        return outcome

    def _pause(self, outcome: Outcome, failures: int, first_failure: float) -> bool:
        """Waits until it is time for the next attempt. False if there is to be none."""
        ending = self._ending
        if outcome.fate is Fate.MISCONFIGURED:
            return not ending.begun.wait(_MISCONFIGURED_PAUSE)
        backoff = min(_FIRST_BACKOFF * 2 ** min(failures - 1, 10), _LONGEST_BACKOFF)
        throttle = min(outcome.retry_after or 0, _LONGEST_THROTTLE)
        now = time.monotonic()
        allowed = now + throttle
        due = max(allowed, now + backoff * random.uniform(0.6, 1))
        if not ending.begun.is_set():
            if not ending.begun.wait(due - now):
                return True
            due = allowed  # a last try comes at once, unless the backend asked us to wait
        elif ending.deadline is None and now - first_failure > PATIENCE:
            return False
        if due > (ending.deadline or time.monotonic() + _LONGEST_LAST_THROTTLE):
            return False
        return not ending.over.wait(due - time.monotonic())
