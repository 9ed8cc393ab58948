"""Our threads in the job. `threading` does not know of them, and exit does not wait for them."""

from __future__ import annotations

import _thread
import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

_FORK_WARNING = re.compile(r"This process \(pid=\d+\) is multi-threaded")
_FILTER = ("ignore", _FORK_WARNING, DeprecationWarning, None, 0)
_running: set[int] = set()
_inherited = 0  # `_thread` goes on counting the threads that a fork left behind


def start(work: Callable[[], object]) -> None:
    def run() -> None:
        _running.add(_thread.get_ident())
        try:
            work()
        finally:
            _running.discard(_thread.get_ident())

    _thread.start_new_thread(run, ())


def _before_fork() -> None:
    """Python warns of a fork beside threads. Ours are no reason: a child uses nothing of theirs."""
    filters: Any = warnings.filters  # `filterwarnings` would make warnings already shown repeat
    if _FILTER in filters:
        filters.remove(_FILTER)
    if _running and _thread._count() - _inherited <= len(_running):
        filters.insert(0, _FILTER)


def _forked() -> None:
    global _inherited
    _running.clear()
    _inherited = _thread._count()


if sys.version_info >= (3, 12):
    os.register_at_fork(before=_before_fork, after_in_child=_forked)
