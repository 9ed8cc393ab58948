"""What the sender makes of each answer that a backend can give."""

import time
from email.utils import formatdate

import pytest
from google.protobuf.any_pb2 import Any
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from otel_ascend.otlp.delivery import Delivery, read_delivery
from otel_ascend.otlp.transport import RESPONSES
from tests.backend import Answer, Backend
from tests.delivery.recordings import append, append_each_signal, deliver, names

ALL = ["traces", "metrics", "logs"]


def first(answer):
    """A backend that gives this answer once, and then accepts."""
    answers = [answer]
    protocol = "grpc" if isinstance(answer.status, str) else "http/protobuf"
    return Backend(protocol, lambda _: answers.pop() if answers else None)


def retry_info(seconds):
    detail = Any()
    detail.Pack(RetryInfo(retry_delay={"nanos": int(seconds * 1e9)}))
    return {"grpc-status-details-bin": Status(code=8, details=[detail]).SerializeToString()}


@pytest.mark.parametrize(
    "status",
    [
        *(429, 502, 503, 504),
        *("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"),
    ],
)
def test_a_passing_failure_is_retried_in_silence(tmp_path, capfd, status):
    append(tmp_path, "traces", "a")
    with first(Answer(status)) as backend:
        assert deliver(tmp_path, backend.env)
    assert (names(backend), len(backend.requests)) == (["a"], 2)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "answer",
    [
        lambda: Answer(429, headers={"retry-after": "1"}),
        lambda: Answer(503, headers={"retry-after": formatdate(time.time() + 2.9, usegmt=True)}),
        lambda: Answer("RESOURCE_EXHAUSTED", headers=retry_info(0.9)),
    ],
)
def test_the_wait_that_a_backend_asks_for_is_kept(tmp_path, answer, impatient):
    append(tmp_path, "traces", "a")
    begin = time.monotonic()
    with first(answer()) as backend:
        assert deliver(tmp_path, backend.env)
    assert backend.accepted[0].time - begin >= 0.9


@pytest.mark.parametrize(
    "status", [400, 413, 500, "INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "INTERNAL"]
)
def test_refused_data_is_counted_and_passed(tmp_path, capfd, status):
    append(tmp_path, "metrics", "old", "older")
    append(tmp_path, "metrics", "new")
    with first(Answer(status, b"too old\n\x1b[2J")) as backend:
        assert not deliver(tmp_path, backend.env)
        assert deliver(tmp_path, backend.env)
    assert (names(backend), len(backend.requests)) == (["new"], 2)
    assert read_delivery(tmp_path).rejected == {"metrics": 2}
    problem, count = capfd.readouterr().err.splitlines()
    assert problem.endswith(f"{status} (too old \\x1b[2J)")
    assert count.endswith("metric points: 2")


def test_partial_success_is_counted_and_never_resent(tmp_path, capfd, protocol):
    fields = {"traces": "spans", "metrics": "data_points", "logs": "log_records"}

    def answer(request):
        partial = {f"rejected_{fields[request.signal]}": 1, "error_message": "over quota"}
        return Answer(body=RESPONSES[request.signal](partial_success=partial).SerializeToString())

    append_each_signal(tmp_path)
    with Backend(protocol, answer) as backend:
        assert not deliver(tmp_path, backend.env)
    assert len(backend.requests) == 3
    assert read_delivery(tmp_path).rejected == dict.fromkeys(ALL, 1)
    assert "refused some logs (over quota)" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("body", "rejected"),
    [(b"OK", {}), (b"{}", {}), (b'{"partialSuccess": {"rejectedSpans": "1"}}', {"traces": 1})],
)
def test_success_in_other_words(tmp_path, body, rejected):
    append(tmp_path, "traces", "a")
    with first(Answer(body=body)) as backend:
        assert deliver(tmp_path, backend.env) == (not rejected)
    assert read_delivery(tmp_path).rejected == rejected


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (Answer(401), "OTLP_HEADERS"),
        (Answer(403), "OTLP_HEADERS"),
        (Answer(404), "_EXPORTER=none"),
        (Answer(405), "OTLP_PROTOCOL"),
        (Answer(307, headers={"location": "/login"}), "OTLP_ENDPOINT"),
        (Answer(200, b"\n<!DOCTYPE html><title>Sign in</title>"), "web page"),
        (Answer(400, b"Client sent an HTTP request to an HTTPS server."), "https://"),
        (Answer("UNAUTHENTICATED"), "OTLP_HEADERS"),
        (Answer("PERMISSION_DENIED"), "OTLP_HEADERS"),
        (Answer("UNIMPLEMENTED"), "_EXPORTER=none"),
    ],
)
def test_a_wrong_setting_is_said_once_and_consumes_nothing(tmp_path, capfd, answer, advice):
    append_each_signal(tmp_path)
    with first(answer) as backend:
        backend.answer = lambda _: answer
        assert not deliver(tmp_path, backend.env)
        assert (read_delivery(tmp_path), len(backend.requests)) == (Delivery(), 3)
        backend.answer = lambda _: None
        assert deliver(tmp_path, backend.env)
    assert names(backend) == ALL
    problem, how = capfd.readouterr().err.splitlines()
    assert advice in problem
    assert how.endswith(f"otel-ascend send {tmp_path}")
