"""Recognises the files of MindSpore's first profiler, and puts each device's together."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from otel_ascend.bridge.reporter import descriptions, steps, tasks
from otel_ascend.formats import legacy_parsed as parsed
from otel_ascend.formats.base import BAD_INPUT, Capture, File
from otel_ascend.formats.tables import find_header
from otel_ascend.probe.ascend.profiling_wire import stream_of

DESCRIPTIONS = ("hash_dic", "graph_desc_info", "task_desc_info", "point")
TIMED = {"hwts": tasks.HWTS, "training_trace": steps.TRAINING_TRACE, "ts_track": steps.TS_TRACK}
HOST_START, DEVICE_START, UNUSED = "host_start", "dev_start", "unused"

_RAW_NAME = re.compile(r"(Framework|hwts|training_trace|ts_track|DATA_PREPROCESS)\.(?!aiv)")
_START_NAME = re.compile(r"(host_start|dev_start)\.log(\.\d+)?")
_SUMMARY_NAME = re.compile(
    r"aicore_intermediate_\d+_\w+\.csv|min_cycle_counter_\d+\.txt|step_trace_point_info\w*\.json"
)
_TASK_LINES = re.compile(rb"(\S.*-op\d+ \d+ \d+ \d+\r?\n){2}")
_MATCHED_BYTES = 1 << 20


def recognise(path: Path, head: bytes) -> str | None:
    """A slice may begin in the middle of a record, so the vendor's names count before content."""
    if head.startswith(b"filesize:") or path.suffix == ".done":
        return None
    if _RAW_NAME.match(path.name) and (stream := stream_of(path.name)):
        return stream
    if start := _START_NAME.fullmatch(path.name):
        return start[1]
    if _SUMMARY_NAME.fullmatch(path.name):
        return UNUSED
    for kind, keys in parsed.TABLES.items():
        if find_header(head, keys):
            return kind
    return _by_content(head)


def _by_content(head: bytes) -> str | None:
    if parsed.HWTS_TITLE.search(head[:1000]):
        return parsed.HWTS_TEXT
    if _TASK_LINES.match(head[:4096]):
        return "task_desc_info"
    if re.match(rb"(model_name:\S+ )?op_name:.+ op_type:", head[:4096]):
        return "graph_desc_info"
    log = np.frombuffer(head, tasks.HWTS, len(head) // tasks.HWTS.itemsize)
    if len(log) and tasks.valid_hwts(log).all() and not (log["flags"] & 6).all():
        return "hwts"
    marks = np.frombuffer(head, steps.TRAINING_TRACE, len(head) // steps.TRAINING_TRACE.itemsize)
    if steps.valid_training_trace(marks).all() and np.isin([1, 2, 255], marks["tag"]).all():
        return "training_trace"
    return "task_desc_info" if descriptions.is_binary(head) and b"-op" in head[:136] else None


def is_parsed(file: File) -> bool:
    return file.kind in parsed.KINDS or bool(_SUMMARY_NAME.fullmatch(file.path.name))


def number_in(file: File) -> int | None:
    """The device in a raw file's name; in a parsed one's the device or, in later versions, rank."""
    pattern = r"_(\d+)(?:_\w+)?\.\w+$" if is_parsed(file) else r"\.(\d+)(?:\.slice_\d+)?$"
    match = re.search(pattern, file.path.name)
    return int(match[1]) if match else None


def _devices(files: Sequence[File]) -> list[Capture]:
    folders: dict[Path, list[File]] = defaultdict(list)
    for file in files:
        folder = file.path.parent
        folders[folder.parent if folder.name == "data" else folder].append(file)
    captures = []
    for root, members in folders.items():
        numbers = sorted({number_in(file) for file in members} - {None}, key=lambda n: n or 0)
        for index, number in enumerate(numbers or [None]):
            own = (number,) if index else (number, None)
            captures.append(Capture(root, [file for file in members if number_in(file) in own]))
    return captures


def _first_ticks(capture: Capture) -> Iterator[int]:
    for kind in (*TIMED, *parsed.KINDS):
        for file in capture.of(kind)[:1]:
            try:
                if kind in TIMED:
                    count = min(file.size, _MATCHED_BYTES) // TIMED[kind].itemsize
                    yield from np.fromfile(file.path, TIMED[kind], count)["ticks"].tolist()
                else:
                    yield from parsed.first_ticks(file)
            except BAD_INPUT:
                continue  # reading it will name the cause


def group(files: Sequence[File]) -> list[Capture]:
    """Parsed files join the raw ones whose readings of the counter they hold, wherever they lie."""
    raw = _devices([file for file in files if not is_parsed(file)])
    others = _devices([file for file in files if is_parsed(file)])
    ticks = {id(capture): set(_first_ticks(capture)) for capture in others if raw}
    for capture in raw if others else ():
        own = set(_first_ticks(capture))
        shared = [len(own & ticks[id(other)]) for other in others]
        if any(shared):
            capture.files = [*capture.files, *others.pop(shared.index(max(shared))).files]
        elif twin := _beside(capture, others):
            others = [other for other in others if other is not twin]
            capture.files = [*capture.files, *twin.files]
    return raw + others


def _beside(capture: Capture, others: Sequence[Capture]) -> Capture | None:
    """The parsed files of the same device next to it, where one side has no times to compare."""
    for other in others:
        near = other.root in (capture.root, capture.root.parent, capture.root.parent / "profiler")
        timed = capture.of(*TIMED) and other.of(parsed.TIMELINE, parsed.STEP_TABLE)
        if near and not timed and _number(other) == _number(capture):
            return other
    return None


def _number(capture: Capture) -> int | None:
    return next((n for file in capture.files if (n := number_in(file)) is not None), None)


def identity(capture: Capture) -> tuple[int | None, int | None]:
    """The rank and the device, where the files tell. Names hold ranks since `profiler_info`."""
    rank = device = None
    for file in reversed(capture.files):
        number = number_in(file)
        if is_parsed(file) and file.path.with_name(f"profiler_info_{number}.json").exists():
            rank = number
        elif number is not None:
            device = number
    return rank, device
