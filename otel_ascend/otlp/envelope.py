"""What the three signals share on the wire: attributes, the resource and the request."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import (
    AnyValue,
    ArrayValue,
    InstrumentationScope,
    KeyValue,
)
from opentelemetry.proto.resource.v1.resource_pb2 import Resource as ResourceMessage
from opentelemetry.sdk.resources import Resource

from otel_ascend.catalog.core import SERVICE_NAME
from otel_ascend.otlp.recording import Bytes, Recording
from otel_ascend.otlp.segments import MAX_FRAME_BYTES, Signal

_LONGEST_TEXT = 16_384  # keeps any one item far below a frame's limit
_MAX_PARTS = 512  # of one gathering write
MAX_PIECE_BYTES = 1 << 20


def delimit(field: int, length: int) -> bytes:
    """The tag and length that precede a nested message, so that it need not be copied."""
    prefix = bytearray([field << 3 | 2])
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


def _nest(field: int, message: bytes) -> bytes:
    return delimit(field, len(message)) + message


def valid_text(text: str, limit: int = _LONGEST_TEXT) -> str:
    """Protobuf refuses the lone surrogates that undecodable file names carry."""
    return text[:limit].encode(errors="replace").decode()


@functools.cache
def value_limit() -> int:
    limit = os.environ.get("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "")
    return min(int(limit), _LONGEST_TEXT) if limit.isdecimal() else _LONGEST_TEXT


def _any_value(value: Any, limit: int) -> AnyValue:
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    if isinstance(value, (tuple, list)):
        return AnyValue(array_value=ArrayValue(values=[_any_value(v, limit) for v in value]))
    return AnyValue(string_value=valid_text(str(value), limit))


def key_values(pairs: Iterable[tuple[str, Any]], identity: bool = False) -> list[KeyValue]:
    """As in the SDK, the length limit spares what gives a resource or series its `identity`."""
    limit = _LONGEST_TEXT if identity else value_limit()
    return [
        KeyValue(key=valid_text(key), value=_any_value(value, limit))
        for key, value in pairs
        if value is not None
    ]


@functools.cache
def _standard_attributes() -> dict[str, Any]:
    """What the SDK detects, OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES included."""
    attributes = dict(Resource.create().attributes)
    if str(attributes[SERVICE_NAME]).startswith("unknown_service"):
        del attributes[SERVICE_NAME]
    return attributes


_SCOPE = _nest(1, InstrumentationScope(name="otel_ascend").SerializeToString())


class Envelope:
    """Writes one resource's items as export requests, which all have the same field numbers."""

    def __init__(
        self, recording: Recording, defaults: Mapping[str, Any], identity: Mapping[str, Any]
    ) -> None:
        attributes = {**defaults, **_standard_attributes(), **identity}
        resource = ResourceMessage(attributes=key_values(attributes.items(), identity=True))
        self._resource = _nest(1, resource.SerializeToString())
        self._recording = recording

    def write(self, signal: Signal, pieces: Iterable[tuple[Bytes, int]]) -> None:
        """A piece is a serialised ScopeSpans, ScopeMetrics or ScopeLogs, and its count of items."""
        room = MAX_FRAME_BYTES - len(self._resource) - len(_SCOPE) - 16
        parts: list[Bytes] = []
        size = items = 0
        for piece, count in pieces:
            if parts and (size + len(piece) > room or len(parts) == _MAX_PARTS):
                self._write_request(signal, parts, size, items)
                parts, size, items = [], 0, 0
            parts.append(piece)
            size += len(piece)
            items += count
        if parts:
            self._write_request(signal, parts, size, items)

    def _write_request(self, signal: Signal, parts: list[Bytes], size: int, items: int) -> None:
        head = self._resource + delimit(2, len(_SCOPE) + size) + _SCOPE
        self._recording.write_frame(signal, [delimit(1, len(head) + size) + head, *parts], items)
