"""What a format is: a way to recognise its files, to group them into captures and to read one."""

import csv
import hashlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from otel_ascend.errors import UserError
from otel_ascend.records import Origin, Record, Value

HEAD_BYTES = 1 << 16
# What parsing raises on bad input. The errors of PyArrow, msgspec and json are ValueErrors.
BAD_INPUT = (
    UserError,
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    csv.Error,
    sqlite3.Error,
)


@dataclass(eq=False)
class File:
    """A file on its way through an import. Its outcome and remark make the closing list."""

    path: Path
    size: int
    digest: bytes = b""  # of its size and its first and last bytes
    kind: str = ""
    outcome: Literal["read", "skipped", "failed"] = "skipped"
    remark: str = "not needed"
    caveat: str = ""  # what is missing from a file that was read
    bytes_read: int = 0  # a reader of large files keeps this current, for the progress line

    def skip(self, why: str) -> None:
        self.outcome, self.remark = "skipped", why

    def count(self, counts: Mapping[str, int], cut: bool = False) -> None:
        """Says what the file held. The keys are plural nouns."""
        held = [f"{n:,} {what[:-1] if n == 1 else what}" for what, n in counts.items() if n]
        self.remark = ", ".join(held) or "no rows"
        if cut:
            self.caveat = "it is cut off, and was read as far as it goes"

    def fail(self, error: Exception) -> None:
        if isinstance(error, OSError):
            cause = error.strerror or str(error)
        else:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        self.outcome, self.remark = "failed", " ".join(cause.split())[:400]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Lists the file as read or, if the block raises on bad input, as failed, and goes on."""
        self.outcome, self.remark = "read", ""
        try:
            yield
        except BAD_INPUT as error:
            self.fail(error)
        self.bytes_read = self.size


@dataclass
class Capture:
    """Files that are read together, usually those of one rank."""

    root: Path
    files: Sequence[File]
    unranked: dict[Hashable, int] = field(default_factory=dict)  # shared by a whole import

    def of(self, *kinds: str) -> list[File]:
        return [file for file in self.files if file.kind in kinds]

    def origin(
        self, rank: int | None, attributes: Mapping[str, Value] | None = None, part: object = ""
    ) -> Origin:
        """Its id comes from the files' content. `part` tells several origins of one rank apart."""
        content = b"".join(sorted(file.digest for file in self.files)) + f"{rank} {part}".encode()
        return Origin(hashlib.blake2b(content, digest_size=16).hexdigest(), rank, attributes or {})

    def spare_rank(self, process: Hashable) -> int:
        """A number, from 0, for a process whose files name no rank."""
        return self.unranked.setdefault(process, len(self.unranked))


def text_of(content: bytes) -> str:
    """Windows editors add a byte order mark, and PowerShell writes UTF-16."""
    return content.decode(json.detect_encoding(content), "replace")


def group_by(files: Iterable[File], root_of: Callable[[File], Path]) -> list[Capture]:
    groups = defaultdict(list)
    for file in files:
        groups[root_of(file)].append(file)
    return [Capture(root, members) for root, members in groups.items()]


def by_folder(files: Sequence[File]) -> list[Capture]:
    return group_by(files, lambda file: file.path.parent)


class Format(NamedTuple):
    """`recognise` gets a path and its first HEAD_BYTES, and names the kind of file or declines.

    `read` need not yield `Ended`, and bad input that it lets escape fails the capture's files.
    """

    description: str
    recognise: Callable[[Path, bytes], str | None]
    read: Callable[[Capture], Iterable[Record]]
    group: Callable[[Sequence[File]], Iterable[Capture]] = by_folder
