"""A GPU runs behind its host as an NPU does. These tests need one, and PyTorch beside pytest."""

import json
import shutil
import sys

import numpy as np
import pytest

from tests.probe.runs import Run

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no GPU")
LOOPS = ["plain", "bfloat16", "scaled", "overflow", "data_parallel", "compiled"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("gpu"), "gpu.py", sys.executable)


@pytest.fixture(scope="module")
def alone(run):
    return run.unobserved()


def waited(output):
    [line] = (line for line in output.splitlines() if line.startswith("waited"))
    return set(json.loads(line.removeprefix("waited")))


def losses(output):
    return [line for line in output.splitlines() if line.startswith("loss")]


@pytest.mark.parametrize("name", [*LOOPS, "captured"])
def test_the_job_waits_no_more_than_alone_and_has_the_same_losses(run, alone, name):
    assert waited(alone[name]) <= {1, 2}  # while its own kernels load
    assert waited(run(name).output) <= waited(alone[name])
    assert losses(run(name).output) == losses(alone[name])


@pytest.mark.parametrize("name", LOOPS)
def test_each_loss_joins_its_own_step(run, name):
    job = run(name)
    assert job.numbers == list(range(1, 31))
    np.testing.assert_array_equal(job.column("loss")[:-1], job.printed("loss")[:-1])


def test_an_overflow_is_placed_in_its_step(run):
    pid = run("overflow").pid
    events = [e for e in run.signals.events if e.resource.get("process.pid") == pid]
    first = next(event for event in events if event.name == "training.overflow")
    assert first.attributes["training.step.number"] == 11


def test_a_wait_would_show_as_that_of_a_dump_does(tmp_path):
    dumping = Run(tmp_path, "gpu.py", sys.executable, ("--dump", "overflow"), ["plain"])
    assert waited(dumping("plain").output) >= set(range(3, 31))
