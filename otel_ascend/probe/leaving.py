"""Tells the agent why Python is exiting: an exception, `sys.exit`, or a request to stop."""

from __future__ import annotations

import functools
import os
import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any

from otel_ascend.catalog.stalls import LEAVING_FACT
from otel_ascend.probe import hooks, redaction, stacks, startup, wire
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.numerics import last_loss
from otel_ascend.probe.timeline import timeline

_MAX_CHAIN = 6
_REQUESTS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")


def _chain(error: BaseException | None) -> list[BaseException]:
    """The latest exception first."""
    chain: list[BaseException] = []
    while error is not None and len(chain) < _MAX_CHAIN:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _raised_at(error: BaseException) -> list[stacks.Spot]:
    calls = traceback.walk_tb(error.__traceback__)
    return [stacks.Spot(frame.f_code, 0, line or 0) for frame, line in calls][::-1]


def _describe(error: BaseException) -> dict[str, Any]:
    stack = _raised_at(error)
    try:
        message = str(error)
    except Exception:
        message = ""
    return {
        "type": type(error).__name__,
        "message": redaction.scrubbed(message),
        "wording": redaction.wording(message, stack[0].code.co_consts if stack else ()),
        "frames": stacks.frames(stack),
    }


def _reason(error: BaseException | None, stack: tuple[stacks.Spot, ...] = ()) -> dict[str, Any]:
    chain = _chain(error)
    handlers = [signal.getsignal(signal.Signals[name]) for name in _REQUESTS]
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    passed = [*stack, *(spot for each in chain for spot in _raised_at(each))]
    return {
        "asked": any(isinstance(each, KeyboardInterrupt) for each in chain)
        or any(spot.code in codes for spot in passed),
        "errors": [_describe(each) for each in chain if isinstance(each, Exception)],
        "frames": stacks.frames(stack),
        "header": list(timeline.header[: wire.PHASE_START + 1]),
    }


class Leaving:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._exit: dict[str, Any] | None = None  # the last call of `sys.exit`
        self._told = ""  # the link

    def exit_hook(self, original: hooks.Function) -> hooks.Function:
        """Hydra and `spawn` catch an exception and call `sys.exit`, of which no trace is left."""

        def exit(status: object = None, /) -> Any:
            self._note_exit(status, sys._getframe(1))
            return original(status)

        return exit

    @guarded
    def _note_exit(self, status: object, caller: FrameType) -> None:
        if threading.current_thread() is threading.main_thread():
            code = int(status) & 0xFF if isinstance(status, int) else int(status is not None)
            error = sys.exc_info()[1] if code else None
            self._exit = {**_reason(error, stacks.spots(sys._getframe())), "code": code}
            last_loss.look_at(caller.f_locals)

    @guarded
    def tell(self) -> None:
        """Runs before Python waits for the job's other threads, which it may do for ever."""
        if not startup.running or (self._told and self._told == link.path):
            return
        error = sys.exc_info()[1]
        if not hasattr(sys, "ps1") and "_pytest" not in sys.modules:  # these leave old ones there
            error = error or getattr(sys, "last_value", None)
        if error and not isinstance(error, SystemExit):
            reason = {**_reason(error), "code": 1}
            for frame, _ in list(traceback.walk_tb(error.__traceback__))[-1:]:
                last_loss.look_at(frame.f_locals)
        elif self._exit and self._exit["header"][wire.KEY] == timeline.header[wire.KEY]:
            reason = self._exit
        else:
            reason = {**_reason(None), "code": 0}
        # A first step that fails, as for lack of memory, has not yet made this process a rank.
        if link.ring is not None or (reason["errors"] and timeline.start and link.join()):
            self._told = link.path
            link.fact(LEAVING_FACT, reason)

    def joined(self) -> None:
        if sys.exit not in hooks.wrappers:
            hooks.wrap(sys, "exit", self.exit_hook)


leaving = Leaving()
os.register_at_fork(after_in_child=leaving.reset)


@functools.cache
def _register() -> None:
    link.on_join.append(leaving.joined)
    link.on_leave.append(leaving.tell)
    threading._register_atexit(leaving.tell)  # type: ignore[attr-defined]


def install(_: object) -> None:
    _register()
    if link.ring is not None:
        leaving.joined()
