"""Writes the traces as one Perfetto timeline: a process for each rank, a track for each lane."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from otel_ascend.catalog import core
from otel_ascend.errors import UserError, say
from otel_ascend.report.recordings import Node
from otel_ascend.report.spans import Spans, attributes_of, newest_frames, parse, step_spans

MOST_SPANS = 300_000
_ANNOTATION_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value"}
_STRUCTURAL = (core.CONTINUED, core.ACTIVITY)


def _lane(span: Span, found: dict[str, Any]) -> str:
    if kind := found.get(core.TASK_KIND):
        return f"device {kind}" + (
            f", stream {found[core.STREAM_ID]}" if core.STREAM_ID in found else ""
        )
    if span.name in (core.STEP, *core.PHASES):
        return "steps"
    return f"thread {found[core.THREAD_ID]}" if core.THREAD_ID in found else "ranges"


class _Tracks:
    """Perfetto nests the slices of a track, so spans that cross go on a track beside it."""

    def __init__(self) -> None:
        self._ids = count(1)
        self._processes: dict[int | None, int] = {}
        self.source = ""

    def _process(self, trace: Any, rank: int | None) -> int:
        if rank not in self._processes:
            track = trace.packet.add().track_descriptor
            track.uuid = self._processes[rank] = next(self._ids)
            track.process.pid = 1 if rank is None else rank + 2
            track.process.process_name = ("node" if rank is None else f"rank {rank}") + self.source
        return self._processes[rank]

    def encode(self, rank: int | None, spans: list[Span]) -> bytes:
        trace = Trace()
        process, add = self._process(trace, rank), trace.packet.add
        lanes: dict[str, list[tuple[int, list[int]]]] = {}  # tracks, and the ends of open slices

        def close(uuid: int, ends: list[int], until: float) -> None:
            while ends and ends[-1] <= until:
                event = add(timestamp=ends.pop(), trusted_packet_sequence_id=1).track_event
                event.type, event.track_uuid = TrackEvent.TYPE_SLICE_END, uuid

        timed = [(x.start_time_unix_nano, -x.end_time_unix_nano, at) for at, x in enumerate(spans)]
        for start, negative_end, at in sorted(timed):
            span, end = spans[at], -negative_end
            found = attributes_of(span)
            tracks = lanes.setdefault(name := _lane(span, found), [])
            for uuid, ends in tracks:
                close(uuid, ends, start)
                if not ends or end <= ends[-1]:
                    break
            else:
                tracks.append((uuid := next(self._ids), ends := []))
                track = add().track_descriptor
                track.uuid, track.parent_uuid, track.name = uuid, process, name
            ends.append(end)
            event = add(timestamp=start, trusted_packet_sequence_id=1).track_event
            event.type, event.track_uuid, event.name = TrackEvent.TYPE_SLICE_BEGIN, uuid, span.name
            for key, value in found.items():
                field = _ANNOTATION_FIELDS.get(type(value), "string_value")
                event.debug_annotations.add(name=key, **{field: value})
        for tracks in lanes.values():
            for uuid, ends in tracks:
                close(uuid, ends, float("inf"))
        return bytes(trace.SerializeToString())


def _newest(node: Node, share: int, cut: set[int | None]) -> Iterator[Spans]:
    """Each rank's newest spans, up to its share."""
    ranks: dict[int | None, list[Span]] = {}
    stepping = {origin.rank for origin in node.summary.origins} - {None}
    for frame in newest_frames(node):
        rank, spans = parse(frame)
        kept = ranks.setdefault(rank, [])
        room = share - len(kept)
        kept += spans if len(spans) <= room else _latest(spans, room)
        if len(spans) > room:
            cut.add(rank)
            if stepping <= cut:
                break
    return (Spans(*item) for item in ranks.items())


def _latest(spans: Any, room: int) -> list[Span]:
    """Copies, so that the frame around them can go."""
    chosen = sorted(spans, key=lambda span: -span.end_time_unix_nano)[:room] if room else []
    return [Span.FromString(span.SerializeToString()) for span in chosen]


def write_perfetto(nodes: Sequence[Node], path: Path, step: int | None) -> None:
    ranks = {origin.rank for node in nodes for origin in node.summary.origins}
    share, tracks, written = MOST_SPANS // max(len(ranks - {None}), 1), _Tracks(), 0
    cut: set[int | None] = set()
    with path.open("wb") as file:
        for node in nodes:
            tracks.source = " (simulated)" * (node.manifest.source == "simulated")
            batches = _newest(node, share, cut) if step is None else step_spans(node, step, ranks)
            for rank, spans in batches:
                written += len(spans)
                file.write(tracks.encode(rank, [x for x in spans if x.name not in _STRUCTURAL]))
    if not written:
        path.unlink()
        raise UserError("the recording has no trace" + f" of step {step}" * (step is not None))
    if cut:
        say(f"{path} has each rank's newest {share:,} spans; --step N writes one step whole")
