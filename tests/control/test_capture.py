import json
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.control.jobs import PLAIN, running, trace_of, traced
from tests.support import MINDSPORE_PYTHON, TORCH_PYTHON, cli, observe, script, wait_until

TWO_RANKS = """
import os, time, torch, torch.distributed as dist
from pathlib import Path

rank = int(os.environ["RANK"])
dist.init_process_group("gloo", init_method=f"file://{Path.cwd()}/store", rank=rank, world_size=2)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.0)
profiled, number, stop = [], 0, torch.zeros(1)
while not stop:
    number += 1
    model(torch.ones(2, 4)).sum().backward()
    profiled += [number] * torch.autograd._profiler_enabled()
    optimizer.step()
    stop += Path("allowed").read_text() == "stop"
    dist.all_reduce(stop)
    time.sleep(0.01)
Path(f"profiled{rank}").write_text(str(profiled))
"""
BOTH = ("sh", "-c", f'RANK=1 {TORCH_PYTHON} "$0" & RANK=0 {TORCH_PYTHON} "$0" && wait $!')


def capture(job, *flags, **options):
    return cli("capture", "--out", job.out, *flags, **options)


def steps_of(done):
    first, last = re.search(r"capturing steps (\d+) to (\d+)", done.stdout).groups()
    return list(range(int(first), int(last) + 1))


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with running(folder, TWO_RANKS, *BOTH, flags=("--trace", "none")) as job:
        summaries = lambda: "".join(p.read_text() for p in job.out.glob("*/summary.json"))  # noqa: E731
        wait_until(lambda: summaries().count('"first_step":1,') == 2, 120)
        job.first = cli("capture", "--steps", 3, "--wait", cwd=folder)
        flags = ("--profiler-modules", "on", "--api-filter", "nn.Module;addmm")
        job.second = capture(job, "--steps", 2, "--wait", *flags)
        job.signals = job.finish()
    return job


def test_all_ranks_profile_the_same_steps_and_no_others(ranks):
    steps = steps_of(ranks.first) + steps_of(ranks.second)
    assert len(steps) == 5
    assert "on 2 ranks" in ranks.first.stdout
    for rank in (0, 1):
        assert json.loads((ranks.folder / f"profiled{rank}").read_text()) == steps
        assert traced(ranks.signals, rank) == steps
    assert ranks.signals.findings == []
    assert "profiler_start" not in ranks.said()


def test_operators_are_in_their_steps_traces_under_their_phases(ranks):
    for number in steps_of(ranks.first):
        spans = trace_of(ranks.signals, number, 1)
        assert Counter(span.name for span in spans)["aten::addmm"] == 2
        [forward] = [span for span in spans if span.name == "training.forward"]
        layers = [s for s in ranks.signals.children(forward) if s.name.startswith("aten::")]
        assert [span.name for span in layers] == ["aten::linear", "aten::relu", "aten::linear"]
        assert layers[0].attributes["ascend.op.input.shapes"].startswith("[[2, 4], [8, 4]")


def test_a_capture_takes_filters_and_modules(ranks):
    names = {span.name for span in trace_of(ranks.signals, steps_of(ranks.second)[1], 0)}
    assert {"nn.Module: Sequential_0", "nn.Module: ReLU_0", "aten::addmm"} < names
    assert "aten::relu" not in names


def test_the_profilers_files_are_kept_and_private(ranks):
    folders = list((ranks.out / "profiles").iterdir())
    assert len(folders) == 4
    assert all((folder / "trace_view.json").exists() for folder in folders)
    assert {folder.stat().st_mode & 0o777 for folder in folders} == {0o700}


def test_the_jobs_own_profiler_comes_first(tmp_path):
    source = """
    import torch
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for number in range(1, 7):
        model(torch.ones(2, 4)).sum().backward()
        if number == 3:
            with torch.autograd.profiler.profile() as own:
                torch.ones(1).cos()
            print([event.name for event in own.function_events if "cos" in event.name])
        optimizer.step()
    """
    job = script(tmp_path, source)
    done, signals = observe(tmp_path, TORCH_PYTHON, job, flags=("--profiler", "on"))
    assert done.stdout == "['aten::cos']\n"
    assert "the profiler stopped early: the job has a profiler of its own" in done.stderr
    seen = [any(s.name == "aten::linear" for s in trace_of(signals, n)) for n in (2, 3, 4)]
    assert seen == [True, True, False]


def test_torch_npus_kernels_go_to_the_steps_that_launched_them(tmp_path):
    source = """
    import torch, torch_npu, otel_ascend
    for number in range(1, 7):
        with otel_ascend.step(number + 100):
            for _ in range(number):
                torch_npu.launch("MatMul")
    """
    (tmp_path / "s.json").write_text(
        '{"enable": 1, "acl_task_time": 3, "torch_prof_step_num": 3, "torch_prof_stack": true,'
        ' "acl_prof_task_time_level": "L1", "aclprofAicoreMetrics": "ACL_AICORE_MEMORY_UB"}'
    )
    env = {
        "SERVICE_PROF_CONFIG_PATH": tmp_path / "s.json",
        "PYTHONPATH": Path(__file__).with_name("standins"),
    }
    _, signals = observe(tmp_path, TORCH_PYTHON, script(tmp_path, source), env=env)
    for name in ("aten::matmul", "MatMul"):
        counts = [sum(name in s.name for s in trace_of(signals, n)) for n in range(101, 107)]
        assert counts == [0, 2, 3, 4, 0, 0]
    assert signals.report["kernels"]["compute"] == {"count": 9, "time_us": 2700}
    [raw] = (tmp_path / "out/profiles").rglob("raw")
    asked = json.loads(raw.read_text())
    assert (asked["profiler_level"], asked["aic_metrics"]) == ("Level1", "ACL_AICORE_MEMORY_UB")
    assert asked["with_stack"]


def test_a_job_with_no_framework_is_traced_and_told_why_it_has_no_profile(tmp_path):
    with running(tmp_path, PLAIN, sys.executable, flags=("--trace", "none")) as job:
        job.run_to(3)
        job.await_agent(2)
        assert capture(job, "--steps", 2).stdout == "capturing steps 4 to 5 on 1 rank\n"
        assert "steps 4 to 5 is not yet done" in capture(job, status=1).stderr
        assert "no such job" in cli("capture", "--run-id", "nobody's", status=2).stderr
        job.run_to(8)
        signals = job.finish()
    assert traced(signals) == [4, 5]
    assert "captured steps 4 to 5, but there is no profile of rank 0: the job uses" in job.said()


def test_a_wrong_count_is_refused():
    assert "--steps must be a whole number from 1" in cli("capture", "--steps", 0, status=2).stderr


@pytest.mark.mindspore
def test_mindspores_operators_are_captured(tmp_path):
    source = """
    import mindspore as ms, numpy as np
    from paced import paced
    net = ms.nn.Dense(4, 1)
    optimizer = ms.nn.SGD(net.trainable_params(), 0.01)
    gradients = ms.value_and_grad(lambda x: net(x).sum(), None, optimizer.parameters)
    for _ in paced():
        loss, grads = gradients(ms.Tensor(np.ones((2, 4), np.float32)))
        optimizer(grads)
        net.weight.asnumpy()
    """
    with running(tmp_path, source, MINDSPORE_PYTHON, flags=("--trace", "none")) as job:
        job.run_to(3)
        job.await_agent(2)
        assert steps_of(capture(job, "--steps", 2)) == [4, 5]
        job.run_to(7)
        wait_until(lambda: "captured steps" in job.said())
        assert steps_of(capture(job, "--steps", 2)) == [8, 9]
        job.run_to(9)
        signals = job.finish()
    assert traced(signals) == [4, 5, 8, 9]
    counts = [sum("MatMul" in s.name for s in trace_of(signals, n)) for n in traced(signals)]
    assert counts == [2] * 4
    assert "rofiler" not in job.said() + (tmp_path / "stdout").read_text()
