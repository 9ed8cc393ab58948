"""What an import tells the user about files: its progress, and what became of each."""

import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from otel_ascend.errors import printable, say
from otel_ascend.formats.base import File

_MOST_SHOWN, _MOST_IN_FOLDER = 20, 12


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


def _alike(files: Iterable[File]) -> list[list[File]]:
    """Groups the files whose names differ only in numbers."""
    groups = defaultdict(list)
    for file in files:
        groups[re.sub(r"\d+", "*", file.path.name)].append(file)
    return list(groups.values())


def _name(files: Sequence[File]) -> str:
    name = files[0].path.name
    if any(file.path.name != name for file in files):
        name = re.sub(r"\d+", "*", name)
    return name + f" ({len(files):,})" * (len(files) > 1)


def _skipped(files: Sequence[File]) -> Iterator[str]:
    """One line for each reason, since a capture of many ranks skips the same files in each."""
    for why in dict.fromkeys(file.remark for file in files):
        groups = _alike(file for file in files if file.remark == why)
        more = sum(map(len, groups[_MOST_SHOWN:]))
        names = ", ".join(map(_name, groups[:_MOST_SHOWN])) + f" and {more:,} more" * (more > 0)
        yield f"  {why}: {names}"


def _read(files: Sequence[File]) -> Iterator[str]:
    folders: dict[Path, list[File]] = defaultdict(list)
    for file in files:
        folders[file.path.parent].append(file)
    for folder, members in list(folders.items())[:_MOST_SHOWN]:
        yield f"  {_short(folder)}/"
        groups = _alike(members)
        for alike in groups[:_MOST_IN_FOLDER]:
            if len(alike) > 3:
                yield f"    {_name(alike)}"
                continue
            for file in alike:
                remark = "; ".join(filter(None, (file.remark, file.caveat)))
                yield f"    {file.path.name}" + f": {remark}" * bool(remark)
        if more := sum(map(len, groups[_MOST_IN_FOLDER:])):
            yield f"    and {more:,} more"
    if rest := [file for members in list(folders.values())[_MOST_SHOWN:] for file in members]:
        names = ", ".join(map(_name, _alike(rest)[:_MOST_SHOWN]))
        yield f"  in {len(folders) - _MOST_SHOWN:,} more folders: {names}"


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
            lines += _read(chosen) if outcome == "read" else _skipped(chosen)
    return "\n".join(map(printable, lines))
