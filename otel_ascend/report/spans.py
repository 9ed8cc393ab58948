"""Reads traces back from a recording, newest first, without parsing what is not wanted."""

from collections import deque
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otel_ascend.catalog import core
from otel_ascend.otlp.segments import Position, read_frames, segment_numbers
from otel_ascend.report.recordings import Node

_ROOTS = (core.STEP, core.CONTINUED)
_HELD_BYTES = 64 << 20  # a step's spans follow its root, so this much is kept while going back


class Spans(NamedTuple):
    rank: int | None
    spans: list[Span]


def attributes_of(message: Any) -> dict[str, Any]:
    return {
        pair.key: getattr(pair.value, kind)
        for pair in message.attributes
        if (kind := pair.value.WhichOneof("value")) and kind != "array_value"
    }


def newest_frames(node: Node) -> Iterator[bytes]:
    for number in reversed(segment_numbers(node.folder, "traces")):
        frames = read_frames(node.folder, "traces", Position(number), Position(number + 1))
        yield from reversed([frame for frame, _ in frames])


def parse(frame: bytes) -> tuple[int | None, Any]:
    """Each frame is of one rank."""
    [group] = ExportTraceServiceRequest.FromString(frame).resource_spans
    return attributes_of(group.resource).get(core.RANK), group.scope_spans[0].spans


def _roots(frame: bytes) -> tuple[int | None, list[tuple[dict[str, Any], Span]]]:
    """They come first in their frame."""
    if core.STEP_NUMBER.encode() not in frame:
        return None, []
    rank, spans = parse(frame)
    return rank, [(attributes_of(x), x) for x in takewhile(lambda x: x.name in _ROOTS, spans)]


def last_traced_step(node: Node, rank: int | None, since: int | None) -> int | None:
    """The last from `since` on, if given. Otherwise the last that all ranks traced."""
    for frame in newest_frames(node):
        own, roots = _roots(frame)
        numbers = [
            found[core.STEP_NUMBER]
            for found, _ in roots
            if own == rank
            and core.TRACE_REASON in found
            and (
                found[core.TRACE_REASON] == "scheduled"
                or (since is not None and found[core.STEP_NUMBER] >= since)
            )
        ]
        if numbers:
            return int(max(numbers))
    return None


def step_spans(node: Node, number: int, ranks: Collection[int | None]) -> Iterator[Spans]:
    """All spans of one step, for each of the ranks that traced it."""
    missing = {origin.rank for origin in node.summary.origins if origin.rank in ranks}
    later: deque[bytes] = deque()
    held = 0
    for frame in newest_frames(node) if missing else ():
        later.appendleft(frame)
        held += len(frame)
        while held > _HELD_BYTES:
            held -= len(later.pop())
        rank, roots = _roots(frame)
        if rank not in missing or not roots:
            continue
        ours = [span for found, span in roots if found.get(core.STEP_NUMBER) == number]
        if any(span.name == core.STEP for span in ours):
            yield Spans(rank, list(_of_traces(later, {span.trace_id for span in ours})))
        if ours or all(found.get(core.STEP_NUMBER, number) < number for found, _ in roots):
            missing.remove(rank)
            if not missing:
                return


def _of_traces(frames: deque[bytes], traces: set[bytes]) -> Iterator[Span]:
    found = False
    for frame in frames:
        if any(trace in frame for trace in traces):
            found = True
            yield from (span for span in parse(frame)[1] if span.trace_id in traces)
        elif found and core.STEP_NUMBER.encode() in frame:  # another step's root: ours is over
            return
