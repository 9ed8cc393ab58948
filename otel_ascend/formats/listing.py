"""What an import tells the user about files: its progress, and what became of each."""

import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from otel_ascend.errors import printable, say
from otel_ascend.formats.base import File

_NAMES_SHOWN = 12


@contextmanager
def progress(files: Sequence[File]) -> Iterator[None]:
    """Shows the share read so far. Quick work shows nothing."""
    done, total, terminal = threading.Event(), sum(f.size for f in files), sys.stderr.isatty()

    def show() -> None:
        wait = 1.0 if terminal else 2.0
        while not done.wait(wait):
            read = sum(min(file.bytes_read, file.size) for file in files)
            text = f"read {read / 1e6:,.0f} of {total / 1e6:,.0f} MB ({read * 100 // total}%)"
            text += ", recording" if read == total else ""
            if terminal:
                os.write(2, f"\x1b[Kotel-ascend: {text}\r".encode())
            else:
                say(text)
            wait = 0.25 if terminal else min(2 * wait, 30)
        if terminal:
            os.write(2, b"\x1b[K")

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _skipped(files: Sequence[File]) -> Iterator[str]:
    """One line for each reason, since a capture of many ranks skips the same files in each."""
    names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        names[file.remark][re.sub(r"\d+", "*", file.path.name)].append(file.path.name)
    for why, groups in names.items():
        shown = [
            (alike[0] if len(set(alike)) == 1 else pattern) + f" ({len(alike)})" * (len(alike) > 1)
            for pattern, alike in list(groups.items())[:_NAMES_SHOWN]
        ]
        more = sum(len(alike) for alike in list(groups.values())[_NAMES_SHOWN:])
        yield f"  {why}: {', '.join(shown)}" + f" and {more} more" * (more > 0)


def _by_folder(files: Sequence[File]) -> Iterator[str]:
    folders: dict[Path, list[File]] = defaultdict(list)
    for file in files:
        folders[file.path.parent].append(file)
    for folder, members in folders.items():
        yield f"  {_short(folder)}/"
        for file in members:
            yield f"    {file.path.name}" + f": {file.remark}" * bool(file.remark)


def _short(path: Path) -> str:
    return min(str(path), os.path.relpath(path), key=len)


def listing(files: Sequence[File]) -> str:
    lines = []
    for outcome, title in (("read", "Read"), ("skipped", "Skipped"), ("failed", "Could not read")):
        if not (chosen := [file for file in files if file.outcome == outcome]):
            continue
        lines.append(f"{title} {len(chosen):,} file{'s' * (len(chosen) > 1)}")
        if outcome == "failed":
            lines += [f"  {_short(file.path)}: {file.remark}" for file in chosen]
        else:
            lines += _by_folder(chosen) if outcome == "read" else _skipped(chosen)
    return "\n".join(map(printable, lines))
