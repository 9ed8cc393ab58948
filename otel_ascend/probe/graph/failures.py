"""A graph failure of any source, and its event."""

from __future__ import annotations

import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable
from typing import Any, NamedTuple

from otel_ascend.catalog import core, graph
from otel_ascend.probe.events import send_event
from otel_ascend.probe.link import link
from otel_ascend.probe.timeline import timeline

MOST_FAILURES = 1000  # distinct ones of a process; more are counted as dropped
TOO_MANY = f"more than {MOST_FAILURES} distinct ones"
GRAPH_BREAK, RECOMPILE, COMPILE, CPU_FALLBACK = (
    "graph_break",
    "recompile",
    "compile",
    "cpu_fallback",
)
_LONGEST_REASON = 1000
_FRAMEWORKS = ("torch", "torch_npu", "mindspore", "otel_ascend")


class Line(NamedTuple):
    file: str
    number: int
    function: str = ""

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}" + (
            f" in {self.function}" if self.function else ""
        )


class Failure(NamedTuple):
    stage: str
    reason: str
    name: str = ""
    type: str = ""
    session_id: int | None = None
    graph_id: int | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    line: Line | None = None

    def body(self) -> str:
        operator = f"{self.name} ({self.type})" if self.name else self.type
        place = " at ".join(map(str, filter(None, (operator, self.line))))
        return f"{self.stage}: {place + ': ' if place else ''}{self.reason[:_LONGEST_REASON]}"

    def attributes(self) -> dict[str, Any]:
        found = {
            graph.STAGE: self.stage,
            graph.REASON: self.reason[:_LONGEST_REASON],
            core.OP_NAME: self.name,
            core.OP_TYPE: self.type,
            graph.SESSION_ID: self.session_id,
            graph.GRAPH_ID: self.graph_id,
            graph.INPUTS: self.inputs,
            graph.OUTPUTS: self.outputs,
            **dict(zip((graph.FILE, graph.LINE, graph.FUNCTION), self.line or ())),
        }
        return {name: value for name, value in found.items() if value not in (None, "", ())}

    def severity(self) -> Any:
        return "WARN" if self.stage in (GRAPH_BREAK, RECOMPILE, CPU_FALLBACK) else "ERROR"


def users_line(lines: Iterable[Line]) -> Line | None:
    """The innermost line outside the frameworks. Lines come outermost first."""
    modules = (sys.modules.get(name) for name in _FRAMEWORKS)
    theirs = tuple(folder + os.sep for m in modules for folder in getattr(m, "__path__", ()))
    standard = sysconfig.get_path("stdlib")
    own = [
        line
        for line in lines
        if not line.file.startswith((*theirs, "<frozen")) and os.path.dirname(line.file) != standard
    ]
    return own[-1] if own else None


def current_line() -> Line | None:
    stack = traceback.walk_stack(sys._getframe())
    lines = [Line(frame.f_code.co_filename, at, frame.f_code.co_name) for frame, at in stack]
    return users_line(reversed(lines))


_told: set[object] = set()
_lock = threading.Lock()


def tell(failure: Failure, identity: object = None) -> None:
    """Once for each identity, which by default is the whole failure."""
    with _lock:
        if (identity := identity or failure) in _told:
            return
        if full := len(_told) >= MOST_FAILURES:
            link.message("dropped", what="graph failures", reason=TOO_MANY, amount=1)
        else:
            _told.add(identity)
    if not full:
        if failure.severity() == "ERROR":  # there may never be a step that makes this a rank
            link.join()
        send_event(graph.ANALYSIS, failure.body(), failure.attributes(), failure.severity())


def compiled(seconds: float, line: Line | None, reason: str | None) -> None:
    data = {"seconds": seconds, "step": timeline.number, "where": line and str(line)}
    link.fact(graph.COMPILED_FACT, {**data, "reason": reason})
    if reason:
        tell(Failure(RECOMPILE, reason, line=line), (RECOMPILE, line))


def _forked() -> None:
    global _lock
    _lock = threading.Lock()
    _told.clear()


os.register_at_fork(after_in_child=_forked)
