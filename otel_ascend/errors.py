"""How we speak to the user."""

from __future__ import annotations

import contextlib
import os


class UserError(Exception):
    """A problem that the user can mend. Its message is one line naming the cause."""


def printable(text: str) -> str:
    """Escapes control characters, so that a job's or a file's text cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    """Writes one line to standard error, in one piece since we share it with the job."""
    with contextlib.suppress(OSError):
        os.write(2, f"otel-ascend: {printable(text)}\n".encode())
