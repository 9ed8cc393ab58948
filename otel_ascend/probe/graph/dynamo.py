"""Graph breaks and recompiles of `torch.compile`. Nothing here runs unless Dynamo compiles."""

from __future__ import annotations

import re
import sys
import weakref
from time import monotonic
from types import CodeType
from typing import Any

from otel_ascend.probe import hooks
from otel_ascend.probe.graph import failures
from otel_ascend.probe.graph.failures import GRAPH_BREAK, Failure, Line, users_line
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.redaction import scrubbed

_compiled: weakref.WeakSet[CodeType] = weakref.WeakSet()
_failed_guards: list[str] = []


def _function(name: str) -> str:
    return re.sub(r"torch_dynamo_resume_in_|_at_\d+$", "", name)


@guarded
def _broke(reason: object, stack: Any) -> None:
    line = users_line(Line(x.filename, x.lineno, _function(x.name)) for x in stack or ())
    if line:  # PyTorch breaks its own code on purpose, as around an optimizer
        text = scrubbed(str(reason).strip().partition("\n")[0])
        failures.tell(Failure(GRAPH_BREAK, text, line=line), (GRAPH_BREAK, line))


def _guard_without_values(failed: str) -> str:
    """A guard such as `0/0: prompt == 'text'  # source` holds the job's data."""
    text = re.sub(r"^\d+/\d+: ", "", failed.strip().partition("\n")[0])
    subject, compares, _ = text.partition("  #")[0].strip().partition(" == ")
    return scrubbed(f"{subject} changed" if compares else subject)


@guarded
def _note(code: CodeType, seconds: float, breaks: list[Any]) -> None:
    for each in breaks:
        _broke(each.reason, each.user_stack)
    own = Line(code.co_filename, code.co_firstlineno, _function(code.co_name))
    reason = None
    if code in _compiled:
        reason = _guard_without_values(_failed_guards[0]) if _failed_guards else "a guard failed"
    _compiled.add(code)
    _failed_guards.clear()
    failures.compiled(seconds, users_line([own]) or failures.current_line(), reason)


def _compile(original: Function) -> Function:
    breaks = getattr(sys.modules["torch._dynamo.utils"], "graph_break_reasons", [])

    def _compile(code: CodeType, *args: Any, **kwargs: Any) -> Any:
        start, known = monotonic(), len(breaks)
        try:
            return original(code, *args, **kwargs)
        finally:
            _note(code, monotonic() - start, breaks[known:])

    return _compile


def _recompilation_reasons(original: Function) -> Function:
    def reasons(*args: Any, **kwargs: Any) -> Any:
        found = original(*args, **kwargs)
        _failed_guards[:] = found or ()
        return found

    return reasons


def _log_graph_break(original: Function) -> Function:
    """It also hears of breaks that give up the whole function, as one in a loop does."""

    def log_graph_break(*args: Any, **kwargs: Any) -> Any:
        for error in (*args, *kwargs.values()):
            if isinstance(error, Exception):
                _broke(error, getattr(error, "real_stack", None))
        return original(*args, **kwargs)

    return log_graph_break


def install(convert_frame: Any) -> None:
    hooks.wrap(convert_frame, "_compile", _compile)
    hooks.wrap(convert_frame, "get_and_maybe_log_recompilation_reasons", _recompilation_reasons)
    translator = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslatorBase
    hooks.wrap(translator, "log_graph_break", _log_graph_break)
