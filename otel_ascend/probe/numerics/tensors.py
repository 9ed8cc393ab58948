"""A tensor as a dump describes it, and the files of MindSpore's dump layout."""

from __future__ import annotations

import csv
import math
import os
import re
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_ascend.catalog import numerics

STATISTIC_FILE = "statistic.csv"
MAPPING_FILE = "mapping.csv"
STATISTIC_HEAD = (
    *("Op Type", "Op Name", "Task ID", "Stream ID", "Timestamp"),
    *("IO", "Slot", "Data Size", "Data Type", "Shape"),
)
CATEGORIES = {
    "max": "Max Value",
    "min": "Min Value",
    "avg": "Avg Value",
    "l2norm": "L2Norm Value",
    "md5": "MD5",
    "count": "Count",
    "nan count": "NaN Count",
    "zero count": "Zero Count",
    "negative inf count": "Negative Inf Count",
    "positive inf count": "Positive Inf Count",
    "negative zero count": "Negative Zero Count",  # MindSpore's name for the elements below 0
    "positive zero count": "Positive Zero Count",
}
PARAMETER = "Parameter"
GRADIENTS = "Gradients/"
_NUMBER = r"(?i)[-+]?(inf|nan|[\d.]+(e[-+]?\d+)?)"
_CHUNK = 1 << 20  # elements in float64 at a time
_FILE_NAME = re.compile(
    r"([^.]*)\.(.*)\.(\d+)\.(\d+)\.(\d+)\.(input|output)\.(\d+)\.[^.]+(?:\.([^.]+))?\.npy"
)


class Place(NamedTuple):
    """Where a tensor was met."""

    kind: str
    name: str
    task: int
    stream: int
    time_us: int
    role: str
    slot: int


class Tensor(NamedTuple):
    """`statistics` has the keys of the config's `statistic_category`, as far as they are known."""

    shape: tuple[int, ...]
    dtype: str
    statistics: dict[str, Any]
    data: memoryview | None = None
    descr: str = ""  # of `data`, as NumPy writes it


def file_name(place: Place, dtype: str) -> str:
    kind, name = re.sub(r"[^\w-]", "_", place.kind), re.sub(r"[^\w.-]", "_", place.name)
    return ".".join(map(str, (kind, name, *place[2:], "DefaultFormat", dtype, "npy")))


def parse_file_name(name: str) -> tuple[Place, str] | None:
    """The place and, where the name has it, the data type."""
    if not (found := _FILE_NAME.fullmatch(name)):
        return None
    task, stream, time_us, slot = (int(found[group]) for group in (3, 4, 5, 7))
    place = Place(found[1], found[2], task, stream, time_us, found[6], slot)
    return place, (found[8] or "").lower()


def of_row(row: Mapping[str, str]) -> tuple[Place, Tensor]:
    """A row of statistic.csv, by its titles."""
    kind, name, task, stream, time_us, role, slot, _, dtype, shape = (
        row[title] for title in STATISTIC_HEAD
    )
    found: dict[str, Any] = {
        category: int(row[title]) if "count" in category else float(row[title])
        for category, title in CATEGORIES.items()
        if re.fullmatch(_NUMBER, row.get(title) or "") and category != "md5"
    }
    place = Place(kind, name, int(task), int(stream), int(time_us), role.lower(), int(slot))
    return place, Tensor(tuple(map(int, re.findall(r"\d+", shape))), dtype.lower(), found)


def long_names(folder: str) -> dict[str, str]:
    """By the short names of the files whose own were too long."""
    path = os.path.join(folder, MAPPING_FILE)
    if not os.path.isfile(path):
        return {}
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        return {row[0]: row[1] for row in csv.reader(file) if len(row) > 1}


def is_backward(name: str) -> bool:
    """As MindSpore, we and msprobe name such an operator."""
    return bool(re.search(r"^Gradients[/_]|\.(backward|parameters_grad)(\.\d+)?$", name))


def npy_header(descr: str, shape: tuple[int, ...]) -> bytes:
    text = repr({"descr": descr, "fortran_order": False, "shape": shape})
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode()


def statistics(flat: Any, widen: Any) -> dict[str, Any]:
    """Of a flat array of NumPy or PyTorch. `widen` turns a part of it into float64."""
    counts = dict.fromkeys(("nan", "zero", "negative inf", "positive inf"), 0)
    counts |= dict.fromkeys(("negative zero", "positive zero"), 0)
    high, low, total, squares = -math.inf, math.inf, 0.0, 0.0
    for start in range(0, len(flat), _CHUNK):
        part = widen(flat[start : start + _CHUNK])
        kinds = (part != part, part == 0, part == -math.inf, part == math.inf, part < 0, part > 0)
        for name, chosen in zip(counts, kinds):
            counts[name] += int(chosen.sum())
        high, low = max(high, float(part.max())), min(low, float(part.min()))
        total, squares = total + float(part.sum()), squares + float((part * part).sum())
    found: dict[str, Any] = {f"{name} count": count for name, count in counts.items()}
    if counts["nan"]:
        high = low = math.nan
    if len(flat):
        found |= {"max": high, "min": low, "avg": total / len(flat), "l2norm": math.sqrt(squares)}
    return found | {"count": len(flat)}


def of_array(numpy: Any, array: Any, dtype: str = "") -> Tensor:
    flat, found = numpy.ascontiguousarray(array).reshape(-1), {}
    if array.dtype.kind in "biuf":
        with numpy.errstate(all="ignore"):
            found = statistics(flat, lambda part: part.astype("f8"))
    data = memoryview(flat.view("u1"))
    return Tensor(tuple(array.shape), dtype or array.dtype.name, found, data, array.dtype.str)


def describe(place: Place, tensor: Tensor, path: str) -> tuple[str, dict[str, Any]]:
    """The body and the attributes of a dump's event."""
    found = tensor.statistics
    role = "parameter" if place.kind == PARAMETER else place.role
    backward = is_backward(place.name)
    infinities = [found.get(f"{sign} inf count") for sign in ("negative", "positive")]
    attributes = {
        numerics.MODULE: place.name.removeprefix(GRADIENTS),
        numerics.PASS: None if role == "parameter" else "backward" if backward else "forward",
        numerics.TENSOR_ROLE: role,
        numerics.TENSOR_SLOT: place.slot,
        numerics.TENSOR_SHAPE: tensor.shape,
        numerics.TENSOR_TYPE: tensor.dtype,
        numerics.TENSOR_MAX: found.get("max"),
        numerics.TENSOR_MIN: found.get("min"),
        numerics.TENSOR_MEAN: found.get("avg"),
        numerics.TENSOR_NORM: found.get("l2norm"),
        numerics.TENSOR_NANS: found.get("nan count"),
        numerics.TENSOR_INFS: None if None in infinities else int(sum(infinities)),  # type: ignore[arg-type]
        numerics.DUMP_PATH: path,
    }
    what = role if role == "parameter" else f"{role} {place.slot} of"
    body = f"{what} {place.name}: {tensor.dtype} {list(tensor.shape)}"
    return body, {name: value for name, value in attributes.items() if value is not None}
