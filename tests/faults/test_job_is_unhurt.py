"""Under each fault a real job gives the losses, output and status that it gives without us."""

import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import psutil
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.backend import PROTOCOLS, Answer, Backend
from tests.support import ROOT, TORCH_PYTHON, as_another_user, cli, environment, recorded

pytestmark = pytest.mark.faults
JOB = ROOT / "tests/faults/train.py"
STEPS = 30


def in_any_order(output):
    """Before the losses, old versions of Gloo greet from both ranks at once."""
    greeting, first, losses = output.partition("0 0x")
    return sorted(greeting), first + losses


@cache
def without_us(python):
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [python, JOB], env=environment(), cwd=folder, capture_output=True, text=True
        )
    assert (done.returncode, done.stdout.count("0x")) == (3, 2 * STEPS), done.stderr
    return in_any_order(done.stdout), done.stderr.splitlines()


def survivors(mark):
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("MARK") == mark:
                yield process.cmdline()


def unhurt(folder, *arguments, python=TORCH_PYTHON, flags=(), env=None, **options):
    """Gives what we said, and what we recorded."""
    mark = uuid.uuid4().hex
    noting = ["sh", "-c", f'echo "$OTEL_ASCEND_SESSION" > {mark}; exec "$@"', "sh"]
    line = ["run", "--out", folder / "out", *flags, "--", *noting, python, JOB, *arguments]
    done = cli(*line, status=3, cwd=folder, env={"MARK": mark, **(env or {})}, **options)
    said = done.stderr.partition("\notel-ascend: run ")[0].splitlines()
    theirs = [line for line in said if line and not line.startswith("otel-ascend: ")]
    assert (in_any_order(done.stdout), theirs) == without_us(python)
    assert not list(survivors(mark))
    session = (folder / mark).read_text().strip()
    assert not (session and os.path.exists(session))
    return done.stderr, recorded(folder / "out")


def whole(signals):
    steps = [rank["steps"] for rank in signals.report["ranks"]]
    return steps == [STEPS, STEPS] and signals.total("training.step.duration") == 2 * STEPS


def mounted(path, options):
    """A prefix that gives the command a file system of its own at a path."""
    unshare = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid())]
    if subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", "/mnt"]).returncode:
        pytest.skip("no right to mount")
    Path(path).mkdir(exist_ok=True)
    return [*unshare, "sh", "-c", f'mount -t tmpfs -o {options} none {path} && exec "$@"', "sh"]


@pytest.mark.parametrize("trouble", ["kill_agent", "stop_agent", "fork"])
def test_nothing_is_lost_either(tmp_path, trouble):
    _, signals = unhurt(tmp_path, trouble)
    assert whole(signals)


def test_an_agent_that_crashes_in_a_loop_is_said_once(tmp_path):
    said, _ = unhurt(tmp_path, "crash_agent")
    assert said.count("the agent failed") == 1


def test_a_disk_that_fills(tmp_path):
    prefix, env = mounted(tmp_path / "out", "size=1m"), {"FILLER": tmp_path / "out/filler"}
    said, _ = unhurt(tmp_path, "fill", prefix=prefix, env=env, flags=["--trace", "all"])
    assert said.count("No space left on device") == 1
    assert "30 steps on 2 ranks" in said
    assert "Dropped spans (the recording could not be written)" in said


def test_a_read_only_disk(tmp_path):
    said, _ = unhurt(tmp_path, prefix=mounted(tmp_path / "out", "ro"), env={"TMPDIR": tmp_path})
    assert "Read-only file system" in said
    assert whole(recorded(tmp_path))


@pytest.mark.parametrize(("size", "trouble"), [("64k", []), ("64m", ["fill"])])
def test_a_tiny_or_full_shared_memory(tmp_path, size, trouble):
    prefix, env = mounted("/dev/shm", f"size={size}"), {"FILLER": "/dev/shm/filler"}
    assert whole(unhurt(tmp_path, *trouble, prefix=prefix, env=env)[1])


def test_few_descriptors(tmp_path):
    assert whole(unhurt(tmp_path, prefix=["prlimit", "--nofile=32"])[1])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_backend_that_does_everything_wrong(tmp_path, protocol):
    in_part = ExportTraceServiceResponse(partial_success={"rejected_spans": 1})
    over_grpc = protocol == "grpc"
    answers = itertools.cycle(
        [
            Answer("RESOURCE_EXHAUSTED" if over_grpc else 429),
            Answer(body=b"\xff\x00junk"),
            Answer(body=in_part.SerializeToString()),
            Answer("INVALID_ARGUMENT" if over_grpc else 400),
            Answer(delay=600),
        ]
    )
    with Backend(protocol, lambda _: next(answers)) as backend:
        _, signals = unhurt(tmp_path, env=backend.env, flags=["--trace", "all"])
    assert len(backend.requests) >= 5
    assert whole(signals)


def test_a_backend_that_refuses_connections(tmp_path):
    said, signals = unhurt(tmp_path, env=Backend().env)
    assert "otel-ascend send" in said
    assert whole(signals)


def test_a_clock_that_jumps(tmp_path):
    library = tmp_path / "clock.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, JOB.with_name("jumping_clock.c"), "-ldl"],
        check=True,
    )
    _, signals = unhurt(tmp_path, env={"LD_PRELOAD": library})
    assert whole(signals)
    assert signals.findings == []
    for rank in signals.report["ranks"]:
        assert 0.08 < rank["step_s"]["mean"] < 2
        assert rank["goodput"] > 0.1


def test_two_jobs_of_two_users_keep_to_themselves(tmp_path):
    public = Path(tempfile.mkdtemp())
    public.chmod(0o777)
    without_us(TORCH_PYTHON)
    with ThreadPoolExecutor() as pool:
        other = pool.submit(unhurt, public, prefix=as_another_user(), env={"HOME": public})
        assert whole(unhurt(tmp_path)[1])
        assert whole(other.result()[1])
    shutil.rmtree(public)


@pytest.mark.parametrize("venv", [".venv-oldest", ".venv-torch"])
def test_the_oldest_python_with_old_libraries_and_the_newest(tmp_path, venv):
    said, signals = unhurt(tmp_path, python=str(ROOT / venv / "bin/python"))
    assert whole(signals)
    assert "failed" not in said
    assert signals.total("training.collective.wait.time") > 0


def test_a_secret_reaches_no_output(tmp_path):
    secret = "canary-4f1b9c"
    with Backend(
        "http/protobuf", lambda request: Answer(401) if request.signal == "logs" else None
    ) as backend:
        env = backend.env | {"HF_TOKEN": secret, "OTEL_EXPORTER_OTLP_HEADERS": f"x-key={secret}"}
        said, _ = unhurt(tmp_path, f"--password={secret}", env=env, flags=["--trace", "all"])
    files = ["--html", tmp_path / "out/page", "--perfetto", tmp_path / "out/trace"]
    report = cli("report", tmp_path / "out", "--json", *files)
    outputs = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    outputs += [request.body for request in backend.requests] + [(said + report.stdout).encode()]
    assert {request.headers["x-key"] for request in backend.requests} == {secret}
    assert not [output for output in outputs if secret.encode() in output]
