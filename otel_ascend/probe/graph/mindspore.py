"""MindSpore's compile time and errors. Its executors compile only what their caches lack."""

from __future__ import annotations

import re
import sys
from time import monotonic
from typing import Any

from otel_ascend.probe import hooks
from otel_ascend.probe.graph import failures
from otel_ascend.probe.graph.failures import COMPILE, Failure, Line, current_line, users_line
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.redaction import scrubbed

_compiled: set[tuple[int, Line | None]] = set()


@guarded
def _failed(error: Exception) -> None:
    message = str(error)
    lines = (Line(file, int(at)) for file, at in re.findall(r"In file (.+?):(\d+)", message))
    # Only an operator's own complaint is sure to hold none of the job's data.
    complaint = re.match(r"\s*For (?:primitive\[|')(\w+).*", message)
    reason = type(error).__name__ + (f": {scrubbed(complaint[0].strip())}" if complaint else "")
    line = users_line(lines) or current_line()
    failures.tell(Failure(COMPILE, reason, type=complaint[1] if complaint else "", line=line))


@guarded
def _note(subject: Any, seconds: float) -> None:
    key = id(subject), current_line()
    again = key in _compiled
    if len(_compiled) < failures.MOST_FAILURES:
        _compiled.add(key)
    failures.compiled(seconds, key[1], "its inputs changed in shape or type" if again else None)


def _compile(original: Function) -> Function:
    def compile(executor: Any, subject: Any, *args: Any, **kwargs: Any) -> Any:
        start = monotonic()
        try:
            result = original(executor, subject, *args, **kwargs)
        except Exception as error:
            _failed(error)
            raise
        _note(subject, monotonic() - start)
        return result

    return compile


def install(mindspore: Any) -> None:
    api = sys.modules[mindspore.jit.__module__]
    for name in ("GraphExecutor_", "JitExecutor_"):
        if hasattr(api, name):
            hooks.wrap(getattr(api, name), "compile", _compile)
