"""Finds the files under some paths, and has each read by its format."""

import hashlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from otel_ascend.catalog.imported import CLOCK, JOBS_APART_NS
from otel_ascend.errors import UserError
from otel_ascend.formats.base import BAD_INPUT, HEAD_BYTES, Capture, File, Format
from otel_ascend.formats.registry import FORMATS
from otel_ascend.formats.shift import Extents
from otel_ascend.records import Ended, Notice, Origin, Record

_CLOCK_NOTES = {
    "device": "times count from boot, as no file ties them to the wall clock;"
    " --shift-to-now moves them to the present",
    "estimated": "no file says when the steps began, so their durations are real"
    " and their starts are estimates",
}
# The names that the tools give to files we need: unrecognised, such a file is broken.
_EXPECTED = {
    r"(kernel_details|op_summary[\d_]*)\.csv": (
        "it has no header with a name, a type or core, a start time and a duration"
    ),
    r"step_trace_time\.csv": "it has no header with Step, Computing, Communication and Free",
    r"(trace_view|msprof[\d_]+)\.json": "it is no Chrome trace",
    r"(ascend_\w+_profiler|msprof)[\d_]*\.db": "it is no database of tasks or host operators",
}
_UNUSED = re.compile(
    r"\w+_statistic|operator_(details|memory)|npu_(module_)?mem|l2_cache|communication(_matrix|\.json)"
)
_UNKNOWN = "not a known format"
_WRAPPED = {
    b"PK\x03\x04": "a zip archive or a workbook: unpack it, or save it as CSV",
    b"\x1f\x8b": "compressed: unpack it",
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
}


def _natural(path: Path) -> list[str]:
    return [part.zfill(24) for part in re.split(r"(\d+)", str(path))]


class Import:
    """Recognises every file at once; `records` then reads them."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.files: list[File] = []
        self._seen: set[tuple[int, int]] = set()
        self._found: dict[Format, list[File]] = defaultdict(list)
        for path in paths:
            self._visit(Path(os.path.abspath(path)))
        if not self._found and not self.failed:
            supported = "; ".join(format.description for format in FORMATS)
            found = "no file of a known format" if self.files else "no files"
            if len(self.files) == 1:
                found += f" ({self.files[0].remark})" * (self.files[0].remark != _UNKNOWN)
            raise UserError(f"{found} in {', '.join(map(str, paths))}. Supported: {supported}")

    @property
    def failed(self) -> bool:
        return any(file.outcome == "failed" for file in self.files)

    @property
    def recognised(self) -> list[File]:
        return [file for files in self._found.values() for file in files]

    def _visit(self, path: Path) -> None:
        file = File(path, 0)
        try:
            status = path.stat()
            if (status.st_dev, status.st_ino) in self._seen:  # named twice, or a loop of links
                return
            self._seen.add((status.st_dev, status.st_ino))
            if stat.S_ISDIR(status.st_mode):
                for child in sorted(path.iterdir(), key=_natural):
                    self._visit(child)
                return
            file.size = status.st_size
            if stat.S_ISREG(status.st_mode):
                self._recognise(file)
            else:
                file.skip("not a regular file")
        except BAD_INPUT as error:
            file.fail(error)
        self.files.append(file)

    def _recognise(self, file: File) -> None:
        with file.path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
            stream.seek(max(len(head), file.size - HEAD_BYTES))
            ends = b"%d %b%b" % (file.size, head, stream.read(HEAD_BYTES))
        file.digest = hashlib.blake2b(ends, digest_size=16).digest()
        for format in FORMATS:
            if kind := format.recognise(file.path, head):
                file.kind = kind
                self._found[format].append(file)
                return
        hint = next((hint for magic, hint in _WRAPPED.items() if head.startswith(magic)), "")
        for name, cause in _EXPECTED.items():
            if re.fullmatch(name, file.path.name):
                raise UserError(hint or (cause if head else "it is empty"))
        if hint:
            file.skip(hint)
        elif file.path.suffix == ".done" or file.path.name.startswith("end_info"):
            file.skip("marks of the profiler's own progress")
        elif _UNUSED.match(file.path.name):
            file.skip("totals or counters that we do not use")
        else:
            file.skip(_UNKNOWN if head else "empty")

    def records(self) -> Iterator[Record]:
        unranked: dict[Hashable, int] = {}
        readers: dict[Origin, Capture] = {}
        extents = Extents()
        for format, files in self._found.items():
            for capture in format.group(files):
                capture.unranked = unranked
                yield from _read(format, capture, readers, extents)
        timed = sorted(span for origin, span in extents.items() if CLOCK not in origin.attributes)
        if gaps := sum(later[0] - one[1] > JOBS_APART_NS for one, later in pairwise(timed)):
            yield Notice(
                f"these files seem to be of {gaps + 1} jobs, hours apart. Each is judged by"
                " itself, but ranks with the same number share their totals"
            )
        for file in self.files:
            if file.caveat and file.outcome == "read":
                yield Notice(f"{file.path}: {file.caveat}")
        if len(unranked) > 1:
            yield Notice(f"{len(unranked)} captures name no rank, so they are numbered from 0")
        for clock, note in _CLOCK_NOTES.items():
            origins = [origin for origin in readers if origin.attributes.get(CLOCK) == clock]
            ranks = sorted({origin.rank for origin in origins if origin.rank is not None})
            who = f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}: " if ranks else ""
            if origins:
                yield Notice(who + note)


def _read(
    format: Format, capture: Capture, readers: dict[Origin, Capture], all_extents: Extents
) -> Iterator[Record]:
    extents = Extents()
    try:
        for record in format.read(capture):
            first = (
                capture
                if isinstance(record, Notice)
                else readers.setdefault(record.origin, capture)
            )
            if first is not capture:
                for file in capture.files:
                    file.skip(f"a copy of {first.root}")
                break
            extents.include(record)
            if not isinstance(record, Ended):
                yield record
    except BAD_INPUT as error:
        begun = [file for file in capture.files if file.outcome == "read"]
        for file in begun or capture.files:
            file.fail(error)
    for file in capture.files:
        file.bytes_read = file.size
    all_extents.update(extents)
    for origin, (_, last) in extents.items():
        yield Ended(origin, last)
