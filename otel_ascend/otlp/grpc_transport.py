"""OTLP over gRPC. Requests are already serialised, so they go out as bytes with no stub."""

import contextlib
import os
import re
import ssl
import time
from pathlib import Path

os.environ["GRPC_VERBOSITY"] = "NONE"  # read as gRPC loads; its log would go to the job's terminal

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import StatusCode

from otel_ascend.otlp import transport
from otel_ascend.otlp.endpoints import Endpoint, Tls
from otel_ascend.otlp.segments import Signal
from otel_ascend.otlp.transport import Fate, Outcome

_SERVICES = {
    "traces": "trace.v1.TraceService",
    "metrics": "metrics.v1.MetricsService",
    "logs": "logs.v1.LogsService",
}
_BUSY = {
    StatusCode.CANCELLED,
    StatusCode.DEADLINE_EXCEEDED,
    StatusCode.ABORTED,
    StatusCode.OUT_OF_RANGE,
    StatusCode.UNAVAILABLE,
    StatusCode.DATA_LOSS,
}
# gRPC tells a failure of the connection from a backend's answer only in words.
_CONNECTION_FAILURES = {
    r"CERTIFICATE_VERIFY_FAILED|verification (check )?failed": transport.untrusted(),
    r"SSL_ERROR_SSL|ALPN": transport.broken_off(Fate.MISCONFIGURED, "the TLS handshake fails"),
    r"http1\.x server|Expected SETTINGS frame|http2 header with status: [23]": (
        transport.broken_off(Fate.MISCONFIGURED, "its answer is not gRPC")
    ),
    r"^failed to connect.*(refused|unreachable|No route)": transport.unreachable("no connection"),
    r"^(DNS resolution failed|errors resolving)": transport.unreachable("unknown host"),
    r"^failed to connect|Socket closed|Connection reset|RST_STREAM|Stream removed": (
        transport.broken_off(Fate.BUSY)
    ),
}


class GrpcTransport:
    def __init__(self, signal: Signal, endpoint: Endpoint) -> None:
        self._signal, self._endpoint = signal, endpoint
        self._channel = _channel(endpoint)
        self._call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            f"/opentelemetry.proto.collector.{_SERVICES[signal]}/Export"
        )

    def export(self, request: bytes) -> Outcome:
        metadata = tuple(self._endpoint.headers.items())
        due = time.monotonic() + self._endpoint.timeout
        try:
            answer = self._call(request, timeout=self._endpoint.timeout, metadata=metadata)
        except grpc.RpcError as error:
            # Either end may notice the timeout first, and each names it differently.
            return transport.TIMED_OUT if time.monotonic() >= due else self._judge(error)
        response = transport.RESPONSES[self._signal]()
        with contextlib.suppress(DecodeError):  # the status has said that it arrived
            response.ParseFromString(answer or b"")
        return transport.accepted(self._signal, response)

    def close(self) -> None:
        self._channel.close()

    def _judge(self, error: grpc.RpcError) -> Outcome:
        code, detail, delay = error.code(), error.details() or "", _retry_delay(error)
        problem = f"answers {code.name}"
        if delay is not None and code in {*_BUSY, StatusCode.RESOURCE_EXHAUSTED}:
            return Outcome(Fate.BUSY, problem, detail, retry_after=delay)
        if code in {*_BUSY, StatusCode.INTERNAL, StatusCode.UNKNOWN}:
            for pattern, outcome in _CONNECTION_FAILURES.items():
                if re.search(pattern, detail):
                    return outcome
        if code in _BUSY:
            return Outcome(Fate.BUSY, problem, detail)
        if code in (StatusCode.UNIMPLEMENTED, StatusCode.NOT_FOUND):
            return transport.unserved(self._signal, code.name)
        if code in (StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED):
            return Outcome(Fate.MISCONFIGURED, problem, detail, transport.CHECK_HEADERS)
        if "http2 header with status" in detail:  # from a web server or proxy, not the backend
            return Outcome(Fate.MISCONFIGURED, problem, detail, transport.CHECK_PROTOCOL)
        return Outcome(Fate.REFUSED, f"refused {self._signal} with {code.name}", detail)


def _channel(endpoint: Endpoint) -> grpc.Channel:
    target = f"dns:///{endpoint.address}"
    options = [
        ("grpc.primary_user_agent", transport.USER_AGENT),
        ("grpc.enable_retries", 0),
        ("grpc.enable_http_proxy", int(not endpoint.is_loopback)),
        # A new channel must connect at once, not inherit the back-off of one that failed.
        ("grpc.use_local_subchannel_pool", 1),
    ]
    compression = grpc.Compression.Gzip if endpoint.gzip else None
    if endpoint.tls:
        return grpc.secure_channel(target, _credentials(endpoint.tls), options, compression)
    return grpc.insecure_channel(target, options, compression)


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    authority = tls.authority or ssl.get_default_verify_paths().cafile  # trust what HTTP trusts
    paths = (authority, tls.key or tls.certificate, tls.certificate)
    return grpc.ssl_channel_credentials(*(Path(p).read_bytes() if p else None for p in paths))


def _retry_delay(error: grpc.RpcError) -> float | None:
    trailers = dict(error.trailing_metadata() or ())  # type: ignore[arg-type, var-annotated]
    info = RetryInfo()
    with contextlib.suppress(DecodeError):
        if bare := trailers.get("google.rpc.retryinfo-bin"):  # where the Python SDK looks
            info.ParseFromString(bare)
        else:
            details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
            if not any(detail.Unpack(info) for detail in details):
                return None
        return float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9)
    return None
