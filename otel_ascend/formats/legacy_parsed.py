"""What MindSpore's first profiler made of the raw streams: text tables, on the device's clock."""

import itertools
import json
import re
from collections.abc import Callable, Collection, Iterator

import numpy as np

from otel_ascend.bridge.reporter import descriptions, tasks
from otel_ascend.bridge.reporter.descriptions import Node, Task
from otel_ascend.bridge.reporter.framing import Rows
from otel_ascend.bridge.reporter.steps import Collective, Step
from otel_ascend.errors import UserError
from otel_ascend.formats import tables
from otel_ascend.formats.base import HEAD_BYTES, File
from otel_ascend.formats.spool import Index
from otel_ascend.records import Floats, Ints, Pairs

TIMELINE, STEP_TABLE, FRAMEWORK, HWTS_TEXT = "timeline", "step table", "framework", "hwts text"
TABLES: dict[str, Callable[[Collection[str]], object]] = {
    TIMELINE: {"opname", "streamid", "durationms"}.issubset,
    STEP_TABLE: {"stepnum", "startpoint", "endpoint", "total"}.issubset,
    FRAMEWORK: {"taskid", "streamid", "fullopname"}.issubset,
}
KINDS = (*TABLES, HWTS_TEXT)
HWTS_TITLE = re.compile(rb"Type +cnt +Core_ID +Block_ID +Task_ID +Cycle_counter")

_HWTS_LINE = re.compile(rb"(Start|End) of task +\d+ +\d+ +\d+ +(?:\d+_)?(\d+) +(\d+) +(\d+)\s")
_COLLECTIVE_TITLE = re.compile(r"stream_(\d+)_(?:parallel_)?\d+_?([\w./-]*?)_start_point")
_TICKS_IN_MS = 10**6 // tasks.TICK_NS


def _ns(ticks: Floats) -> Ints:
    """A missing or impossible time is 0."""
    possible = np.where((ticks > 0) & (ticks < tasks.MAX_TICKS), ticks, 0)
    return np.rint(possible).astype(np.int64) * tasks.TICK_NS


def _rows(file: File, *keys: str) -> Iterator[tables.Rows]:
    table = tables.Table(file, TABLES[file.kind])
    for rows in table.rows(keys):
        if len(filled := rows.having(keys[0])):
            yield filled
    if table.cut:
        file.remark = "its last line is cut off"


def timeline(file: File) -> Iterator[tuple[list[str], Ints, Rows]]:
    """Blocks of kernels: their names, each one's index among those, and their streams and times."""
    for rows in _rows(file, "opname", "streamid", "starttimems", "starttimeus", "durationms"):
        if "starttimeus" in rows:
            start = rows.instants("starttimeus")
        else:
            start = _ns(rows.numbers("starttimems") * _TICKS_IN_MS)
        if not start.all():
            raise UserError("a row has no start time")
        end = start + np.rint(np.nan_to_num(rows.numbers("durationms")).clip(0, 1e9) * 1e6).astype(
            int
        )
        names: Index[bytes] = Index()
        label = rows.numbered(["opname"], names.__getitem__)
        kernels = tasks.task_rows(np.zeros(len(rows)), rows.ids("streamid"), start, end)
        yield [tables.texts(name)[0] for name in names], label, kernels


def step_table(file: File) -> Iterator[Step]:
    with file.path.open("rb") as stream:
        head = tables.decode(stream.read(HEAD_BYTES).replace(b"\0", b""))
    collectives = [
        (tables.key_of(title[0]).removesuffix("startpoint"), int(title[1]), title[2])
        for title in _COLLECTIVE_TITLE.finditer(head)
    ]
    marks = ["startpoint", "fppoint", "bppoint", "endpoint", "total"]
    marks += [key + end for key, _, _ in collectives for end in ("startpoint", "endpoint")]
    for rows in _rows(file, "stepnum", *marks):
        times = np.column_stack([_ns(rows.numbers(key)) for key in marks]).tolist()
        for number, row in zip(rows.ids("stepnum").tolist(), times, strict=True):
            start, forward, backward_end, end, total = row[:5]
            if number <= 0:  # the average
                continue
            if end - start != total:
                raise UserError(
                    f"the times of step {number} do not match its total; if a spreadsheet"
                    " rounded them, import the profiler's own file"
                )
            pairs = zip(collectives, row[5::2], row[6::2], strict=True)
            spans = [Collective(0, stream, a, b, name) for (_, stream, name), a, b in pairs]
            yield Step(number, start, forward, backward_end, end, spans)


def framework(file: File) -> Iterator[tuple[Task, Node]]:
    keys = "fullopname", "blockdim", "taskid", "streamid", "optype", "opinfo"
    distinct: Index[bytes] = Index()
    for rows in _rows(file, *keys):
        rows.numbered(keys, distinct.__getitem__)
    entries = list(map(tables.texts, distinct))
    # One unknown data type shows that the parser's numbering was not the framework's.
    typed = not any('"UNKNOWN"' in entry[-1] for entry in entries)
    for name, blocks, task, stream, kind, info in entries:
        described = descriptions.parse_task(f"{name} {blocks or 0} {task} {stream}")
        yield described, Node(name, kind, _tensors(info, typed))


def _tensors(info: str, typed: bool) -> Pairs:
    return descriptions.tensor_attributes(
        (f"{place.partition('_')[0]}_{key}", re.sub(r"[][ ]|NUMBER_TYPE_", "", str(value)))
        for place, tensor in dict(json.loads(info or "{}")).items()
        for key, value in dict(tensor).items()
        if typed or key != "data_type"
    )


def hwts_text(file: File) -> Iterator[bytes]:
    """The log's binary records, made again from their listing."""
    with file.path.open("rb") as stream:
        while lines := stream.readlines(4 << 20):
            found = np.array(_HWTS_LINE.findall(b"".join(lines))).reshape(-1, 4)
            log = np.zeros(len(found), tasks.HWTS)
            log["flags"], log["magic"] = found[:, 0] == b"End", tasks.HWTS_MAGIC
            task, log["ticks"], log["stream"] = found[:, 1:].astype(np.int64).T
            log["task"] = task % tasks.ID_SPAN
            yield log.tobytes()


def first_ticks(file: File) -> list[int]:
    """Some early readings of the counter, by which to find the raw files behind this one."""
    if file.kind == STEP_TABLE:
        return [step.end // tasks.TICK_NS for step in itertools.islice(step_table(file), 8)]
    if file.kind == TIMELINE:
        blocks = (rows["start"] // tasks.TICK_NS for _, _, rows in timeline(file))
    elif file.kind == HWTS_TEXT:
        blocks = (np.frombuffer(log, tasks.HWTS)["ticks"] for log in hwts_text(file))
    else:
        return []
    return list(next(blocks, np.zeros(0, np.int64))[:64].tolist())
