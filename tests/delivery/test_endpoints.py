from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_ascend.errors import UserError
from otel_ascend.otlp.endpoints import load_endpoints


def load(others=None, **options):
    options = {"ENDPOINT": "http://host:4318"} | options
    variables = {f"OTEL_EXPORTER_OTLP_{name}": str(value) for name, value in options.items()}
    return load_endpoints(variables | (others or {}))


@pytest.mark.parametrize(
    ("options", "protocol", "url"),
    [
        ({}, "http/protobuf", "http://host:4318/v1/logs"),
        ({"ENDPOINT": "http://host:4317"}, "grpc", "http://host:4317/v1/logs"),
        ({"PROTOCOL": "GRPC"}, "grpc", "http://host:4318/v1/logs"),
        ({"PROTOCOL": "", "LOGS_PROTOCOL": "grpc"}, "grpc", "http://host:4318/v1/logs"),
        ({"ENDPOINT": "https://host/a/?k=v"}, "http/protobuf", "https://host:443/a/v1/logs?k=v"),
        ({"LOGS_ENDPOINT": "http://[::1]:9/in"}, "http/protobuf", "http://[::1]:9/in"),
        ({"LOGS_ENDPOINT": "http://other"}, "http/protobuf", "http://other:80/"),
        ({"ENDPOINT": "host:4317"}, "grpc", "https://host:4317/v1/logs"),
        ({"ENDPOINT": "host:4317", "INSECURE": "True"}, "grpc", "http://host:4317/v1/logs"),
        ({"ENDPOINT": "https://h:4317", "INSECURE": "true"}, "grpc", "https://h:4317/v1/logs"),
    ],
)
def test_protocol_and_url(options, protocol, url):
    endpoint = load(**options)["logs"]
    assert (endpoint.protocol, endpoint.origin + endpoint.path) == (protocol, url)


def test_which_signals_are_sent():
    assert load_endpoints({}) == {}
    assert load(ENDPOINT=" ", PROTOCOL="nonsense") == {}
    assert load({"OTEL_SDK_DISABLED": "TRUE"}) == {}
    assert list(load(ENDPOINT="", LOGS_ENDPOINT="http://host")) == ["logs"]
    exporters = {"OTEL_TRACES_EXPORTER": "console, otlp", "OTEL_METRICS_EXPORTER": "none"}
    assert list(load(exporters)) == ["traces", "logs"]


@pytest.mark.parametrize(
    ("text", "seconds"), [("", 10), ("500", 0.5), ("30000", 30), ("30", 30), ("0", 3600)]
)
def test_timeout_in_either_unit(text, seconds):
    assert load(TIMEOUT=text)["traces"].timeout == seconds


@given(st.dictionaries(st.from_regex(r"[a-z][a-z0-9-]*", fullmatch=True),
                       st.from_regex(r"[!-~]([ -~]*[!-~])?", fullmatch=True)))  # fmt: skip
def test_any_headers_survive_their_encoding(headers):
    text = " , ".join(f"{name.upper()} = {quote(value)}" for name, value in headers.items())
    assert load(HEADERS=text)["traces"].headers == headers


def test_secrets_stay_out_of_reprs_and_backends_words():
    url = "https://me:canary%2F1@host/?key=canary2"
    endpoint = load(ENDPOINT=url, HEADERS="x-key=Token canary3")["traces"]
    assert endpoint.headers["authorization"] == "Basic bWU6Y2FuYXJ5LzE="
    assert "canary" not in repr(endpoint)
    assert endpoint.redact("no canary/1 canary2 canary3 bWU6Y2FuYXJ5LzE") == "no *** *** *** ***"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ENDPOINT", "ftp://me:canary@host"),
        ("ENDPOINT", "http://me:canary/x@host"),
        ("ENDPOINT", "http://canary:1/x@host"),
        ("ENDPOINT", "http://host:99999"),
        ("ENDPOINT", "http://"),
        ("ENDPOINT", "not a url"),
        ("TRACES_ENDPOINT", "http://[::1"),
        ("PROTOCOL", "http/json"),
        ("COMPRESSION", "zstd"),
        ("TIMEOUT", "10s"),
        ("TIMEOUT", "-1"),
        ("HEADERS", "Authorization: Bearer canary"),
        ("HEADERS", "key=canary%0d%0aother: 1"),
        ("CERTIFICATE", "/no/such/file"),
        ("CERTIFICATE", __file__),
        ("CLIENT_CERTIFICATE", __file__),
        ("CLIENT_KEY", __file__),
        ("CLIENT_KEY", "-----BEGIN PRIVATE KEY-----canary"),
    ],
)
def test_a_bad_value_names_its_variable(name, value):
    with pytest.raises(UserError, match=f"OTEL_EXPORTER_OTLP_{name}") as error:
        load(**{"ENDPOINT": "https://host", name: value})
    assert "canary" not in str(error.value)


def test_a_key_of_another_certificate_is_refused(pki):
    with pytest.raises(UserError, match="its own key"):
        load(ENDPOINT="https://host", CLIENT_CERTIFICATE=pki.client, CLIENT_KEY=pki.server)


def test_a_mistyped_exporter_is_refused():
    with pytest.raises(UserError, match="OTEL_LOGS_EXPORTER must be otlp or none"):
        load({"OTEL_LOGS_EXPORTER": "otpl"})
