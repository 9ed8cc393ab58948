"""Leaves marks in the session, from which the agent tells a job with no step how far it got."""

import os

from otel_ascend.probe import imports

FRAMEWORKS = ("torch", "mindspore")


def _mark(name: str) -> None:
    # Not through `wire`, whose imports would cost each child process of the job milliseconds.
    if session := os.environ.get("OTEL_ASCEND_SESSION"):
        try:  # noqa: SIM105
            os.close(os.open(f"{session}/seen-{name}", os.O_CREAT | os.O_WRONLY, 0o600))
        except OSError:
            pass  # the session has ended


def watch() -> None:
    _mark("python")
    for name in (*FRAMEWORKS, "torch_npu"):
        imports.when_imported(name, lambda module: _mark(module.__name__))
