"""`instrument()`, the instrumentor, the job's own spans and its own providers."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.probe.runs import number, shape
from tests.support import FRAMEWORKS_PYTHON, ROOT, environment, observe, recorded, script

SDK = """
    import json, psutil, otel_ascend
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    kept, reader = InMemorySpanExporter(), InMemoryMetricReader()
    tracers, meters = TracerProvider(), MeterProvider([reader])
    tracers.add_span_processor(SimpleSpanProcessor(kept))
    tracer = tracers.get_tracer("job")

    def train(steps):
        for _ in range(steps):
            with otel_ascend.step(), otel_ascend.span("work"):
                with tracer.start_as_current_span("query"), tracer.start_as_current_span("row"):
                    pass

    def show():
        spans = [
            [s.name, s.context.trace_id, s.context.span_id, s.parent and s.parent.span_id]
            for s in kept.get_finished_spans()
        ]
        data = reader.get_metrics_data()
        scopes = data.resource_metrics[0].scope_metrics if data else []
        points = {m.name: m.data.data_points[0] for scope in scopes for m in scope.metrics}
        counts = {name: getattr(point, "count", None) for name, point in points.items()}
        print(json.dumps([spans, counts, len(psutil.Process().children())]))
"""


def call(folder, *command, **env):
    env = environment(OTEL_ASCEND_OUT=folder / "out", **env)
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done, recorded(folder / "out")


def with_sdk(folder, source):
    return script(folder, textwrap.dedent(SDK) + textwrap.dedent(source))


def identity(span):
    return int.from_bytes(span.trace, "big"), int.from_bytes(span.id, "big")


def parents(spans, name):
    return [(trace, parent) for own_name, trace, _, parent in spans if own_name == name]


def selves(spans, name):
    return [(trace, span) for own_name, trace, span, _ in spans if own_name == name]


def test_the_jobs_spans_are_children_of_a_step_chosen_beforehand(tmp_path):
    job = with_sdk(tmp_path, "with tracer.start_as_current_span('epoch'): train(10)\nshow()")
    done, signals = observe(tmp_path, sys.executable, job, flags=["--trace-every", "8"])
    spans, _, _ = json.loads(done.stdout)
    steps = {number(step): identity(step) for step in signals.named("training.step")}
    (epoch,) = selves(spans, "epoch")
    chosen = (1, 2, 3, 4, 5, 8)
    assert parents(spans, "query") == [steps[n] if n in chosen else epoch for n in range(1, 11)]
    assert parents(spans, "row") == selves(spans, "query")


def test_instrument_starts_an_agent_that_ends_with_the_job(tmp_path):
    job = with_sdk(tmp_path, "otel_ascend.instrument(run_id='mine')\ntrain(3)")
    done, signals = call(tmp_path, sys.executable, job)
    assert "3 steps on 1 rank" in done.stderr
    assert [step.resource["training.run.id"] for step in signals.named("work")] == ["mine"] * 3


def test_instrument_under_run_starts_no_second_agent(tmp_path):
    job = with_sdk(tmp_path, "otel_ascend.instrument()\ntrain(3)\nshow()")
    done, signals = observe(tmp_path, sys.executable, job)
    assert (json.loads(done.stdout)[2], signals.report["steps"]) == (0, 3)


def test_a_wrong_setting_is_said_and_the_job_goes_on(tmp_path):
    job = with_sdk(tmp_path, "otel_ascend.instrument(traec='all')\ntrain(1)")
    done, _ = call(tmp_path, sys.executable, job)
    assert done.stderr == "otel-ascend: not observing this process: there is no setting 'traec'\n"


def test_the_instrumentor_goes_on_and_off_and_on_again(tmp_path):
    source = """
        import os
        before = dict(os.environ), TracerProvider, type(tracer).start_span
        for steps in (2, 3):
            otel_ascend.AscendInstrumentor().instrument()
            assert otel_ascend.AscendInstrumentor().is_instrumented_by_opentelemetry
            assert not psutil.Process().children()
            train(steps)
            otel_ascend.AscendInstrumentor().uninstrument()
            train(7)
        assert before == (dict(os.environ), TracerProvider, type(tracer).start_span)
        show()
    """
    done, signals = call(tmp_path, sys.executable, with_sdk(tmp_path, source))
    spans, _, children = json.loads(done.stdout)
    steps = signals.named("training.step")
    assert (list(map(number, steps)), children) == ([1, 2, 1, 2, 3], 0)
    assert [pair for pair in parents(spans, "query") if pair[1]] == list(map(identity, steps))


def test_own_providers_take_step_spans_and_step_metrics(tmp_path):
    source = """
        instrumentor = otel_ascend.AscendInstrumentor()
        instrumentor.instrument(tracer_provider=tracers, meter_provider=meters)
        train(7)
        instrumentor.uninstrument()
        show()
    """
    done, signals = call(tmp_path, sys.executable, with_sdk(tmp_path, source))
    spans, counts, _ = json.loads(done.stdout)
    steps = selves(spans, "training.step")
    assert len(steps) == counts["training.step.duration"] == signals.report["steps"] == 7
    assert parents(spans, "work") == parents(spans, "query") == steps
    assert "training.phase.time" in counts
    assert (signals.spans, signals.total("training.step.duration")) == ([], 0)


def test_own_providers_obey_the_switches(tmp_path):
    source = """
        options = {"tracer_provider": tracers, "meter_provider": meters}
        otel_ascend.instrument(**options, trace="none", metrics=False)
        train(2)
        otel_ascend.uninstrument()
        show()
    """
    spans, counts, _ = json.loads(
        call(tmp_path, sys.executable, with_sdk(tmp_path, source))[0].stdout
    )
    assert ({span[0] for span in spans}, counts) == ({"query", "row"}, {})


@pytest.mark.frameworks
def test_opentelemetry_instrument_observes_an_unedited_script(tmp_path):
    launcher = Path(FRAMEWORKS_PYTHON).with_name("opentelemetry-instrument")
    job = [FRAMEWORKS_PYTHON, ROOT / "examples/train_mlp.py", "--steps", "5"]
    exporters = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
    done, signals = call(tmp_path, launcher, *job, **exporters)
    assert signals.report["steps"] == 5
    assert done.stderr.count("5 steps on 1 rank") == 1


@pytest.mark.frameworks
def test_a_notebook_that_has_begun_to_train(tmp_path):
    source = """
        import time
        from IPython import InteractiveShell

        for cell in (
            "import torch, otel_ascend",
            "model = torch.nn.Linear(1, 1); optimizer = torch.optim.SGD(model.parameters())",
            "def step(): model(torch.ones(1)).sum().backward(); optimizer.step()",
            "def hooked(): return torch.nn.Module.__call__, torch.save, type(optimizer).step",
            "step(); before = hooked()",
            "otel_ascend.instrument()",
            "step(); step()",
            "import time; time.sleep(0.3)",
            "step()",
            "otel_ascend.uninstrument()",
            "step(); assert hooked() == before",
        ):
            InteractiveShell.instance().run_cell(cell).raise_error()
    """
    _, signals = call(tmp_path, FRAMEWORKS_PYTHON, script(tmp_path, source), IPYTHONDIR=tmp_path)
    steps = signals.named("training.step")
    assert [shape(signals, step) for step in steps] == ["fbo"] * 3
    assert steps[2].start - steps[1].end >= 0.3e9
