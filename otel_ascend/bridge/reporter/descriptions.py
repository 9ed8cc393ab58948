"""What the framework says of its tasks: names, types and tensors."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_ascend.bridge.names import is_collective, operator_type
from otel_ascend.bridge.reporter.framing import Rows, layout
from otel_ascend.catalog import imported
from otel_ascend.records import Operator, Pairs

ANY_STREAM = -1
MAX_STREAM = (1 << 24) - 1
MAX_TASK = (1 << 32) - 1
# From here up, the first drivers' task ids are unique, and they number streams in two ways.
UNIQUE_FROM = 25000

DESCRIPTION_MAGIC = b"\x5a\x5a"
BINARY_DESCRIPTION = layout(
    256,
    magic=(0, "S2"),
    name=(8, "V128"),
    type=(136, "V64"),
    blocks=(220, "<u4"),
    stream=(228, "<u4"),
    task=(232, "<u4"),
)
_HOLDS_TEXT = 1  # else a name is a hash, which the stream `hash_dic` spells out

_NAME_ENTRY = re.compile(r"(.*\S)\s+(?:(\d+)_)?(\d+)", re.ASCII | re.DOTALL)
_TASK_LINE = re.compile(
    r"(.*\S)\s+(\d+)\s+(?:\d+_)?(\d+)\s+(\d+)(?: \d+ (?:static|dynamic)\b.*)?", re.ASCII
)
_GRAPH_WORD = re.compile(r"(?:^|\s)((?:op|model|input|output|task|stream)_[a-z_]+):")
_COLLECTIVE_TYPE = re.compile(
    "Hcom.+|AllReduce|AllGather|ReduceScatter|Broadcast|All[Tt]oAll[Vv]?|Send|Receive"
    "|NeighborExchange(V2)?"
)
_TENSOR_ATTRIBUTES = {
    "input_shape": imported.INPUT_SHAPES,
    "input_format": imported.INPUT_FORMATS,
    "input_data_type": imported.INPUT_TYPES,
    "output_shape": imported.OUTPUT_SHAPES,
    "output_format": imported.OUTPUT_FORMATS,
    "output_data_type": imported.OUTPUT_TYPES,
}


class Task(NamedTuple):
    """A name for a task id, on one stream or on any."""

    name: str
    task: int
    stream: int = ANY_STREAM
    blocks: int = 0


class Node(NamedTuple):
    """An operator in the graph."""

    name: str
    type: str
    tensors: Pairs = ()


def _task(name: str, task: str, stream: str | None, blocks: str = "0") -> Task:
    if int(task) > MAX_TASK or int(stream or 0) > MAX_STREAM or int(blocks) > MAX_TASK:
        raise ValueError("an id is too large")
    return Task(name, int(task), int(stream or ANY_STREAM), int(blocks))


def parse_name(text: str) -> Task:
    """`name task` or `name stream_task`."""
    if not (match := _NAME_ENTRY.fullmatch(text)):
        raise ValueError("no task id")
    return _task(match[1], match[3], match[2])


def parse_task(text: str) -> Task:
    """`name blocks task stream`."""
    if not (match := _TASK_LINE.fullmatch(text)):
        raise ValueError("no task id")
    return _task(match[1], match[3], match[4], match[2])


def parse_node(text: str) -> Node:
    """`key:value` words, of which those of tensors repeat."""
    parts = _GRAPH_WORD.split(text)[1:]
    words = [(key, value.strip(' "')) for key, value in zip(parts[::2], parts[1::2], strict=True)]
    single = dict(words)
    if not single.get("op_name"):
        raise ValueError("no operator name")
    return Node(single["op_name"], single.get("op_type", ""), tensor_attributes(words))


def parse_point(text: str) -> tuple[int, str]:
    """`tag name`: the operator at a mark of the step trace."""
    tag, name = text.split(maxsplit=1)
    return int(tag), name


def parse_hash(text: str) -> tuple[str, str]:
    number, name = text.split(":", 1)
    return hashed(int(number)), name


def hashed(number: int) -> str:
    return f"#{number}"


def tensor_attributes(words: Iterable[tuple[str, str]]) -> Pairs:
    found: dict[str, list[str]] = {}
    for key, value in words:
        # A data type given as a number is left out: the numbering changed between versions.
        if key in _TENSOR_ATTRIBUTES and not (key.endswith("type") and value.isdigit()):
            found.setdefault(_TENSOR_ATTRIBUTES[key], []).append(value)
    return tuple((name, ";".join(values)) for name, values in found.items())


def is_binary(head: bytes) -> bool:
    """Later versions describe tasks in binary records, under the same tag."""
    return head.startswith(DESCRIPTION_MAGIC) and head[3:4] == b"\0"


def valid_descriptions(rows: Rows) -> NDArray[np.bool_]:
    return np.asarray((rows["magic"] == DESCRIPTION_MAGIC) & (rows["stream"] <= MAX_STREAM))


def _text_or_hash(field: bytes) -> str:
    if field[0] == _HOLDS_TEXT:
        return field[8:].partition(b"\0")[0].decode(errors="replace")
    return hashed(int.from_bytes(field[8:16], "little"))


def decode_descriptions(rows: Rows) -> Iterable[tuple[Task, Node]]:
    for _, name_field, type_field, blocks, stream, task in rows.tolist():
        name = _text_or_hash(name_field)
        yield Task(name, task, stream, blocks), Node(name, _text_or_hash(type_field))


def type_in(name: str) -> str:
    """`Default/network/Conv2D-op1` is a `Conv2D`."""
    scoped = re.search(r"([^/]+)-op\d+$", name)
    return scoped[1] if scoped else operator_type(name)


def operator_of(name: str, nodes: Mapping[str, Node], hashes: Mapping[str, str]) -> Operator:
    # Graph Engine puts the model's name before the operator's.
    node = nodes.get(name) or nodes.get(name.partition(" ")[2]) or Node(name, "")
    name = hashes.get(node.name, node.name)
    kind = hashes.get(node.type, node.type) or type_in(name)
    communication = is_collective(kind) or _COLLECTIVE_TYPE.fullmatch(kind) is not None
    return Operator(kind, name, communication, node.tensors)
