"""The bulk encoder: a batch becomes OTLP spans with no object for any one of them.

The protobuf classes serialise a template for each label. Its fields may come in any order, so
those that differ from row to row are put last, at a fixed width. The templates are joined, and
the rows' ids, times and columns written over their ends.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, Status

from otel_ascend.catalog import core
from otel_ascend.otlp.envelope import MAX_PIECE_BYTES, delimit, key_values, valid_text, value_limit
from otel_ascend.records import Batch, Label, Operator, Pairs

Ids = NDArray[np.uint64]
_FLAGS = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_UNKNOWN_TYPE = "unknown"


class SpanIds(NamedTuple):
    """One value for each row. Roots have no parent, and may link to another trace's root."""

    trace_high: Ids
    trace_low: Ids
    span: Ids
    parent: Ids | None = None
    link: tuple[Ids, Ids, Ids] | None = None


def type_of(operator: Operator) -> str:
    return operator.type or _UNKNOWN_TYPE


def _describe(label: Label | Operator) -> tuple[str, dict[str, Any]]:
    if isinstance(label, Label):
        return label.name, dict(label.attributes)
    return label.type or label.name or _UNKNOWN_TYPE, {
        core.TASK_KIND: "communication" if label.communication else "compute",
        core.OP_TYPE: label.type or None,
        **dict(label.attributes),
        core.OP_NAME: label.name or None,
    }


@functools.lru_cache(maxsize=1 << 14)
def _template(label: Label | Operator, tail_bytes: int) -> bytes:
    whole = label.name.isascii() and 0 < len(label.name) <= value_limit()
    if whole and isinstance(label, Operator) and label.type:
        # A graph has a name for each kernel. It comes last, so names of one length share the rest.
        like = (label.type, len(label.name), label.communication, label.attributes, tail_bytes)
        return _before_name(*like) + label.name.encode() + bytes(tail_bytes)
    return _serialised(label, tail_bytes)


@functools.lru_cache(maxsize=1 << 12)
def _before_name(kind: str, length: int, collective: bool, more: Pairs, tail_bytes: int) -> bytes:
    example = Operator(kind, "x" * length, collective, more)
    return _serialised(example, tail_bytes)[: -length - tail_bytes]


def _serialised(label: Label | Operator, tail_bytes: int) -> bytes:
    name, attributes = _describe(label)
    head = Span(name=valid_text(name), kind=Span.SPAN_KIND_INTERNAL, flags=_FLAGS)
    fixed = head.SerializeToString() + b"".join([_attribute(*pair) for pair in attributes.items()])
    return delimit(2, len(fixed) + tail_bytes) + fixed + bytes(tail_bytes)


class _Tail:
    """The fields that differ from row to row: their serialised form, and where the values lie."""

    def __init__(self, error: str | None) -> None:
        status = Status(code=Status.STATUS_CODE_ERROR, message=valid_text(error or ""))
        self._form = Span(status=status if error else Status()).SerializeToString()
        self._values: list[tuple[int, str, NDArray[Any]]] = []

    def add(self, example: bytes, *values: tuple[int, str, NDArray[Any]]) -> None:
        """Each value has its distance from the end of the example, and its type."""
        self._form += example
        self._values += [(len(self._form) - back, kind, column) for back, kind, column in values]

    def add_column(self, name: str, column: NDArray[Any]) -> None:
        if column.dtype.kind == "f":
            self.add(_attribute(name, 0.0), (8, "<f8", column))
            return
        # All rows take the width of the largest: a varint may carry leading zero groups.
        width = max(1, -(-int(column.max()).bit_length() // 7))
        groups = [
            (width - i, "u1", (column >> 7 * i).astype(np.uint8) | (0x80 if i < width - 1 else 0))
            for i in range(width)
        ]
        self.add(_attribute(name, 1 << 7 * (width - 1)), *groups)

    def __len__(self) -> int:
        return len(self._form)

    def rows(self, first: int, last: int) -> NDArray[Any]:
        size = len(self._form)
        block = bytearray(self._form) * (last - first)
        for offset, kind, column in self._values:
            np.ndarray(last - first, kind, block, offset, (size,))[:] = column[first:last]
        return np.frombuffer(block, f"V{size}")


@functools.lru_cache(maxsize=1 << 14, typed=True)
def _attribute(name: str, example: Any) -> bytes:
    return Span(attributes=key_values([(name, example)])).SerializeToString()


_TRACE_ID = Span(trace_id=bytes(16)).SerializeToString()
_SPAN_ID = Span(span_id=bytes(8)).SerializeToString()
_PARENT_ID = Span(parent_span_id=bytes(8)).SerializeToString()
_START = Span(start_time_unix_nano=1).SerializeToString()
_END = Span(end_time_unix_nano=1).SerializeToString()
# The link's two ids, of 16 and 8 bytes with 2 between them, are followed by 6 bytes of flags.
_LINK = Span(
    links=[Span.Link(trace_id=bytes(16), span_id=bytes(8), flags=_FLAGS)]
).SerializeToString()
_LINK_FLAGS_BYTES = len(Span.Link(flags=_FLAGS).SerializeToString())


def _tail_of(batch: Batch[Any], ids: SpanIds, rows: Any, names: list[str], error: Any) -> _Tail:
    tail = _Tail(error)
    tail.add(_TRACE_ID, (16, ">u8", ids.trace_high[rows]), (8, ">u8", ids.trace_low[rows]))
    tail.add(_SPAN_ID, (8, ">u8", ids.span[rows]))
    if ids.parent is not None:
        tail.add(_PARENT_ID, (8, ">u8", ids.parent[rows]))
    if ids.link is not None:
        places = zip((26, 18, 8), ids.link, strict=True)
        tail.add(_LINK, *((back + _LINK_FLAGS_BYTES, ">u8", id_[rows]) for back, id_ in places))
    tail.add(_START, (8, "<u8", batch.start_ns[rows]))
    tail.add(_END, (8, "<u8", batch.end_ns[rows]))
    for name in names:
        tail.add_column(name, batch.columns[name][rows])
    return tail


def _groups(batch: Batch[Any]) -> Iterator[tuple[Any, list[str]]]:
    """Rows that have the same columns present, and those columns."""
    known = {
        name: ~np.isnan(column) if column.dtype.kind == "f" else column >= 0
        for name, column in batch.columns.items()
    }
    partial = [mask for mask in known.values() if mask.any() and not mask.all()]
    if not partial:
        yield slice(None), [name for name, mask in known.items() if mask[0]]
        return
    left = np.arange(len(batch))
    while len(left):
        alike = np.logical_and.reduce([mask[left] == mask[left[0]] for mask in partial])
        yield left[alike], [name for name, mask in known.items() if mask[left[0]]]
        left = left[~alike]


def encode_spans(
    batch: Batch[Any], ids: SpanIds, error: str | None = None
) -> Iterator[tuple[bytearray, int]]:
    """Pieces of a serialised ScopeSpans, each with its number of spans, in no particular order."""
    if not len(batch):
        return
    for rows, names in _groups(batch):
        tail = _tail_of(batch, ids, rows, names, error)
        width, label = len(tail), batch.label[rows]
        used = np.flatnonzero(np.bincount(label))
        made = [_template(batch.labels[index], width) for index in used.tolist()]
        templates, sizes = np.empty(used[-1] + 1, object), np.zeros(used[-1] + 1, np.int64)
        templates[used], sizes[used] = np.array(made, object), list(map(len, made))
        ends = np.cumsum(sizes[label])
        first = base = 0
        while first < len(label):
            last = max(first + 1, int(np.searchsorted(ends, base + MAX_PIECE_BYTES, "right")))
            piece = bytearray().join(templates[label[first:last]].tolist())
            anywhere = np.ndarray(len(piece) - width + 1, f"V{width}", piece, 0, (1,))
            anywhere[ends[first:last] - (base + width)] = tail.rows(first, last)
            yield piece, last - first
            first, base = last, base + len(piece)
