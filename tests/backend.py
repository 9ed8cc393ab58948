"""OTLP backends on loopback, over gRPC or HTTP, that keep what arrives and misbehave on request.

with Backend("grpc") as backend:
    cli("simulate", "--out", tmp_path, env=backend.env)
assert backend.signals.kernels
"""

import contextlib
import gzip
import os
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

os.environ["GRPC_VERBOSITY"] = "NONE"  # its log would mix with what tests capture

import grpc

from tests.support import Signals

PROTOCOLS = ("grpc", "http/protobuf")
_SERVICES = {
    "traces": "trace.v1.TraceService",
    "metrics": "metrics.v1.MetricsService",
    "logs": "logs.v1.LogsService",
}


@dataclass
class Request:
    signal: str
    body: bytes
    headers: dict
    path: str = ""
    time: float = field(default_factory=time.monotonic)


@dataclass
class Answer:
    """No `status` accepts the request. Else it is an HTTP status, or a gRPC code's name."""

    status: int | str | None = None
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    delay: float = 0


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Backend:
    """It has a port from the first, and is down until `start` or `with`, and after `stop`.

    `answer(request)` gives an Answer, or None to accept. `certificate` is a PEM file with the
    server's key and chain; `client_authority` is one that clients' certificates must come from.
    """

    def __init__(self, protocol="grpc", answer=None, certificate=None, client_authority=None):
        self.protocol, self.port = protocol, free_port()
        self.answer = answer or (lambda request: None)
        self.certificate, self.client_authority = certificate, client_authority
        self.requests, self.accepted = [], []

    @property
    def env(self):
        scheme = "https" if self.certificate else "http"
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"{scheme}://127.0.0.1:{self.port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol,
        }

    @property
    def signals(self):
        """What has been accepted so far."""
        accepted = list(self.accepted)
        return Signals({s: [r.body for r in accepted if r.signal == s] for s in _SERVICES})

    def start(self):
        self._stopped, self._cleanup = threading.Event(), contextlib.ExitStack()
        self._serve_grpc() if self.protocol == "grpc" else self._serve_http()
        return self

    def stop(self, *_):
        self._stopped.set()
        self._cleanup.close()

    __enter__, __exit__ = start, stop

    def _receive(self, request):
        self.requests.append(request)
        answer = self.answer(request) or Answer()
        if self._stopped.wait(answer.delay):
            return Answer("UNAVAILABLE" if self.protocol == "grpc" else 503)
        if answer.status is None:
            self.accepted.append(request)
        return answer

    def _serve_grpc(self):
        def handler(signal, service):
            def export(body, context):
                answer = self._receive(Request(signal, body, dict(context.invocation_metadata())))
                context.set_trailing_metadata(tuple(answer.headers.items()))
                if answer.status:
                    context.abort(grpc.StatusCode[answer.status], answer.body.decode())
                return answer.body

            return grpc.method_handlers_generic_handler(
                f"opentelemetry.proto.collector.{service}",
                {"Export": grpc.unary_unary_rpc_method_handler(export)},
            )

        server = grpc.server(ThreadPoolExecutor(8), [handler(*item) for item in _SERVICES.items()])
        address = f"127.0.0.1:{self.port}"
        if self.certificate:
            pem = self.certificate.read_bytes()
            clients = self.client_authority and self.client_authority.read_bytes()
            credentials = grpc.ssl_server_credentials([(pem, pem)], clients, bool(clients))
            server.add_secure_port(address, credentials)
        else:
            server.add_insecure_port(address)
        server.start()
        self._cleanup.callback(lambda: server.stop(None).wait())

    def _serve_http(self):
        server = ThreadingHTTPServer(("127.0.0.1", self.port), _HttpHandler)
        server.receive, server.cleanup = self._receive, self._cleanup
        server.handle_error = lambda *_: None  # clients that hang up are part of the tests
        if self.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate)
            if self.client_authority:
                context.load_verify_locations(self.client_authority)
                context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._cleanup.callback(server.server_close)
        self._cleanup.callback(server.shutdown)


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.cleanup.callback(self._hang_up)

    def _hang_up(self):
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(length := int(headers["content-length"]))
        if len(body) < length:
            return
        if headers.get("content-encoding") == "gzip":
            body = gzip.decompress(body)
        signal = self.path.partition("?")[0].rpartition("/")[2]
        answer = self.server.receive(Request(signal, body, headers, self.path))
        self.send_response(answer.status or 200)
        usual = {"content-type": "application/x-protobuf", "content-length": len(answer.body)}
        for name, value in (usual | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *_):
        pass
