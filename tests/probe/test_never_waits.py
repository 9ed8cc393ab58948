"""On a device that runs behind its host (see jobs/device.py), the probe never waits for it."""

import math

import pytest

from tests.probe.runs import Run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("device"), "device.py")


def test_the_stand_in_sees_a_wait(run):
    assert "_local_scalar_dense" in run("the_stand_in_sees_a_wait").output


def test_values_come_late_and_join_their_own_step(run):
    job, arrived = run("lagging"), slice(5)
    assert job.output.endswith("waits []\n")
    assert job.numbers == list(range(1, 9))
    assert job.column("loss")[arrived] == job.printed("loss")[arrived]
    assert job.column("gradient_norm")[arrived] == job.printed("norm")[arrived]
    assert job.column("loss_scale")[arrived] == [8, 16, 32, 64, 128]
    assert math.isnan(job.column("loss")[-1])  # still on its way at the exit


def test_a_device_that_never_answers_costs_values_and_no_step(run):
    job = run("stuck")
    assert job.output.endswith("waits []\n")
    assert job.numbers == list(range(1, 101))
    assert not job.points("training.loss")
