"""Delivery as users meet it: through `run`, `simulate`, `import` and `send`."""

import contextlib
import shlex
import shutil
import subprocess
import sys

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from otel_ascend.otlp.segments import SIGNALS
from tests.backend import Answer, Backend, wait_until
from tests.delivery.jobs import PLAIN
from tests.support import CLI, attributes, cli, environment, recorded, script

SMALL = ("simulate", "--ranks", 2, "--steps", 12, "--kernels", 20, "--trace", "all")
NEVER = 3600  # longer than a test may take


def joined(signals):
    return {signal: b"".join(signals.frames[signal]) for signal in SIGNALS}


def run_line(folder, out=None):
    job = script(folder, PLAIN)
    return ["run", "--out", out or folder / "out", "--trace", "all", "--", sys.executable, job]


@contextlib.contextmanager
def running(folder, env, *arguments):
    """A job under `run` that lasts until the block ends. Gives the file of its standard error."""
    errors, line = folder / "errors", [CLI, *run_line(folder), *arguments]
    with (
        errors.open("w") as stderr,
        subprocess.Popen(line, env=environment(**env), stdin=subprocess.PIPE, stderr=stderr) as job,
    ):
        yield errors
    assert job.returncode == 0


@pytest.fixture(scope="module")
def unsent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unsent")
    cli(*SMALL, "--out", folder)
    return folder


@pytest.fixture
def recording(unsent, tmp_path):
    return shutil.copytree(unsent, tmp_path / "my run")


def test_mutual_tls_headers_and_gzip_and_no_secret_anywhere(tmp_path, protocol, pki):
    with Backend(protocol, certificate=pki.server, client_authority=pki.authority) as backend:
        env = backend.env | {
            "OTEL_EXPORTER_OTLP_CERTIFICATE": pki.authority,
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE": pki.client,
            "OTEL_EXPORTER_OTLP_CLIENT_KEY": pki.client_key,
            "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20canary",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
            "SOME_TOKEN": "canary",
        }
        with running(tmp_path, env, "--token=canary") as errors:
            wait_until(lambda: backend.accepted)
    assert joined(backend.signals) == joined(recorded(tmp_path / "out"))
    assert len(backend.signals.named("training.step")) == 10
    assert {request.headers["authorization"] for request in backend.requests} == {"Bearer canary"}
    assert "otel-ascend send" not in errors.read_text()
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"canary" in p.read_bytes()]


@pytest.mark.parametrize("state", ["down", "mute"])
def test_run_ends_without_its_backend_and_its_advice_delivers_the_rest(tmp_path, protocol, state):
    backend = Backend(protocol, lambda _: Answer(delay=NEVER))
    if state == "mute":
        backend.start()
    env = backend.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": 0, "GRPC_VERBOSITY": "debug"}
    done = cli(*run_line(tmp_path, tmp_path / "my run"), env=env, input="")
    assert done.stdout == "trained\n"
    assert "Traceback" not in done.stderr
    assert ".cc:" not in done.stderr
    if state == "mute":
        backend.stop()
    (advice,) = (line for line in done.stderr.splitlines() if "otel-ascend send" in line)
    with Backend(protocol) as backend:
        cli(*shlex.split(advice.partition("the rest: otel-ascend")[2]), env=backend.env)
    assert len(backend.signals.named("training.step")) == 10


def test_what_waited_arrives_while_the_job_still_runs(tmp_path, protocol):
    backend = Backend(protocol)
    with contextlib.ExitStack() as stack, running(tmp_path, backend.env) as errors:
        wait_until(lambda: "cannot be reached" in errors.read_text())
        stack.enter_context(backend)
        wait_until(lambda: len(backend.signals.named("training.step")) >= 4)
    assert joined(backend.signals) == joined(recorded(tmp_path / "out"))
    assert errors.read_text().count("cannot be reached") == 1


def test_an_unwritable_folder_does_not_stop_the_job(tmp_path):
    (tmp_path / "file").touch()
    done = cli(*run_line(tmp_path, tmp_path / "file/out"), input="")
    assert done.stdout == "trained\n"
    assert str(tmp_path / "file") in done.stderr
    assert "Traceback" not in done.stderr


def test_a_disk_that_fills_does_not_stop_the_job(tmp_path):
    job = """
        import os, resource, sys, psutil, otel_ascend

        for process in psutil.Process().parent().children():
            if process.pid != os.getpid():
                process.rlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        for _ in range(200):
            with otel_ascend.step():
                pass
        print("trained")
    """
    line = ["run", "--out", tmp_path / "out", "--trace", "all", "--"]
    with Backend() as backend:
        done = cli(*line, sys.executable, script(tmp_path, job), env=backend.env)
    assert done.stdout == "trained\n"
    assert "File too large" in done.stderr
    assert "Traceback" not in done.stderr


def test_metrics_are_joined_across_ranks_but_not_across_time(recording):
    with Backend() as backend:
        cli("send", recording, env=backend.env)
    joined = False
    for request in backend.signals.frames["metrics"]:
        groups = ExportMetricsServiceRequest.FromString(request).resource_metrics
        ranks = [attributes(group.resource).get("training.rank") for group in groups]
        assert max(ranks.count(0), ranks.count(1)) <= 1
        joined |= {0, 1} <= set(ranks)
    assert joined
    assert len(backend.signals.frames["metrics"]) > 1


def test_simulate_delivers_all_through_failures(tmp_path, protocol):
    failures = [Answer("UNAVAILABLE" if protocol == "grpc" else 503)] * 4
    with Backend(protocol, lambda _: failures.pop() if failures else None) as backend:
        cli(*SMALL, "--out", tmp_path, env=backend.env)
    assert joined(backend.signals) == joined(recorded(tmp_path))
    assert len(backend.signals.kernels) == 2 * 12 * 20


@pytest.mark.parametrize("command", ["simulate", "import", "send"])
def test_a_failed_delivery_is_a_failed_command(tmp_path, recording, command):
    kernels = tmp_path / "kernel_details.csv"
    kernels.write_text("Name,Type,Start Time(us),Duration(us)\nmm,MatMul,1736408883704643.2,5\n")
    line = {
        "simulate": [*SMALL, "--out", tmp_path / "out"],
        "import": ["import", kernels, "--out", tmp_path / "out"],
        "send": ["send", recording],
    }[command]
    with Backend("http/protobuf", lambda _: Answer(401, b"bad token canary")) as backend:
        done = cli(*line, env=backend.env | {"OTEL_EXPORTER_OTLP_HEADERS": "k=canary"}, status=1)
    assert done.stderr.count("answers HTTP 401 (bad token ***)") == 1
    assert done.stderr.count("otel-ascend send") == 1


def test_refused_data_fails_send_and_is_reported(recording):
    with Backend(
        "http/protobuf", lambda r: Answer(400) if r.signal == "traces" else None
    ) as backend:
        cli("send", recording, env=backend.env, status=1)
    signals = recorded(recording)
    assert signals.report["dropped"] == len(signals.spans)


def test_a_bad_setting_is_one_line_and_stops_no_job(tmp_path):
    env = Backend().env | {"OTEL_EXPORTER_OTLP_COMPRESSION": "zip"}
    line = "OTEL_EXPORTER_OTLP_COMPRESSION must be gzip or none, not 'zip'"
    simulated = cli(*SMALL, "--out", tmp_path / "simulated", env=env, status=None)
    assert (simulated.returncode != 0, simulated.stderr.count(line)) == (True, 1)
    done = cli(*run_line(tmp_path), env=env, input="")
    assert (done.stdout, done.stderr.count(line)) == ("trained\n", 1)
    assert len(recorded(tmp_path / "out").named("training.step")) == 10


def test_send_follows_every_node_and_repeats_nothing(recording, protocol):
    (node,) = (manifest.parent for manifest in recording.rglob("manifest.json"))
    shutil.copytree(node, recording / "second-node")
    with Backend(protocol) as backend:
        traces_only = {"OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}
        first = cli("send", recording, env=backend.env | traces_only)
        assert first.stdout.endswith("kB of traces.\n")
        assert not backend.signals.points
        assert "of metrics" in cli("send", recording, env=backend.env).stdout
        assert cli("send", recording, env=backend.env).stdout == "Nothing is left to deliver.\n"
    assert joined(backend.signals) == joined(recorded(recording))


@pytest.mark.parametrize(
    ("tail", "words", "status"), [(b"\0\0\1\0cut", "cut short", 0), (b"\0" * 7, "damaged", 1)]
)
def test_send_names_a_file_that_it_cannot_read_to_the_end(recording, tail, words, status):
    segment = max(recording.rglob("traces-*.otlp"))
    segment.write_bytes(segment.read_bytes() + tail)
    with Backend() as backend:
        done = cli("send", recording, env=backend.env, status=status)
    assert f"{words}, so its last 7 bytes" in done.stderr
    assert len(backend.signals.kernels) == 2 * 12 * 20


def test_send_needs_a_recording_and_an_endpoint(tmp_path, recording):
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in cli("send", recording, status=2).stderr
    assert "nowhere" in cli("send", tmp_path / "nowhere", env=Backend().env, status=2).stderr
