"""msprobe's `step<N>/rank<N>/dump.json`: statistics of each call's tensors, in order of calls."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from otel_ascend.formats.base import Capture, File, Format, group_by, text_of
from otel_ascend.formats.dumped import FirstOverflows, Moment
from otel_ascend.probe.numerics.operators import Operator
from otel_ascend.probe.numerics.tensors import Place, Tensor
from otel_ascend.records import Record

_STATISTICS = {"Max": "max", "Min": "min", "Mean": "avg", "Norm": "l2norm"}
_NUMBERED = re.compile(r"(step|rank)(\d*)")


def _recognise(path: Path, head: bytes) -> str | None:
    text = text_of(head).lstrip()
    keys = ('"task"', '"level"', '"data"')
    return "msprobe" if text.startswith("{") and all(key in text for key in keys) else None


def _numbers(file: File) -> dict[str, int]:
    found = filter(None, (_NUMBERED.fullmatch(x.name) for x in file.path.parents[:2]))
    return {each[1]: int(each[2] or 0) for each in found}


def _group(files: Sequence[File]) -> list[Capture]:
    return group_by(files, lambda file: file.path.parents[len(_numbers(file))])


def _leaves(value: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, dict) and isinstance(value.get("type"), str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)


def _tensor(leaf: Mapping[str, Any]) -> Tensor:
    found = {
        category: float(leaf[title])
        for title, category in _STATISTICS.items()
        if isinstance(leaf.get(title), (int, float)) or leaf.get(title) in ("inf", "-inf", "nan")
    }
    return Tensor(tuple(leaf["shape"]), str(leaf["dtype"]).rpartition(".")[2].lower(), found)


def _is_infinite(leaf: Mapping[str, Any]) -> bool:
    return isinstance(leaf.get("value"), float) and not math.isfinite(leaf["value"])


def _operator(name: str, entry: Mapping[str, Any], time_us: int) -> Operator:
    """Names are such as `Torch.div.0.forward` and `Cell.conv1.Conv2d.forward.0`."""
    words = [word for word in name.split(".") if not word.isdecimal()]
    kind = words[-2] if len(words) > 2 else name
    given = [value for key, value in entry.items() if key.startswith(("input", "parameters"))]
    made = entry.get("output", None if given else entry)  # a weight's gradient stands alone
    inputs = list(_leaves(given))
    found = [
        (Place(kind, name, 0, 0, time_us, role, slot), _tensor(leaf))
        for role, leaves in (("input", inputs), ("output", _leaves(made)))
        for slot, leaf in enumerate(x for x in leaves if "shape" in x and "dtype" in x)
    ]
    communicates = name.startswith(("Distributed.", "MintDistributed."))
    return Operator(kind, name, found, time_us, communicates, any(map(_is_infinite, inputs)))


def _read(capture: Capture) -> Iterator[Record]:
    steps = defaultdict(list)
    for file in capture.files:
        steps[_numbers(file).get("step", 0)].append(file)
    overflows = FirstOverflows()
    for number, files in sorted(steps.items()):
        for file in files:
            with file.reading():
                rank = _numbers(file).get("rank")
                rank = capture.spare_rank(capture.root) if rank is None else rank
                moment = Moment(capture.origin(rank), number)
                time_us = file.path.stat().st_mtime_ns // 1000  # the file itself holds no time
                entries = json.loads(file.path.read_bytes())["data"]
                calls = [_operator(name, entry, time_us) for name, entry in entries.items()]
                found = [item for call in calls for item in call.tensors]
                file.count({"calls": len(calls), "tensors": len(found)})
                yield from (moment.dump_event(*item, file) for item in found)
                overflows.search(moment, calls)
        yield from overflows.events()
    yield from overflows.all_clear(capture)


FORMAT = Format("msprobe's dump.json", _recognise, _read, _group)
