"""The simulated job obeys what a real one must."""

import csv
from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_ascend.simulator import workload
from otel_ascend.simulator.timeline import Conditions, Timeline
from tests.support import sample

sizes = settings(max_examples=60, derandomize=True, deadline=None)


@sizes
@given(st.integers(0, 400), st.integers(1, 4), st.floats(0.5, 30), st.integers(0, 99))
def test_kernels_follow_their_launches_and_each_other(kernels, ranks, launch, seed):
    work = workload.plan(kernels, ranks)
    played = Timeline(work, ranks, seed).play(4, Conditions(launch=launch))
    assert played.kernel_start.shape == (ranks, 4, kernels)
    assert (played.kernel_launch <= played.kernel_start).all()
    assert (played.kernel_start < played.kernel_end).all()
    assert (played.edges[..., :1] < played.kernel_launch).all()
    assert (played.kernel_launch < played.edges[..., -1:]).all()
    assert (np.diff(played.edges) > 0).all()
    assert (played.edges[:, 1:, 0] == played.edges[:, :-1, -1]).all()
    collective = np.isin(np.arange(kernels), work.collective)
    for stream in (collective, ~collective):
        start = played.kernel_start[..., stream].reshape(ranks, -1)
        end = played.kernel_end[..., stream].reshape(ranks, -1)
        assert (start[:, 1:] >= end[:, :-1]).all()
    assert (played.kernel_end[..., collective] == played.kernel_end[:1, :, collective]).all()


@sizes
@given(st.integers(1, 200), st.integers(1, 3), st.integers(1, 7))
def test_batches_do_not_change_the_job(kernels, ranks, cut):
    work = workload.plan(kernels, ranks)
    whole = Timeline(work, ranks, 5).play(8, Conditions())
    timeline = Timeline(work, ranks, 5)
    parts = [timeline.play(steps, Conditions()) for steps in (cut, 8 - cut)]
    for field in ("edges", "kernel_start", "kernel_end", "loss"):
        joined = np.concatenate([getattr(part, field) for part in parts], axis=1)
        assert (joined == getattr(whole, field)).all()


def test_the_operator_mix_is_that_of_a_real_capture():
    path = next(sample("torch-npu-4rank-cann83").rglob("kernel_details.csv"))
    real, ours = Counter(), Counter()
    with path.open() as file:
        for row in csv.DictReader(file):
            if not row["Type"].startswith("hcom_"):
                real[row["Type"]] += float(row["Duration(us)"])
    work = workload.plan(2448, 1)
    for operator, duration in zip(work.operator, work.duration_ns, strict=True):
        ours[workload.OPERATORS[operator].type] += duration / 1000
    assert set(ours) <= set(real)
    assert 0.9 < ours.total() / real.total() < 1.1
    for name in real:
        assert abs(ours[name] / ours.total() - real[name] / real.total()) < 0.04, name
