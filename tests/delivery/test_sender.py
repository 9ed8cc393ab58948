"""Following a recording as it grows, through outages, until the end."""

import time

import pytest

from otel_ascend.otlp.segments import MAX_FRAME_BYTES, Position, read_frames, segment_path
from tests.backend import Answer, Backend, wait_until
from tests.delivery.recordings import append, append_each_signal, deliver, names, started

NEVER = 3600  # longer than a test may take


def test_what_waited_arrives_when_the_backend_returns(tmp_path, capfd, protocol):
    with Backend(protocol) as backend:
        append(tmp_path, "traces", "before")
        sender = started(tmp_path, backend.env)
        wait_until(lambda: sender.delivery.cursors)
    append(tmp_path, "traces", "during")
    sender.wake()
    wait_until(lambda: "cannot be reached" in capfd.readouterr().err)
    append(tmp_path, "traces", "still during", segment=2)
    sender.wake()
    with backend:
        wait_until(lambda: names(backend) == ["before", "during", "still during"])
        assert sender.finish(None)
    assert capfd.readouterr().err.count("has resumed") == 1


def test_a_mute_signal_holds_up_neither_the_others_nor_the_deadline(tmp_path, capfd, protocol):
    folder = tmp_path / "my run's"
    folder.mkdir()
    append_each_signal(folder)
    with Backend(protocol, lambda r: Answer(delay=NEVER * (r.signal == "traces"))) as backend:
        sender = started(folder, backend.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "0"})
        wait_until(lambda: len(sender.delivery.cursors) == 2 and len(backend.requests) == 3)
        assert not sender.finish(time.monotonic() + 0.1)
    assert capfd.readouterr().err == (
        f"otel-ascend: the backend at http://127.0.0.1:{backend.port} does not answer in time\n"
        "otel-ascend: not all is delivered (traces); to deliver the rest: "
        f"otel-ascend send '{tmp_path}/my run'\"'\"'s'\n"
    )


def test_a_refused_connection_does_not_wait_for_the_deadline(tmp_path, protocol):
    append_each_signal(tmp_path)
    assert not started(tmp_path, Backend(protocol).env).finish(time.monotonic() + NEVER)


@pytest.mark.parametrize(
    "answer", [Answer(delay=NEVER), Answer(503), Answer(429, headers={"retry-after": "3000"})]
)
def test_without_a_deadline_failure_is_borne_for_a_while_only(tmp_path, impatient, answer):
    append(tmp_path, "traces", "a")
    with Backend("http/protobuf", lambda _: answer) as backend:
        assert not deliver(tmp_path, backend.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "200"})


def test_without_a_deadline_slow_progress_goes_on(tmp_path, impatient):
    for name in "abcd":
        append(tmp_path, "metrics", name)
    with Backend("grpc", lambda _: Answer(delay=0.2)) as backend:
        assert deliver(tmp_path, backend.env)
    assert names(backend) == list("abcd")


def test_nothing_past_the_limit_is_sent(tmp_path):
    append(tmp_path, "traces", "committed")
    ((_, end),) = read_frames(tmp_path, "traces")
    append(tmp_path, "traces", "not yet")
    with Backend() as backend:
        limits = {"traces": end, "metrics": Position(), "logs": Position()}
        assert started(tmp_path, backend.env, limit=limits.get).finish(None)
    assert names(backend) == ["committed"]


def test_small_frames_are_joined_and_the_largest_fits(tmp_path, protocol):
    spans = ["a", "b", "x" * (MAX_FRAME_BYTES - 100), "y" * (MAX_FRAME_BYTES - 100), "c"]
    for name in spans:
        append(tmp_path, "traces", name)
    with Backend(protocol) as backend:
        assert deliver(tmp_path, backend.env)
    assert (names(backend), len(backend.requests)) == (spans, 4)


def test_segments_that_vanish_or_are_cut(tmp_path):
    with Backend() as backend:
        append(tmp_path, "traces", "a", segment=1)
        assert deliver(tmp_path, backend.env)
        segment_path(tmp_path, "traces", 1).unlink()
        append(tmp_path, "traces", "b", segment=3)
        append(tmp_path, "traces", "cut", segment=3)
        cut = segment_path(tmp_path, "traces", 3)
        cut.write_bytes(cut.read_bytes()[:-1])
        append(tmp_path, "traces", "c", segment=4)
        assert deliver(tmp_path, backend.env)
    assert names(backend) == ["a", "b", "c"]


def test_what_is_evicted_during_an_outage_is_not_sent(tmp_path, capfd):
    append(tmp_path, "metrics", "being retried", segment=1)
    append(tmp_path, "metrics", "in the open file", segment=1)
    append(tmp_path, "metrics", "kept", segment=2)
    backend = Backend("http/protobuf")
    sender = started(tmp_path, backend.env)
    wait_until(lambda: "cannot be reached" in capfd.readouterr().err)
    segment_path(tmp_path, "metrics", 1).unlink()
    with backend:
        assert sender.finish(None)
    assert names(backend) == ["kept"]


def test_one_sender_at_a_time(tmp_path, capfd):
    append(tmp_path, "traces", "a")
    with Backend() as backend:
        holder = started(tmp_path, backend.env)
        assert not deliver(tmp_path, backend.env)
        assert holder.finish(None)
        assert deliver(tmp_path, backend.env)
    assert names(backend) == ["a"]
    assert "already delivering" in capfd.readouterr().err


def test_delivery_goes_on_when_nothing_can_be_written(tmp_path, capfd):
    (tmp_path / ".delivery.json.new").symlink_to("/dev/full")
    (tmp_path / "delivery.lock").mkdir()
    append_each_signal(tmp_path)
    with Backend() as backend:
        assert deliver(tmp_path, backend.env)
    assert names(backend) == ["traces", "metrics", "logs"]
    assert capfd.readouterr().err.count("No space left on device") == 1


def test_a_damaged_cursor_loses_nothing(tmp_path, capfd):
    (tmp_path / "delivery.json").write_text("")
    append(tmp_path, "traces", "a")
    with Backend() as backend:
        assert deliver(tmp_path, backend.env)
    assert names(backend) == ["a"]
    assert "from the beginning" in capfd.readouterr().err
