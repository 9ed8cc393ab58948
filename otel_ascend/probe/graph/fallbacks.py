"""Operators that torch_npu runs on the CPU. It warns of each once.

Where that is a Python warning we see it here, with the user's line. Most versions print it from
C++, and then the agent finds it in the job's log.
"""

from __future__ import annotations

import re
import warnings
from typing import Any

from otel_ascend.probe import hooks
from otel_ascend.probe.graph.failures import CPU_FALLBACK, Failure, current_line, tell
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function

_WARNING = re.compile(r"The operator '([\w:.]+)' is not currently supported on the NPU backend")


def fallbacks_in(text: str) -> list[Failure]:
    reason = "torch_npu lacks it, so it runs on the CPU"
    return [Failure(CPU_FALLBACK, reason, type=name) for name in _WARNING.findall(text)]


@guarded
def _warned(warning: Any) -> None:
    for failure in fallbacks_in(str(warning.message)):
        tell(failure._replace(line=current_line()), failure)


def _show(original: Function) -> Function:
    def _showwarnmsg(warning: Any) -> Any:
        _warned(warning)
        return original(warning)

    return _showwarnmsg


def install(_: Any) -> None:
    hooks.wrap(warnings, "_showwarnmsg", _show)
