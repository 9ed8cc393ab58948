"""Events as OTLP log records."""

import struct

from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, ScopeLogs, SeverityNumber

from otel_ascend.otlp.envelope import key_values, valid_text
from otel_ascend.records import Event


def encode_event(event: Event, root: tuple[int, int, int] | None) -> bytes:
    """A serialised ScopeLogs. `root` holds the ids of the step's trace, if it has one."""
    record = LogRecord(
        event_name=event.name,
        time_unix_nano=event.time_ns,
        observed_time_unix_nano=event.time_ns,
        severity_number=SeverityNumber.Value(f"SEVERITY_NUMBER_{event.severity}"),
        severity_text=event.severity,
        body=AnyValue(string_value=valid_text(event.body)),
        attributes=key_values(event.attributes.items()),
    )
    if root:
        record.trace_id, record.span_id = struct.pack(">QQ", *root[:2]), struct.pack(">Q", root[2])
    return ScopeLogs(log_records=[record]).SerializeToString()
