"""The rule alone, on steps and facts made up for each case."""

import numpy as np
import pytest

from otel_ascend.catalog import hardware, host
from otel_ascend.diagnose.input_bound import InputBound
from otel_ascend.records import STEP_ROW, Ended, Fact, Origin, Samples

RANK = Origin("a", 3)


class Job:
    def __init__(self, workers=2, asynchronous=False, free_cores=4.0, quota=None, running=1.0):
        self.rule, self.now, self.number, self.workers = InputBound(), 10**18, 1, workers
        stage = {"workers": workers, "option": "num_workers", "threads": False}
        self.fact(host.STATE_FACT, asynchronous=asynchronous, stages={"load": stage})
        self.load = {"machine_busy": 0.5, "free_cores": free_cores, "quota": quota}
        self.running = running

    def fact(self, name, **data):
        self.rule.observe(Fact(RANK, name, self.now + 1, data))

    def train(self, waits, rest=0.05, idle=np.nan):
        """Gives what holds after these steps."""
        rows = np.zeros(len(waits), STEP_ROW)
        rows["data"], rows["idle"] = waits, idle
        rows["duration_ns"] = (rows["data"] + rest) * 1e9
        rows["start_ns"] = self.now + rows["duration_ns"].cumsum() - rows["duration_ns"]
        rows["number"] = self.number + np.arange(len(rows))
        self.now += int(rows["duration_ns"].sum()) - 1
        self.number += len(rows)
        self.fact(host.LOAD_FACT, **self.load, stages={"load": self.running})
        places = [["/work/train.py", 40, "decode", ["__getitem__"], True, 0.3]]
        times = {"seconds": 0.3, "busy": 0.3, "running": 0.3 * self.running}
        self.fact(host.PROFILE_FACT, stage="load", places=places, **times)
        self.rule.steps(RANK, rows)
        return list(self.rule.findings())


def test_a_late_fault_is_raised_within_60_steps_with_its_onset_and_clears():
    job = Job()
    assert not job.train([0.0] * 203)
    [finding] = job.train([0.05] * 40)
    assert (finding.rank, finding.step, finding.where) == (3, 204, "train.py:40 in decode")
    assert finding.cost_s == pytest.approx(2.0, abs=0.4)
    assert "Raise num_workers from 2" in finding.advice
    job.train([0.0] * 40)
    assert not job.train([0.0])


def test_a_fault_that_comes_and_goes_within_one_batch_is_still_given():
    assert len(Job().train([0.0] * 500 + [0.05] * 100 + [0.0] * 500)) == 1


def test_many_workers_deliver_in_waves():
    assert Job(workers=16).train(([1.0] + [0.0] * 15) * 4)


@pytest.mark.parametrize(
    ("waits", "rest"),
    [
        ([0.5] * 15 + [0.0] * 100, 0.05),  # warm-up
        ([0.001] * 5000, 0.0005),  # a toy model
        ([0.004] * 200, 0.2),
        (([3.0] + [0.0] * 49) * 6, 0.05),  # a rare stall
    ],
)
def test_healthy_jobs(waits, rest):
    assert not Job().train(waits, rest)


def test_epoch_starts_are_no_fault_however_short_the_epochs():
    job = Job(workers=2)
    for _ in range(30):
        job.fact(host.EPOCH_FACT, workers=2)
        assert not job.train([2.0, 0.7, 0.0, 0.0, 0.0])
    job.rule.observe(Ended(RANK, job.now))
    assert not list(job.rule.findings())


def test_the_source_rule_lowers_the_bar():
    assert Job(running=0.9).train([0.008] * 100)
    assert not Job(running=0.6).train([0.008] * 100)


def test_waiting_while_the_device_works_is_no_loss():
    assert not Job().train([0.05] * 100, idle=0.001)
    assert Job().train([0.05] * 100, idle=0.05)


@pytest.mark.parametrize(
    ("busy", "wait", "found"), [(0.97, 0.2, 0), (0.5, 0.03, 1), (None, 0.03, 0)]
)
def test_with_no_workers_and_no_kernels_the_devices_load_decides(busy, wait, found):
    job = Job(workers=0, asynchronous=True)
    if busy:
        cores = ((hardware.UNIT, "general"),)
        job.rule.observe(Samples(Origin("node"), hardware.UTILIZATION, cores, [0], [busy]))
    assert len(job.train([wait] * 100)) == found


def test_no_more_workers_are_advised_without_a_free_core():
    [finding] = Job(free_cores=0.1, quota=2.0).train([0.05] * 60)
    assert "workers" not in finding.advice
    assert "CPU limit of 2" in finding.advice
