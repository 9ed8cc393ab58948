"""The files of a recording: numbered segments of length-prefixed OTLP export requests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

Signal: TypeAlias = Literal["traces", "metrics", "logs"]
SIGNALS: tuple[Signal, ...] = ("traces", "metrics", "logs")
ITEMS: dict[str, str] = {"traces": "spans", "metrics": "metric points", "logs": "events"}
MAX_FRAME_BYTES = 3 << 20  # gRPC servers refuse requests over 4 MiB


class Position(NamedTuple):
    segment: int = 0
    offset: int = 0


def segment_path(folder: Path, series: str, number: int) -> Path:
    return folder / f"{series}-{number:08d}.{'otlp' if series in SIGNALS else 'rows'}"


def segment_numbers(folder: Path, series: str) -> list[int]:
    numbers = (path.stem.removeprefix(f"{series}-") for path in folder.glob(f"{series}-*"))
    return sorted({int(number) for number in numbers if number.isdecimal()})


def read_frames(
    folder: Path, signal: Signal, start: Position | None = None, stop: Position | None = None
) -> Iterator[tuple[bytes, Position]]:
    """Each whole frame from `start` up to `stop`, with the position after it."""
    start = start or Position()
    for number in segment_numbers(folder, signal):
        if number < start.segment:
            continue
        offset = start.offset if number == start.segment else 0
        try:
            file = segment_path(folder, signal, number).open("rb", buffering=0)
        except FileNotFoundError:  # evicted at the size cap since it was listed
            continue
        with file:
            file.seek(offset)
            while len(prefix := file.read(4)) == 4:
                length = int.from_bytes(prefix, "big")
                offset += 4 + length
                if stop is not None and (number, offset) > stop:
                    return
                if not 0 < length <= MAX_FRAME_BYTES or len(frame := file.read(length)) < length:
                    break
                yield frame, Position(number, offset)


def count_items(signal: Signal, frame: bytes) -> int:
    """The spans, metric points or events in a frame."""
    if signal == "traces":
        traces = ExportTraceServiceRequest.FromString(frame).resource_spans
        return sum(len(scope.spans) for resource in traces for scope in resource.scope_spans)
    if signal == "logs":
        logs = ExportLogsServiceRequest.FromString(frame).resource_logs
        return sum(len(scope.log_records) for resource in logs for scope in resource.scope_logs)
    return sum(
        len(metric.sum.data_points)
        + len(metric.gauge.data_points)
        + len(metric.histogram.data_points)
        for resource in ExportMetricsServiceRequest.FromString(frame).resource_metrics
        for scope in resource.scope_metrics
        for metric in scope.metrics
    )
