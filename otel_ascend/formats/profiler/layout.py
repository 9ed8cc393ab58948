"""Which files make one capture. People rename folders and gather files, so names only help."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from otel_ascend.formats.base import BAD_INPUT, HEAD_BYTES, Capture, File, group_by
from otel_ascend.formats.sqlite import MAGIC, opened

_OUTPUT_FOLDERS = ("ASCEND_PROFILER_OUTPUT", "mindstudio_profiler_output")
DEVICE_FOLDER = re.compile(r"device_(\d{1,9})")
_APART_NS = 15 * 60 * 10**9  # Loose files that begin further apart are of different captures.
_USUAL_WORDS = re.compile(
    r"kernel_details|op_summary|task_time|step_trace(_time)?|trace_view|communication|memory_record"
    r"|ascend_[a-z]+_profiler|profiler_(info|metadata)|msprof(_tx)?|analysis|hccl|rank|slice_\d+"
    r"|\d{14,}|(?<=_\d)(_\d+){2}$|[\W_]"
)


def _is_framework_folder(folder: Path) -> bool:
    infos = list(folder.glob("profiler_info*.json"))
    return len(infos) == 1 or (not infos and (folder / _OUTPUT_FOLDERS[0]).is_dir())


def _root(folder: Path) -> Path:
    parent = folder.parent
    if folder.name in ("timeline", "summary") and (
        DEVICE_FOLDER.fullmatch(parent.name) or parent.name == "host"
    ):
        return _root(parent)
    if folder.name in _OUTPUT_FOLDERS:
        return parent if folder.name == _OUTPUT_FOLDERS[0] else _root(parent)
    if DEVICE_FOLDER.fullmatch(folder.name) or folder.name == "host":
        # Before 2024 each device had a folder of results, and so is a capture of its own.
        has_results = (folder / "timeline").is_dir() or (folder / "summary").is_dir()
        inside = parent.name.startswith("PROF_") and _root(parent) != parent
        return _root(parent) if inside or not (has_results or any(folder.glob("*.csv"))) else folder
    if not _is_framework_folder(folder) and _is_framework_folder(parent):
        return parent
    return folder


def _first_time_ns(file: File) -> int | None:
    try:
        with file.path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
        if head.startswith(MAGIC):
            with opened(file.path) as db:
                return int(db.all("SELECT startNs FROM TASK LIMIT 1")[0][0])
    except BAD_INPUT:
        return None
    time = re.search(rb"(?<![\d.])(1\d{15})(?!\d)(?:\.(\d{1,3}))?", head)
    if not time or "slice" in file.path.name:
        return None
    return int(time[1] + (time[2] or b"").ljust(3, b"0"))


def _tag(file: File) -> str:
    """What a person added to the usual name, such as the `3` of `kernel_details_rank3.csv`."""
    return _USUAL_WORDS.sub("", file.path.stem.lower())


def _split(capture: Capture) -> Iterator[Capture]:
    """Tells apart the captures whose files were gathered in one folder."""
    if len(capture.files) == 1 or any(file.path.parent != capture.root for file in capture.files):
        yield capture
        return
    times = {file: _first_time_ns(file) for file in capture.files}
    starts: list[int] = []
    for time in sorted(filter(None, times.values())):
        if not starts or time - starts[-1] > _APART_NS:
            starts.append(time)
    copies: dict[object, str] = {}  # files of one kind that begin alike are copies
    tags = {
        file: copies.setdefault((file.kind, times[file] or file), _tag(file))
        for file in capture.files
    }
    data = {(file.kind, tags[file]) for file in capture.files if file.kind != "info"}
    several = len(data) > len({kind for kind, _ in data})
    groups = defaultdict(list)
    for file in capture.files:
        period = sum(start <= (times[file] or 0) for start in starts[1:])
        groups[tags[file] if several else period].append(file)
    for files in groups.values():
        yield Capture(capture.root, files)


def captures(files: Sequence[File]) -> Iterator[Capture]:
    roots = {folder: _root(folder) for folder in {file.path.parent for file in files}}
    for capture in group_by(files, lambda file: roots[file.path.parent]):
        yield from _split(capture)
