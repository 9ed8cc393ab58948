"""ProfilingManager, as a job calls it."""

import json
import sys
from types import SimpleNamespace

import pytest

from otel_ascend import ProfilingManager
from tests.support import ROOT, TORCH_PYTHON, observe


@pytest.fixture
def manager(monkeypatch):
    """One with no agent, where calls succeed and go nowhere."""
    monkeypatch.setattr(ProfilingManager, "_instance", None)
    for name in ("OTEL_ASCEND_SESSION", "PROFILING_OPTIONS", "JOB_ID"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PROFILING_MODE", "true")
    return ProfilingManager()


@pytest.mark.parametrize("mode", ["", "false", "True", "1"])
def test_when_off_it_starts_and_stops_but_takes_no_report(manager, monkeypatch, mode):
    monkeypatch.setenv("PROFILING_MODE", mode)
    assert manager.start(0) and not manager.enabled
    assert not manager.report_task_names({7: "A"})
    assert manager.reporter.report("framework", b"A 7;") == manager.reporter.flush() == -1
    assert manager.stop()


@pytest.mark.parametrize(
    ("text", "job"), [("12ab", 12), ("", 0), ("ab12", 0), ("007", 7), ("9" * 30, 2**64 - 1)]
)
def test_the_job_id_is_the_leading_digits(manager, monkeypatch, text, job):
    monkeypatch.setenv("JOB_ID", text)
    assert manager.job_id == job


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ("training_trace:task_trace:op_trace", ["training_trace", "task_trace", "op_trace"]),
        ("", [""]),
        ("a: b:", ["a", " b", ""]),
        ('{"training_trace":"on","task_trace":"off","fp_point":"x:y"}', ["training_trace"]),
    ],
)
def test_options_give_the_start_document(manager, monkeypatch, options, features):
    monkeypatch.setenv("PROFILING_OPTIONS", options)
    monkeypatch.setenv("JOB_ID", "5")
    device = {"deviceID": "3", "features": [{"name": name} for name in features], "jobID": "5"}
    assert json.loads(manager.start_config(3)) == {"startCfg": [device]}


def test_a_start_that_cannot_work_says_why(manager, monkeypatch, capfd):
    assert not manager.start(-1) and not manager.start("0")
    monkeypatch.setenv("PROFILING_OPTIONS", '{"task_trace":')
    assert not manager.start(0)
    said = capfd.readouterr().err
    assert "-1 is no device id" in said and "PROFILING_OPTIONS is not valid JSON" in said


def test_reports_need_a_started_device(manager):
    assert manager is ProfilingManager() and not manager.report_task_names({7: "A"})
    assert manager.start(0) and manager.start(0) and manager.start(1)
    assert manager.report_task_names({7: "A"}) and manager.reporter.flush() == 0
    assert not any(map(manager.report_task_names, ({}, None, {"seven": "A"})))
    assert manager.stop(1)
    assert [manager.reporter.report("framework", b"A 7;", device) for device in (0, 1)] == [0, -1]
    assert manager.stop() and manager.stop() and manager.reporter.flush() == -1


def engine(calls, failing=None):
    def method(name, result=0):
        def call(*arguments):
            calls.append((name, *arguments))
            return -1 if name == failing else result

        return call

    plugin = SimpleNamespace(**{name: method(name) for name in ("init", "on_new_config", "uninit")})
    return SimpleNamespace(create_plugin=method("create", plugin), release_plugin=method("release"))


def test_a_plugin_lives_from_the_first_start_to_the_last_stop(manager, monkeypatch):
    monkeypatch.setenv("PROFILING_OPTIONS", '{"task_trace":"on","fp_point":"Conv"}')
    calls = []
    assert manager.register_engine("Mine", engine(calls)) and calls == []
    assert not any(manager.register_engine(name, engine([])) for name in ("Mine", "Framework"))
    assert manager.start(0) and manager.start(1) and manager.stop(0)
    switches = {"task_trace": "on", "fp_point": "Conv"}
    assert calls == [("create",), ("init", manager.reporter), ("on_new_config", switches)]
    assert manager.stop(1)
    assert [call[0] for call in calls[3:]] == ["uninit", "release"]


@pytest.mark.parametrize(("failing", "started"), [("init", False), ("uninit", True)])
def test_a_failing_plugin_fails_the_call_and_is_released(manager, failing, started):
    calls = []
    manager.register_engine("Mine", engine(calls, failing))
    assert (manager.start(0), manager.stop()) == (started, not started)
    assert calls[-1][0] == "release" and manager.reporter.flush() == -1


JOB = """
    import os, sys, time, otel_ascend

    class Engine:
        def create_plugin(self): return self
        def release_plugin(self, plugin): pass
        def init(self, reporter): self.reporter = reporter
        def on_new_config(self, switches): pass
        def uninit(self): self.reporter.report("framework", b"Default/Last-op4 10;", 2)

    manager = otel_ascend.ProfilingManager()
    reporter = manager.reporter
    assert manager.register_engine("Mine", Engine())
    assert manager.start(device_id=5) and manager.stop(5) and manager.start(device_id=2)
    assert manager.report_task_names({7: "Default/a;b c/Conv2D-op1"})
    assert manager.report_task_names({(2, 7): "Default/Add-op3"})
    for _ in range(3):
        with otel_ascend.step():
            starts = [time.time_ns() + offset for offset in range(5)]
            ends = [start + 1000 for start in starts]
            assert reporter.report_tasks([7, 8, 7, 9, 10], [1, 1, 2, 1, 1], starts, ends) == 0
            time.sleep(0.01)
    assert reporter.report("framework", b"Default/ReLU-o") == 0
    assert reporter.report("framework", bytearray(b"p2 8;nonsense;")) == 0
    assert reporter.report("framework", None) == reporter.report_tasks([1], [], [], []) == -1
    assert reporter.flush() == 0
    if not (child := os.fork()):
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture(scope="module")
def job(profiled):
    return profiled(JOB, JOB_ID="42x")[1]


def test_a_session_is_a_span_even_if_never_stopped(job):
    first, second = job.named("ascend.profiling.session")
    assert first.attributes["ascend.device.id"] == 5 and first.end <= second.start
    assert second.attributes == {
        "ascend.profiling.job.id": "42",
        "ascend.device.id": 2,
        "ascend.profiling.features": ["training_trace", "task_trace"],
        "ascend.profiling.engines": ["Framework", "Mine"],
        "ascend.profiling.config": '{"startCfg":[{"deviceID":"2","features":'
        '[{"name":"training_trace"},{"name":"task_trace"}],"jobID":"42"}]}',
    }


def test_reported_tasks_are_named_kernels_in_their_steps(job):
    steps = job.named("training.step")
    assert [[span.name for span in job.children(step)] for step in steps] == [
        ["Conv2D", "ReLU", "Add", "unknown", "Last"]
    ] * 3
    assert job.named("Conv2D")[0].attributes == {
        "ascend.task.kind": "compute",
        "ascend.op.type": "Conv2D",
        "ascend.op.name": "Default/a;b c/Conv2D-op1",
        "ascend.task.id": 7,
        "ascend.stream.id": 1,
        "ascend.device.id": 2,
    }
    assert job.total("ascend.kernel.time") == pytest.approx(15e-6)
    assert (job.report["kernels"]["count"], job.report["dropped"]) == (15, 3)


def test_a_killed_job_keeps_what_it_reported(tmp_path):
    source = (
        "import os, time, otel_ascend; m = otel_ascend.ProfilingManager(); m.start(0);"
        "t = time.time_ns(); n = range(300_000); m.report_task_names({7: 'Add'});"
        "m.reporter.report_tasks([7] * len(n), [1] * len(n), [t] * len(n), [t + 1000] * len(n));"
        "os.kill(os.getpid(), 9)"
    )
    options = {"flags": ["--trace", "none"], "env": {"PROFILING_MODE": "true"}, "status": -9}
    report = observe(tmp_path, sys.executable, "-c", source, **options)[1].report
    assert (report["kernels"]["count"], report["dropped"]) == (300_000, 0)


def test_the_example_runs_where_we_are_not_installed(tmp_path):
    example = ROOT / "examples/reporter_calls.py"
    _, signals = observe(tmp_path, TORCH_PYTHON, example, env={"PROFILING_MODE": "true"})
    assert sorted(span.name for span in signals.kernels) == ["Conv2D", "ReLU"]
