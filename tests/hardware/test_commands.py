"""`node`, `doctor` and `run`, as users call them."""

import re
import signal
import subprocess
import sys

import pytest

from otel_ascend.bridge.dcmi import worker
from otel_ascend.catalog import Metric, hardware
from tests.backend import PROTOCOLS, Answer, Backend, wait_until
from tests.support import CLI, ROOT, TORCH_PYTHON, cli, environment, observe, sample, script

no_driver = pytest.mark.skipif(worker.installed(), reason="this machine has the driver")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_node_exports_until_it_is_stopped(dcmi, tmp_path, number):
    command = [CLI, "node", "--device-health-interval", "0.1", "--out", tmp_path / "out"]
    with Backend("http/protobuf") as backend:

        def errors():
            return backend.signals.total("hw.errors", where={"error.type": "uncorrected"})

        env = environment(**backend.env)
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as node:
            try:
                wait_until(lambda: backend.signals.total("hw.network.up") == 2)
                assert errors() == 0
                dcmi.script("ecc 1 7 3")
                wait_until(lambda: errors() == 3)
            finally:
                node.send_signal(number)
            said = node.communicate()[1]
    assert node.returncode == 0 and "Traceback" not in said and "no step" not in said.lower()
    assert {point.rank for point in backend.signals.points} == {None}
    assert backend.signals.total("ascend.device.count") == 2


def test_node_prints_one_reading(dcmi, tmp_path):
    dcmi.script("temperature 0 0x7FFF", "health 1 2", "faults 1 0x80E01801", "voltage 1 crash")
    done = cli("node", "--once", cwd=tmp_path)
    assert done.stdout.splitlines() == [
        "Device  Model  Health    AI core  Memory GiB   Temp  Power    Clock    Procs",
        "0       910B3  ok        25%      16.0 / 64.0  -     139.7 W  800 MHz  0",
        "1       910B3  degraded  25%      16.0 / 64.0  47 C  139.7 W  800 MHz  0",
        "device 1 (npu5) raised error 0x80E01801: node type=HBM, multiple bit ECC error",
    ]
    assert "voltage of device 1 through DCMI crashed" in done.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [("init * error -8002", "-8002"), ("init * crash", "crashed"), ("list * 0 1", "no device")],
)
def test_node_refuses_a_library_that_does_not_work(dcmi, tmp_path, line, cause):
    dcmi.script(line)
    [said] = cli("node", status=2, cwd=tmp_path).stderr.splitlines()
    assert cause in said and "npu-smi" in said


@no_driver
def test_node_says_where_it_looked(tmp_path):
    assert "/usr/local/dcmi" in cli("node", status=2, cwd=tmp_path).stderr


def test_run_attaches_the_device_to_the_rank(dcmi, tmp_path):
    job = script(
        tmp_path,
        """
        import glob, os, time, otel_ascend

        def recorded():
            files = filter(os.path.isfile, glob.glob("out/**", recursive=True))
            return any(b"hw.power" in open(name, "rb").read() for name in files)

        deadline = time.time() + 60
        while not recorded() and time.time() < deadline:
            with otel_ascend.step():
                time.sleep(0.05)
        """,
    )
    dcmi.script("power 1 2500")
    env = {"ASCEND_RT_VISIBLE_DEVICES": "1", "OTEL_METRIC_EXPORT_INTERVAL": 200}
    _, signals = observe(tmp_path, sys.executable, job, env=env, cwd=tmp_path)
    power = {
        (p.rank, p.attributes["hw.id"], p.value) for p in signals.points if p.name == "hw.power"
    }
    assert power == {(0, "npu5", 250)}


def doctor(*flags, **options):
    """The checks by subject, each as one line."""
    text = re.sub(r"\n +", " ", cli("doctor", *flags, **options).stdout)
    return {line[8:23].strip(): " ".join(line.split()) for line in text.splitlines()}


@no_driver
def test_doctor_gives_a_cure_for_what_is_absent():
    checks = doctor("--python", TORCH_PYTHON)
    assert checks["Frameworks"].startswith("ok Frameworks torch 2.")
    assert checks["Shared memory"].split()[0] != "FAILED"
    for subject, cure in {
        "torch_npu": "Install",
        "CANN": "set_env.sh",
        "DCMI": "Install the Ascend driver",
        "Endpoint": "OTEL_EXPORTER_OTLP_ENDPOINT",
    }.items():
        assert checks[subject].startswith("absent") and cure in checks[subject]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_doctor_finds_what_works(dcmi, tmp_path, protocol):
    (tmp_path / "aarch64-linux").mkdir()
    (tmp_path / "aarch64-linux/ascend_toolkit_install.info").write_text("a=b\nversion=8.3.RC1\n")
    with Backend(protocol) as backend:
        checks = doctor(env=backend.env | {"ASCEND_HOME_PATH": tmp_path})
    assert checks["CANN"].startswith("ok CANN 8.3.RC1")
    assert checks["DCMI"] == "ok DCMI reads 2 devices through dcmi"
    assert checks["Overflow"].startswith("ok")
    assert checks["Endpoint"].startswith("ok Endpoint traces, metrics, logs")
    assert [request.body for request in backend.requests] == [b""] * 3


def test_doctor_says_when_overflows_cannot_be_seen(dcmi):
    check = doctor(env={"INF_NAN_MODE_FORCE_DISABLE": 1})["Overflow"]
    assert check.startswith("absent Overflow INF_NAN_MODE_FORCE_DISABLE=1 saturates")


def test_doctor_fails_on_what_is_broken_and_shows_no_secret(dcmi, tmp_path):
    dcmi.script("init * crash")
    with Backend("http/protobuf", lambda _: Answer(401, b"bad key hunter22")) as backend:
        env = backend.env | {"OTEL_EXPORTER_OTLP_HEADERS": "key=hunter22"}
        checks = doctor("--python", tmp_path / "python", env=env, status=1)
    for subject, cause in {"Python": "--python", "DCMI": "crashed", "Endpoint": "HEADERS"}.items():
        assert checks[subject].startswith("FAILED") and cause in checks[subject]
    assert "hunter22" not in str(checks)


def test_the_docs_map_npu_exporter_to_metrics_that_exist():
    page = (ROOT / "docs/device-health.md").read_text()
    rows = [line.split("|") for line in page.partition("## From")[2].splitlines()]
    ours = {name for row in rows if len(row) == 5 for name in re.findall("`(.+?)`", row[2])}
    declared = {value.name for value in vars(hardware).values() if isinstance(value, Metric)}
    assert ours == declared - {hardware.ALARM.name}
    for path in sample("npu-exporter").iterdir():
        for name in re.findall(r"^# TYPE npu_chip_info_(\w+)", path.read_text(), re.M):
            assert name in page
