"""What the two protocols have in common: one request goes out, and one of a few things happens."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_ascend.otlp.segments import Signal

USER_AGENT = "otel-ascend"
RESPONSES: dict[Signal, Any] = {
    "traces": ExportTraceServiceResponse,
    "metrics": ExportMetricsServiceResponse,
    "logs": ExportLogsServiceResponse,
}
_REJECTED_FIELDS = {
    "traces": "rejected_spans",
    "metrics": "rejected_data_points",
    "logs": "rejected_log_records",
}

CHECK_ENDPOINT = "check OTEL_EXPORTER_OTLP_ENDPOINT"
CHECK_PROTOCOL = f"{CHECK_ENDPOINT} and OTEL_EXPORTER_OTLP_PROTOCOL"
CHECK_HEADERS = "check OTEL_EXPORTER_OTLP_HEADERS"
CHECK_CONNECTION = (
    "check which protocol it wants, http:// or https://, and which client certificate"
)


class Fate(Enum):
    ACCEPTED = auto()  # though perhaps in part
    REFUSED = auto()  # for what the request holds: sending it again cannot help
    WITHDRAWN = auto()  # by us, before the backend took it
    BUSY = auto()  # or slow, or cut off
    ABSENT = auto()  # nothing listens there
    MISCONFIGURED = auto()  # no request can pass until someone changes a setting


@dataclass(frozen=True)
class Outcome:
    fate: Fate
    problem: str = ""  # in our words, which are few, so that each can be said once
    detail: str = ""  # in the backend's words
    advice: str = ""
    retry_after: float | None = None
    rejected: int = 0  # items, of a request accepted in part


TIMED_OUT = Outcome(Fate.BUSY, "does not answer in time")


class Transport(Protocol):
    def export(self, request: bytes) -> Outcome: ...

    def close(self) -> None: ...


def accepted(signal: Signal, response: Any) -> Outcome:
    partial = response.partial_success
    rejected = max(getattr(partial, _REJECTED_FIELDS[signal]), 0)
    problem = f"refused some {signal}" if rejected else "warns" if partial.error_message else ""
    return Outcome(Fate.ACCEPTED, problem, partial.error_message, rejected=rejected)


def broken_off(fate: Fate, detail: str = "") -> Outcome:
    """One problem for alerts and resets, since a failed handshake shows as either by chance."""
    return Outcome(fate, "breaks off the connection", detail, CHECK_CONNECTION)


def untrusted(detail: str = "") -> Outcome:
    advice = "check the host name and OTEL_EXPORTER_OTLP_CERTIFICATE"
    return Outcome(Fate.MISCONFIGURED, "has a certificate that is not trusted", detail, advice)


def unreachable(detail: str) -> Outcome:
    return Outcome(Fate.ABSENT, "cannot be reached", detail, CHECK_ENDPOINT)


def unserved(signal: Signal, status: str) -> Outcome:
    advice = f"{CHECK_ENDPOINT}, or set OTEL_{signal.upper()}_EXPORTER=none if it takes no {signal}"
    return Outcome(Fate.MISCONFIGURED, f"answers {status}", advice=advice)
