"""`otel-ascend simulate`, through the real bridge and agent."""

import json
import resource
import signal
import subprocess
import time
from collections import Counter
from statistics import mean

import pytest

from otel_ascend.simulator.faults import KINDS
from tests.backend import wait_until
from tests.support import CLI, cli, environment, recorded

SMALL = ("--ranks", 3, "--steps", 12, "--kernels", 90, "--trace", "all")


def simulate(folder, *flags, **options):
    cli("simulate", "--out", folder, *flags, **options)
    return recorded(folder)


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    began = time.time_ns()
    return simulate(tmp_path_factory.mktemp("healthy"), *SMALL), began, time.time_ns()


def shape(signals):
    zero = min(span.start for span in signals.kernels)
    return sorted((k.rank, k.start - zero, k.end - zero, k.name) for k in signals.kernels)


def test_every_step_has_exactly_its_kernels(healthy):
    signals, _, _ = healthy
    steps = signals.named("training.step")
    assert len(steps) == 36
    assert Counter(kernel.trace for kernel in signals.kernels) == {s.trace: 90 for s in steps}
    report = signals.report
    assert (report["steps"], report["kernels"]["count"]) == (12, 3 * 12 * 90)
    assert (report["dropped"], report["findings"]) == (0, [])
    assert not (signals.folder / "ground_truth.json").exists()


def test_it_looks_like_a_job_on_devices(healthy):
    signals, began, ended = healthy
    assert {span.resource["training.source"] for span in signals.spans} == {"simulated"}
    assert began - 10**9 < max(span.end for span in signals.spans) < ended
    step = signals.named("training.step", rank=1)[4]
    phases = [span.name for span in signals.children(step) if span.name.startswith("training.")]
    assert phases == [f"training.{p}" for p in ("data", "forward", "backward", "optimizer")]
    kernels = [kernel for kernel in signals.kernels if kernel.trace == step.trace]
    assert max(kernel.end for kernel in kernels) > step.end
    assert {"MatMulV3", "FlashAttentionScore"} <= {kernel.name for kernel in kernels}
    assert Counter(k.attributes["ascend.task.kind"] for k in kernels)["communication"] == 6
    tasks = {(k.attributes["ascend.stream.id"], k.attributes["ascend.task.id"]) for k in kernels}
    assert len(tasks) == 90
    assert 6 < signals.total("training.loss", rank=0) < 11
    assert 40 < signals.total("hw.temperature", 0, {"hw.sensor_location": "chip"}) < 70


def test_the_seed_decides_the_job(healthy, tmp_path):
    assert shape(simulate(tmp_path / "same", *SMALL, "--realtime")) == shape(healthy[0])
    assert shape(simulate(tmp_path / "other", *SMALL, "--seed", 1)) != shape(healthy[0])


def test_more_than_the_rings_hold_loses_nothing(tmp_path):
    report = simulate(tmp_path, "--ranks", 2, "--steps", 40, "--kernels", 20_000).report
    assert (report["kernels"]["count"], report["dropped"]) == (1_600_000, 0)


def test_a_thousand_ranks_under_the_usual_limit_on_open_files(tmp_path):
    def limit():
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )

    flags = ("--ranks", 1024, "--steps", 2, "--kernels", 10, "--trace", "none")
    cli("simulate", "--out", tmp_path, *flags, "--device-health", "off", preexec_fn=limit)
    report = json.loads(cli("report", tmp_path, "--json").stdout)
    assert (len(report["ranks"]), report["kernels"]["count"]) == (1024, 20_480)


def time_in(signals, truth, rank, wanted):
    """Kernels' time in a step after the fault, against the time in one before."""
    steps = signals.named("training.step", rank)

    def total(step):
        return sum(k.end - k.start for k in signals.kernels if k.trace == step.trace and wanted(k))

    return total(steps[truth["step"]]) / total(steps[truth["step"] - 2])


def computes(kernel):
    return kernel.attributes["ascend.task.kind"] == "compute"


@pytest.mark.parametrize("fault", KINDS)
def test_a_fault_shows_where_the_ground_truth_says(tmp_path, fault):
    signals = simulate(tmp_path, *SMALL, "--fault", fault.replace("_", "-"), "--seed", 3)
    truth = json.loads((tmp_path / "ground_truth.json").read_text())
    assert (truth["fault"], truth["kind"]) == (fault, KINDS[fault].finding)
    rank, step = truth["rank"], truth["step"]
    other = 0 if rank is None else (rank + 1) % 3
    lengths = [span.end - span.start for span in signals.named("training.step", other)]
    assert signals.report["steps"] == (step - 1 if fault in ("hang", "crash") else 12)
    if fault == "slow_device":
        assert time_in(signals, truth, rank, computes) == pytest.approx(1.5, 0.05)
        assert time_in(signals, truth, other, lambda k: not computes(k)) > 2
    elif fault == "slow_link":
        assert time_in(signals, truth, other, lambda k: not computes(k)) > 5
    elif fault == "launch_bound":
        assert mean(lengths[step:]) > 2 * mean(lengths[: step - 1])
    elif fault == "slow_kernel":
        assert time_in(signals, truth, other, lambda k: k.name == truth["where"]) > 5
    elif fault == "overflow":
        events = [event for event in signals.events if event.name == "training.overflow"]
        assert min((e.attributes["training.step.number"], e.rank) for e in events) == (step, rank)
    elif fault == "hang":
        assert lengths[-1] > 25e9
    elif fault == "crash":
        assert signals.named("training.step", rank)[-1].raw.status.code == 2
    elif fault == "ecc_errors":
        errors = [
            signals.total("hw.errors", r, {"error.type": "uncorrected"}) for r in (rank, other)
        ]
        assert errors == [12 - step + 1, 0]
    else:
        assert signals.total("hw.temperature", rank, {"hw.sensor_location": "chip"}) == 105
    if fault in ("slow_device", "slow_link", "launch_bound", "ecc_errors", "overheating"):
        assert time_in(signals, truth, other, computes) == pytest.approx(1, 0.05)


def test_sigterm_keeps_what_was_played(tmp_path):
    command = [CLI, "simulate", "--realtime", "--steps", "100000", "--out", tmp_path]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: recorded(tmp_path).kernels)
        finally:
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    report = recorded(tmp_path).report
    assert report["kernels"]["count"] == report["steps"] * 4 * 1200 > 0
    assert report["findings"] == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--ranks", 0), "--ranks"),
        (("--steps", "1e30"), "--steps"),
        (("--kernels", 10**12), "--kernels"),
        (("--ranks", 1024, "--kernels", 10**6), "--ranks times --kernels"),
        (("--fault", "gremlins"), "slow_device"),
        (("--fault", "slow_link", "--ranks", 1), "--ranks 2"),
    ],
)
def test_what_cannot_be_played_is_refused_in_one_line(tmp_path, flags, words):
    [line] = cli("simulate", "--out", tmp_path / "out", *flags, status=2).stderr.splitlines()
    assert words in line and not (tmp_path / "out").exists()
