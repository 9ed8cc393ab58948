"""A job that rests between batches of steps, so that each change has a known step."""

import json
import sys
import time

import psutil
import pytest

from tests.bridge.install import build_cann
from tests.control.jobs import PLAIN, running, trace_of, traced
from tests.support import cli, recorded, wait_until


def names(signals, number):
    return sorted(span.name for span in trace_of(signals, number))


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edited")
    (folder / "c.yaml").write_text("trace: none\n")
    flags = ("--config", "c.yaml", "--hang-after", "600")
    with running(folder, PLAIN, sys.executable, flags=flags) as job:

        def then(steps, content, answer="from step"):
            job.run_to(steps)
            job.await_agent(steps - 1)
            return job.edit("c.yaml", content, answer)

        job.lines = {
            "on": then(3, "trace: all"),
            "wrong": then(5, "trace: none\ntrace_level: loud", "keeping"),
            "empty": job.edit("c.yaml", "", "keeping"),
            "half": job.edit("c.yaml", '{"trace": "no', "keeping"),
            "domains": then(7, "trace: all\ndomains: [KVCache, default]"),
        }
        [agent] = [p for p in psutil.Process(job.process.pid).children() if "-c" in p.cmdline()]
        job.run_to(9)
        job.await_agent(8)
        agent.kill()
        job.edit("c.yaml", "trace: all\ntrace_level: phases\nstep_limit: 2", "from step")
        then(13, "trace: all\ntrace_level: phases\nstep_limit: 2")
        job.lines["fixed"] = then(17, "trace: none\nrun_id: other\nhang_after: 1", "run_id")
        wait_until(lambda: "in vain" in job.said())
        job.run_to(19)
        job.signals = job.finish()
    return job


def test_each_change_begins_with_the_next_step_and_survives_the_agent(edited):
    assert edited.lines["on"] == "otel-ascend: from step 4: trace=all"
    assert traced(edited.signals) == [4, 5, 6, 7, 8, 9, 10, 11, 14, 15]
    assert edited.signals.report["steps"] == 19


def test_domains_and_levels_choose_the_spans(edited):
    assert names(edited.signals, 7) == ["evict", "fetch", "plain"]
    assert names(edited.signals, 8) == ["evict", "plain"]
    assert names(edited.signals, 10) == []


def test_a_bad_file_is_named_and_changes_nothing(edited):
    assert "trace_level in" in edited.lines["wrong"]
    assert "must be one of steps, phases, spans, not 'loud'" in edited.lines["wrong"]
    assert "is empty" in edited.lines["empty"]
    assert "cannot read" in edited.lines["half"]


def test_a_change_without_effect_is_explained(edited):
    assert "cannot change while the job runs" in edited.lines["fixed"]
    assert "changes hang_after in vain, since --hang-after overrides it" in edited.said()


def test_changes_are_events(edited):
    events = [e for e in edited.signals.events if e.name == "training.settings"]
    assert events[0].attributes == {
        "training.settings.changed": ["trace"],
        "training.step.number": 4,
    }
    assert "loud" not in "".join(event.body for event in events)


def test_a_service_profiler_file_switches_traces_and_metrics_apart(tmp_path):
    path = tmp_path / "service.json"
    env = {"SERVICE_PROF_CONFIG_PATH": path, "OTEL_METRIC_EXPORT_INTERVAL": 100}
    on = json.dumps({"enable": True, "metric_enable": 0, "domain": "Request", "timelimit": 3})
    with running(tmp_path, PLAIN, sys.executable, env=env, flags=("--hang-after", "600")) as job:
        job.run_to(1)
        wait_until(lambda: recorded(job.out).total("training.running"))
        assert not path.exists()
        job.edit(path.name, '{"enable": 0}', "from step 2")
        job.run_to(3)
        job.await_agent(2)
        job.edit(path.name, on, "from step 4")
        saved = path.stat().st_mtime_ns
        job.run_to(5)
        wait_until(lambda: "the time is up" in job.said())
        job.run_to(9)
        signals = job.finish()
    assert traced(signals)[:3] == [1, 4, 5]
    assert 9 not in traced(signals)
    assert names(signals, 4) == ["fetch"]
    assert signals.total("training.step.duration") == 2
    assert signals.report["steps"] == 9
    assert (path.read_text(), path.stat().st_mtime_ns) == (on, saved)


def test_cpu_sampling_starts_when_it_is_given_a_rate(tmp_path):
    (tmp_path / "c.toml").write_text("cpu_sample_rate = 0")
    env = {"OTEL_METRIC_EXPORT_INTERVAL": 100}
    with running(tmp_path, PLAIN, sys.executable, flags=("--config", "c.toml"), env=env) as job:

        def sampled():
            return any(point.name.startswith("system.") for point in recorded(job.out).points)

        job.run_to(2)
        job.await_agent(1)
        assert not sampled()
        job.edit("c.toml", "cpu_sample_rate = 20", "cpu_sample_rate=20")
        wait_until(sampled)


def test_a_kernel_filter_thins_traces_and_leaves_metrics_whole(tmp_path):
    (tmp_path / "s.json").write_text('{"enable": 1, "kernel_filter": "MatMul; allReduce"}')
    sizes = ("--ranks", 1, "--steps", 8, "--kernels", 100)
    cli(
        "simulate", *sizes, "--out", tmp_path, env={"SERVICE_PROF_CONFIG_PATH": tmp_path / "s.json"}
    )
    signals = recorded(tmp_path)
    assert traced(signals) == list(range(1, 9))
    assert 0 < len(signals.kernels) < signals.total("ascend.kernel.count") == 800
    assert all("MatMul" in s.name or "allReduce" in str(s.attributes) for s in signals.kernels)


def test_kernels_are_traced_between_two_edits_and_again_after_a_third(tmp_path):
    source = """
        import time, cann, otel_ascend
        from paced import paced
        for number in paced():
            with otel_ascend.step():
                cann.kernel(f"Step{number}_0123abcd_high_performance_2100", 2, 1000)
                time.sleep(0.02)
    """
    (tmp_path / "c.yaml").write_text("trace: all")
    flags, env = ("--config", "c.yaml"), build_cann(tmp_path / "cann")
    with running(tmp_path, source, sys.executable, flags=flags, env=env) as job:
        for last, mode in ((2, "kernels"), (4, "off"), (6, "kernels")):
            job.run_to(last)
            time.sleep(1.5)  # for the agent to see that the job rests
            job.edit("c.yaml", f"trace: all\ndevice_trace: {mode}", f"from step {last + 1}")
        job.run_to(8)
        signals = job.finish()
    seen = {span.name for span in signals.kernels} - {"Step5"}  # the job does not wait for the stop
    assert seen == {"Step3", "Step4", "Step7", "Step8"}
    assert [span.name for span in trace_of(signals, 8)] == ["Step8"]
