"""Libraries that run the loop themselves, against their real packages."""

import ast
import math

import pytest

from tests.probe.runs import Process, Run
from tests.support import FRAMEWORKS_PYTHON, ROOT, observe, script

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("trainers"), "trainers.py", FRAMEWORKS_PYTHON)


@pytest.fixture(scope="module")
def megatron(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("megatron"), "megatron_core.py", FRAMEWORKS_PYTHON)


@pytest.mark.parametrize(
    ("name", "numbers", "shapes", "evaluations"),
    [
        ("trainer", [1, 2, 3, 4, 5, 6], ["ddfbfbo", "ddfbfboc"] * 3, 2),
        ("trainer_resumed", [3, 4, 5, 6], ["ddfbfbo"] * 4, 2),
        ("accelerated", [1, 2, 3, 4], ["dfbdfbo"] * 3 + ["dfbdfboc"], 2),
        ("lit", [1, 2, 3, 4], ["dfbdfbo", "dfbdfboc"] * 2, 3),  # the first is its sanity check
        ("lit_resumed", [5, 6], ["dfbdfbo"] * 2, 2),
        ("lit_manual", [2, 4, 6, 8], ["dffboo"] * 4, 2),  # it counts each optimizer's update
    ],
)
def test_steps_have_their_frameworks_numbers(run, name, numbers, shapes, evaluations):
    job = run(name)
    assert (job.numbers, job.shapes.split()) == (numbers, shapes)
    assert job.printed("step") in ([], numbers)
    assert len(job.named("training.evaluation")) == evaluations
    for span in job.named("training.evaluation"):
        assert all(step.end <= span.start or span.end <= step.start for step in job.steps)
    assert job.column("samples") == [2 * shape.count("d") for shape in shapes]


@pytest.mark.parametrize("name", ["trainer", "trainer_resumed"])
def test_values_match_the_trainers_log(run, name):
    job = run(name)
    assert job.column("loss") == pytest.approx(job.printed("loss"))
    assert job.column("gradient_norm") == pytest.approx(job.printed("grad_norm"))
    assert job.column("learning_rate") == pytest.approx(job.printed("learning_rate"))
    assert set(job.column("tokens")) == {20}


def test_an_accumulated_loss_is_the_mean_of_its_micro_batches(run):
    assert run("accelerated").column("loss") == pytest.approx(run("accelerated").printed("loss"))
    parts = run("lit").printed("part")
    means = [(a + b) / 2 for a, b in zip(parts[::2], parts[1::2], strict=True)]
    assert run("lit").column("loss") == pytest.approx(means)


@pytest.mark.parametrize(
    ("name", "numbers", "shapes"),
    [
        ("resumed", [101, 102, 103, 104], "dfbdfbo dfbdfbo dfbdfboc dfbdfbo"),
        ("own_loop", [1, 2, 3, 4], "dfbdfbo dfbdfbo dfbdfbo dfbdfbo"),
    ],
)
def test_megatron_with_micro_batches_and_wrapped_optimizers(megatron, name, numbers, shapes):
    job = megatron(name)
    assert (job.numbers, job.shapes) == (numbers, shapes)
    assert len(job.named("training.evaluation")) == shapes.count("c")
    assert job.column("loss") == pytest.approx(job.printed("loss"))
    assert job.column("skipped") == job.printed("skipped") == [0, 1, 0, 0]
    assert job.column("loss_scale") == [64] * 4
    assert job.column("learning_rate") == [0.125] * 4
    assert job.column("tokens") == [20] * 4
    assert [math.isfinite(norm) for norm in job.column("gradient_norm")] == [
        True,
        False,
        True,
        True,
    ]


def test_fine_tuning_distilgpt2_matches_its_log(tmp_path):
    example = [ROOT / "examples/finetune_distilgpt2.py", "--steps", "3", "--length", "8"]
    done, signals = observe(tmp_path, FRAMEWORKS_PYTHON, *example, cwd=tmp_path)
    job = Process(signals, signals.named("training.step")[0].resource["process.pid"], done.stdout)
    logs = [ast.literal_eval(line) for line in done.stdout.splitlines() if "'grad_norm'" in line]
    assert (job.numbers, job.shapes) == ([1, 2, 3], "dfbo dfbo dfboc")
    assert job.column("loss") == pytest.approx([float(log["loss"]) for log in logs], rel=1e-3)
    assert job.column("tokens") == [16] * 3


def test_megatrons_real_loop_has_the_names_that_the_stand_in_has(tmp_path):
    source = """
        import inspect, torch
        torch.jit.script = lambda function: function
        from megatron.training import training
        from otel_ascend.probe.hooks import wrappers
        for name in ("train_step", "evaluate", "save_checkpoint"):
            print(getattr(training, name) in wrappers)
        call = inspect.getsource(training.train).partition("= train_step(")[2].partition(")")[0]
        print("iteration=iteration" in call)
    """
    done, _ = observe(tmp_path, FRAMEWORKS_PYTHON, script(tmp_path, source))
    assert done.stdout.split()[-4:] == ["True"] * 4
