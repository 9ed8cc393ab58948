"""The probe in another's process: start-up, `step` and `span`."""

import json
import subprocess
import sys

from tests.probe.runs import number, seconds, shape
from tests.support import TORCH_PYTHON, environment, observe, script

MARKED = """
    import threading, time, otel_ascend

    @otel_ascend.span("reward", domain="rl")
    def reward():
        with otel_ascend.span("judge"):
            time.sleep(0.01)

    for number in (41, None):
        with otel_ascend.step(number):
            with otel_ascend.step():
                reward()
            helper = threading.Thread(target=reward)
            helper.start()
            helper.join()
        time.sleep(0.05)
    try:
        with otel_ascend.step():
            raise KeyError("the job's own")
    except KeyError as error:
        print(error)
    otel_ascend.step()(reward)()
"""


def test_step_and_span_serve_a_loop_that_we_cannot_see(tmp_path):
    job = script(tmp_path, MARKED)
    done, signals = observe(tmp_path, TORCH_PYTHON, job)
    steps = signals.named("training.step")
    assert done.stdout == '"the job\'s own"\n'
    assert list(map(number, steps)) == [41, 42, 43]
    assert [shape(signals, step) for step in steps] == ["[reward][reward]"] * 2 + ["[reward]"]
    assert steps[1].start - steps[0].end >= 0.05e9
    for span in signals.named("reward"):
        assert (shape(signals, span), span.attributes["training.domain"]) == ("[judge]", "rl")
        assert seconds(span) >= 0.01


def test_without_an_agent_they_do_nothing(tmp_path):
    job = script(tmp_path, MARKED)
    done = subprocess.run(
        [sys.executable, job], env=environment(), cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [job])


def test_a_wrong_step_number_is_said_once_and_the_job_goes_on(tmp_path):
    job = "import otel_ascend\nfor _ in 'ab':\n  with otel_ascend.step('first'): pass"
    done, signals = observe(tmp_path, TORCH_PYTHON, "-c", job)
    assert done.stderr.count("numbering a step failed") == 1
    assert signals.report["steps"] == 2


def test_the_job_keeps_its_sitecustomize_and_sees_nothing_of_ours(tmp_path):
    script(tmp_path, "import sys\nsys.customized = OWNER = 'the job'", "sitecustomize.py")
    job = """
        import importlib.util, sitecustomize, sys
        print(sys.customized, sitecustomize.OWNER, sys.path, importlib.util.find_spec("numpy"))
    """
    command, env = [TORCH_PYTHON, script(tmp_path, job)], {"PYTHONPATH": tmp_path}
    alone = subprocess.run(command, env=environment(**env), capture_output=True, text=True)
    assert alone.stdout.startswith("the job the job")
    assert observe(tmp_path, *command, env=env)[0].stdout == alone.stdout


def test_a_python_that_does_not_train_loads_next_to_nothing(tmp_path):
    command = [TORCH_PYTHON, "-c", "import sys; print(list(sys.modules))"]

    def loaded(done):
        return set(json.loads(done.stdout.replace("'", '"')))

    alone = subprocess.run(command, env=environment(), capture_output=True, text=True)
    added = loaded(observe(tmp_path, *command)[0]) - loaded(alone)
    assert not added & {"typing", "json", "re", "threading", "otel_ascend.probe.timeline"}
    assert "otel_ascend.probe.startup" in added
