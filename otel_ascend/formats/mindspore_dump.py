"""MindSpore's dumps, and ours: `rank_N/<net>/<graph>/<iteration>/`, or any part of that."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from otel_ascend.errors import UserError
from otel_ascend.formats import tables
from otel_ascend.formats.base import Capture, File, Format, group_by, text_of
from otel_ascend.formats.dumped import FirstOverflows, Moment
from otel_ascend.probe.numerics import operators, tensors
from otel_ascend.probe.numerics.operators import Operator
from otel_ascend.probe.numerics.tensors import Place, Tensor
from otel_ascend.records import Record, Steps

_TITLES = {
    tables.key_of(title): title for title in (*tensors.STATISTIC_HEAD, *tensors.CATEGORIES.values())
}
_UNITS = ("AI Core", "DHA Atomic Add", "L2 Atomic Add")

Dumped = tuple[Place, Tensor, File]


def _header(head: bytes) -> tables.Header | None:
    return tables.find_header(head, {"optype", "opname", "io", "slot", "datatype"}.issubset)


def _parsed_name(path: Path) -> tuple[Place, str] | None:
    return tensors.parse_file_name(path.name) or tensors.parse_file_name(
        tensors.long_names(str(path.parent)).get(path.name, "")
    )


def _recognise(path: Path, head: bytes) -> str | None:
    if path.suffix == ".npy":
        return "tensor" if _parsed_name(path) else None
    text = text_of(head).lstrip()
    if text.startswith("{"):
        return "opdebug" if all(f'"{unit}"' in text for unit in _UNITS[1:]) else None
    return "statistics" if _header(head) else None


def _rank_folder(file: File) -> Path | None:
    return next((x for x in file.path.parents[:5] if re.fullmatch(r"rank_\d+", x.name)), None)


def _group(files: Sequence[File]) -> list[Capture]:
    return group_by(files, lambda file: (_rank_folder(file) or file.path.parent).parent)


def _statistics(file: File) -> Iterator[Dumped]:
    content = file.path.read_bytes()
    if content.startswith(tables.UTF16):
        content = content.decode("utf-16").encode()
    header = _header(content[: 1 << 16])
    assert header
    text, titles = tables.decode(content[header.end :]), list(map(_TITLES.get, header.keys))
    rows = [
        [cell.strip() for cell in cells]
        for cells in csv.reader(io.StringIO(text, newline=None), delimiter=header.delimiter)
        if any(map(str.strip, cells))
    ]
    width = max(place for place, title in enumerate(titles) if title) + 1
    if cut := bool(rows and len(rows[-1]) < width and not text.endswith("\n")):
        rows.pop()
    for cells in rows:
        if len(cells) < width:
            raise UserError(f"a row does not have {width} cells: {' '.join(cells)[:80]}")
        row = {title: cell for title, cell in zip(titles, cells, strict=False) if title}
        if not row["Timestamp"].isdecimal():
            raise UserError(
                f"a spreadsheet rounded its timestamps (to {row['Timestamp'][:40]}), so the order"
                " of its operators is lost: import MindSpore's own file"
            )
        for title in row.keys() & tensors.CATEGORIES.values():
            row[title] = row[title].replace(",", ".")
        yield *tensors.of_row(row), file
    file.count({"tensors": len(rows)}, cut)


def _array(file: File) -> Dumped:
    place, dtype = _parsed_name(file.path) or (None, "")
    assert place
    try:
        array = np.load(file.path, mmap_mode="r")
    except EOFError:
        raise UserError("it is empty") from None
    return place, tensors.of_array(np, array, dtype)._replace(data=None), file


def _flagged(file: File) -> Iterator[Operator]:
    """A unit's ids are junk while its status is 0."""
    record = json.loads(file.path.read_bytes())
    stamp = re.search(r"\.(\d{16})\.", file.path.name)
    time_us = int(stamp[1]) if stamp else file.path.stat().st_mtime_ns // 1000
    units = [(unit, record[unit]) for unit in _UNITS if record.get(unit, {}).get("status")]
    file.remark = "an overflow" if units else "no unit overflowed"
    for unit, found in units[:1]:
        name = f"task {found['task_id']} of stream {found['stream_id']} ({unit})"
        yield Operator("Opdebug", name, [], time_us, flagged=True)


def _contents(files: Sequence[File]) -> tuple[list[Dumped], list[Operator]]:
    dumped: dict[Place, Dumped] = {}
    flagged: list[Operator] = []
    rows: list[Dumped] = []
    for file in files:
        with file.reading():
            if file.kind == "opdebug":
                flagged += _flagged(file)
            elif file.kind == "tensor":
                item = _array(file)
                dumped[item[0]._replace(name="", kind="")] = item
            else:
                rows += list(_statistics(file))
    # A tensor may have both a file and a row. Names lose their slashes in a file's name.
    rows = [row for row in rows if row[0]._replace(name="", kind="") not in dumped]
    return [*dumped.values(), *rows], flagged


def _read(capture: Capture) -> Iterator[Record]:
    iterations: dict[int, dict[int, list[File]]] = defaultdict(lambda: defaultdict(list))
    for file in capture.files:
        folder, parent = _rank_folder(file), file.path.parent.name
        rank = int(folder.name[5:]) if folder else capture.spare_rank(capture.root)
        iterations[int(parent) if parent.isdecimal() else 0][rank].append(file)
    origins = {rank: capture.origin(rank) for rank in set().union(*iterations.values())}
    overflows = FirstOverflows()
    for key, (number, ranks) in enumerate(sorted(iterations.items()), 1):
        steps = []
        for rank, files in sorted(ranks.items()):
            moment, (dumped, flagged) = Moment(origins[rank], number, key), _contents(files)
            yield from (moment.dump_event(*item) for item in dumped)
            calls = [*operators.group(item[:2] for item in dumped), *flagged]
            overflows.search(moment, sorted(calls, key=lambda call: call.time_us))
            if times := [item[0].time_us * 1000 for item in dumped]:
                columns = (key, number, min(times), max(times))
                steps.append(Steps(moment.origin, *np.array(columns).reshape(4, 1)))
        yield from overflows.events()
        yield from steps
    yield from overflows.all_clear(capture)


FORMAT = Format(
    "MindSpore's dumps (.npy files, statistic.csv, decoded Opdebug records)",
    _recognise,
    _read,
    _group,
)
