"""TLS, headers, gzip, proxies, and endpoints that are not what the settings say."""

import socket
import time

import pytest

from otel_ascend.otlp.delivery import Delivery, read_delivery
from tests.backend import PROTOCOLS, Backend
from tests.delivery.recordings import append, append_each_signal, deliver, names, started

EMPTY_HTTP2_SETTINGS = b"\0\0\0\4\0\0\0\0\0"
GZIP_MAGIC = b"\x1f\x8b\x08"


def otlp(**options):
    return {f"OTEL_EXPORTER_OTLP_{name}": str(value) for name, value in options.items()}


@pytest.fixture
def problem(tmp_path, capfd, impatient):
    """The one line that delivery with these variables gives, before it says how to send."""

    def attempt(env):
        append_each_signal(tmp_path)
        assert not deliver(tmp_path, env)
        assert read_delivery(tmp_path) == Delivery()
        *lines, _ = (line for line in capfd.readouterr().err.splitlines() if "otel-ascend:" in line)
        assert len(lines) == 1, lines
        return lines[0]

    return attempt


def test_each_signal_goes_to_its_own_endpoint_with_its_own_headers(tmp_path):
    append_each_signal(tmp_path)
    with Backend("grpc") as general, Backend("http/protobuf") as special:
        env = general.env | otlp(
            HEADERS="Key=a%20b",
            LOGS_ENDPOINT=f"http://127.0.0.1:{special.port}/my/logs?x=1",
            LOGS_PROTOCOL="http/protobuf",
            LOGS_HEADERS="key=c",
            LOGS_COMPRESSION="gzip",
        )
        assert deliver(tmp_path, env)
    assert (names(general), names(special)) == (["traces", "metrics"], ["logs"])
    assert [request.headers["key"] for request in general.requests] == ["a b", "a b"]
    (request,) = special.requests
    assert (request.path, request.headers["key"]) == ("/my/logs?x=1", "c")
    assert request.headers["content-encoding"] == "gzip"


def test_grpc_requests_are_gzipped_on_the_wire(tmp_path):
    append(tmp_path, "traces", "a" * 10_000)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
        sender = started(tmp_path, otlp(ENDPOINT=endpoint, PROTOCOL="grpc", COMPRESSION="gzip"))
        with listener.accept()[0] as connection:
            connection.sendall(EMPTY_HTTP2_SETTINGS)
            received = b""
            while GZIP_MAGIC not in received:
                received += connection.recv(1 << 16)
                assert b"a" * 100 not in received
    assert not sender.finish(time.monotonic())


def test_an_untrusted_certificate(protocol, pki, problem):
    with Backend(protocol, certificate=pki.server) as backend:
        assert "not trusted" in problem(backend.env | otlp(CERTIFICATE=pki.other_authority))


def test_a_certificate_for_another_name(protocol, pki, problem):
    with Backend(protocol, certificate=pki.misnamed_server) as backend:
        assert "not trusted" in problem(backend.env | otlp(CERTIFICATE=pki.authority))


def test_a_missing_client_certificate(protocol, pki, problem):
    with Backend(protocol, certificate=pki.server, client_authority=pki.authority) as backend:
        line = problem(backend.env | otlp(CERTIFICATE=pki.authority))
    assert "client certificate" in line


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_wrong_scheme(protocol, pki, problem, scheme):
    with Backend(protocol, certificate=pki.server if scheme == "http" else None) as backend:
        endpoint = f"{scheme}://127.0.0.1:{backend.port}"
        assert "http:// or https://" in problem(backend.env | otlp(ENDPOINT=endpoint))


def test_the_wrong_protocol(protocol, problem):
    (other,) = set(PROTOCOLS) - {protocol}
    with Backend(protocol) as backend:
        assert "protocol" in problem(backend.env | otlp(PROTOCOL=other)).lower()


def test_a_port_with_no_listener(protocol, problem):
    backend = Backend(protocol)
    assert f"127.0.0.1:{backend.port} cannot be reached" in problem(backend.env)


def test_http_goes_through_the_proxy(tmp_path, monkeypatch):
    append(tmp_path, "traces", "a")
    with Backend("http/protobuf") as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "")
        assert deliver(tmp_path, otlp(ENDPOINT="http://backend.invalid:4318"))
    assert proxy.accepted[0].path == "http://backend.invalid:4318/v1/traces"


def test_loopback_passes_by_the_proxy(tmp_path, monkeypatch, protocol):
    append(tmp_path, "traces", "a")
    with Backend("http/protobuf") as proxy, Backend(protocol) as backend:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "")
        assert deliver(tmp_path, backend.env)
    assert (names(backend), proxy.requests) == (["a"], [])
