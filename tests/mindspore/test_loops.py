import subprocess
from math import inf

import numpy as np
import pytest

from tests.mindspore.runs import JOBS, printed, run
from tests.support import MINDSPORE_PYTHON, environment

pytestmark = pytest.mark.mindspore

EAGER, GRAPH = "data forward backward optimizer", "data graph"


def saving(step):
    return [step, step, f"{step} checkpoint"] * 2


# Each way's phases by step, and its number of evaluations.
WAYS = {
    "model_train": (saving(EAGER), 0),
    "model_sink": (saving(EAGER), 0),
    "model_fit": ([EAGER] * 6, 2),
    "model_evaluates_in_a_callback": ([EAGER] * 4, 1),
    "model_of_a_training_cell": ([EAGER] * 3, 0),
    "custom": ([EAGER] * 6, 2),
    "train_cell": ([EAGER] * 6, 2),
    "experimental": ([EAGER] * 6, 2),
    "jit": ([GRAPH] * 6, 2),
    "set_train_in_graph": ([GRAPH] * 6, 2),
    "bytecode": ([GRAPH] * 6, 2),
    "graph_break": ([GRAPH] * 6, 2),
    "accumulation": (["data forward backward " * 3 + "optimizer"] * 2, 0),
    "no_dataset": ([step.removeprefix("data ") for step in saving(EAGER)[1:5]], 1),
    "two_optimizers": ([f"{EAGER} forward backward optimizer"] * 4, 0),
    "language": ([EAGER] * 3, 0),
    "forward_raises_once": ([EAGER, f"data forward {EAGER}", EAGER], 0),
    "scaled": ([EAGER] * 3, 0),
    "skips_an_update": ([EAGER, "data forward backward", EAGER, EAGER], 0),
    "graph:model_train": (saving(GRAPH), 0),
    "graph:model_fit": ([GRAPH] * 6, 2),
    "graph:model_evaluates_in_a_callback": ([GRAPH] * 4, 1),
    "graph:train_cell": ([GRAPH] * 6, 2),
    "graph:jit": ([GRAPH] * 6, 2),
    "kernel_fails_once": ([EAGER] * 2, 0),
}


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    return run(tmp_path_factory.mktemp("loops"), "loops.py", *WAYS)


@pytest.fixture(scope="module")
def ways(observed):
    return observed[2]


def test_steps_have_their_phases_and_evaluations_lie_outside_them(ways):
    assert {name: (way.phases, len(way.evaluations)) for name, way in ways.items()} == WAYS
    for way in ways.values():
        for evaluation in way.evaluations:
            assert not evaluation.parent
            assert all(s.end <= evaluation.start or evaluation.end <= s.start for s in way.steps)


def test_a_model_gives_its_own_step_numbers(ways):
    assert ways["model_fit"].rows["number"].tolist() == [1, 2, 3, 4, 5, 6]
    assert ways["graph:model_train"].rows["number"].tolist() == [1, 2, 3, 4, 5, 6]


def test_a_steps_loss_is_what_the_job_computed_in_it_unscaled(ways):
    for name, way in ways.items():
        computed = np.reshape(way.losses, (len(way.steps), -1)).sum(axis=1)
        assert way.rows["loss"] == pytest.approx(computed, rel=1e-5), name
    assert ways["skips_an_update"].rows["loss"][1] == inf


def test_training_metrics(observed, ways):
    for name in ("model_train", "custom", "experimental", "jit", "graph:model_fit"):
        assert ways[name].rows["samples"].tolist() == [4] * 6
        assert ways[name].rows["learning_rate"][0] == 0.125
    assert ways["model_of_a_training_cell"].rows["learning_rate"][0] == 0.125
    assert ways["accumulation"].rows["samples"].tolist() == [12, 12]
    assert ways["language"].rows["tokens"].tolist() == [32] * 3
    assert ways["no_dataset"].rows["learning_rate"].tolist() == [0.5, 0.25, 0.125, 0.0625]
    assert np.isnan(ways["no_dataset"].rows["samples"]).all()
    assert ways["skips_an_update"].rows["loss_scale"].tolist() == [1024, 1024, 512, 512]
    signals = observed[1]
    assert signals.total("training.tokens") == 96
    assert 0 < signals.total("training.goodput") < 1
    assert len(signals.named("training.startup")) == 1


def test_nothing_is_lost_and_no_loader_is_blamed(observed):
    report = observed[1].report
    assert report["dropped"] == 0
    assert "input_bound" not in [finding["kind"] for finding in report["findings"]]


def test_the_job_computes_and_says_the_same_without_us(observed, tmp_path):
    bare = subprocess.run(
        [MINDSPORE_PYTHON, JOBS / "loops.py", *WAYS],
        env=environment(),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )

    def losses(done):
        return [(way["name"], way["losses"]) for way in printed(done.stdout)]

    def complaints(done):
        lines = done.stderr.splitlines()
        return [line.split("(")[0] for line in lines if "Warning" in line or line.startswith("[")]

    done = observed[0]
    assert losses(done) == losses(bare)
    assert done.stdout.count("\n") == bare.stdout.count("\n")
    assert complaints(done) == complaints(bare)
    assert "the job goes on" not in done.stderr
