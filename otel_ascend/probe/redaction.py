"""An exception's message can hold a password, a sample or a tensor."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

HIDDEN = "..."
_KEPT = 4000  # characters from each end of a long message
_SECRET_NAME = r"(?:token|secret|passw|pwd|credential|auth|cookie|signature|key|headers)"
_PATTERNS = (
    r"(?<=://)[^/\s]{1,200}(?=@)",
    r"(?<=\?)[\w%.-]{1,100}=\S+",
    r"(?i:(?<=bearer )|(?<=basic ))\S+",
    r"(?<![\w+-])(?=[\w+-]{0,40}\d)(?=[\w+-]{0,40}[A-Za-z])[\w+-]{20,}",
    r"(?i:(?<=tensor\()|(?<=array\()|(?<=value=))[^()]+",
)
_ASSIGNED = rf"(?i)({_SECRET_NAME}\w{{0,20}}[\"']?(?: ?[=:] ?| is )[\"']?)[^\s\"']+"


def scrubbed(message: str) -> str:
    """Without what looks like a secret or a tensor. Good for the node's own disk, no further."""
    if len(message) > 2 * _KEPT:
        message = message[:_KEPT] + HIDDEN + message[-_KEPT:]
    for name, value in os.environ.copy().items():
        if len(value) >= 4 and re.search(_SECRET_NAME, name, re.IGNORECASE):
            message = message.replace(value, HIDDEN)
    return re.sub(_ASSIGNED, rf"\1{HIDDEN}", re.sub("|".join(_PATTERNS), HIDDEN, message))


def wording(message: str, constants: Iterable[object]) -> str:
    """The phrases of a message that are written in the code that raised it, and so are no data."""
    line = message.strip().partition("\n")[0][:_KEPT]
    kept = [False] * len(line)
    for constant in constants:
        for piece in (
            re.split(r"\{[^{}]*\}|%[\d.]*[a-z]|\n", constant) if type(constant) is str else ()
        ):
            if (" " in piece or piece == line) and (at := line.find(piece)) >= 0 and piece.strip():
                kept[at : at + len(piece)] = [True] * len(piece)
    if not any(kept):
        return ""
    masked = "".join(letter if keep else "\0" for letter, keep in zip(line, kept))
    return scrubbed(re.sub("\0+", HIDDEN, masked))[:200]
