"""Findings as users get them: simulated devices, real captures and real jobs."""

import json
import subprocess

import pytest

from tests.support import CLI, ROOT, TORCH_PYTHON, cli, environment, observe, recorded, sample

JOB = ROOT / "benchmarks/scoring/job.py"
FAULTS = ["slow_device", "slow_link", "launch_bound", "slow_kernel", "ecc_errors", "overheating"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_simulated_fault_gives_its_one_finding(tmp_path, fault):
    done = cli("simulate", "--fault", fault, "--seed", 5, "--trace", "none", "--out", tmp_path)
    truth = json.loads((tmp_path / "ground_truth.json").read_text())
    (found,) = recorded(tmp_path).report["findings"]
    assert [found[key] for key in ("kind", "rank", "step")] == [
        truth[key] for key in ("kind", "rank", "step")
    ]
    assert truth["where"] in (None, found["where"])
    assert found["advice"]
    assert done.stderr.count(f"otel-ascend: {truth['kind']}: ") == 1


@pytest.mark.parametrize(("ranks", "kernels"), [(1, 1200), (2, 3), (16, 40), (4, 0)])
def test_a_healthy_simulation_has_no_finding(tmp_path, ranks, kernels):
    cli("simulate", "--ranks", ranks, "--kernels", kernels, "--steps", 400, "--out", tmp_path)
    assert recorded(tmp_path).report["findings"] == []


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("torch-npu-4rank-cann83", []),
        ("torch-npu-2rank-level1", ["communication_bound"]),
        ("torch-npu-5steps-cann91", ["launch_bound"]),
    ],
)
def test_a_real_capture_is_judged_on_its_few_steps(tmp_path, name, kinds):
    cli("import", sample(name), "--trace", "none", "--out", tmp_path)
    assert [found["kind"] for found in recorded(tmp_path).report["findings"]] == kinds


def case(**fields):
    return {"CASE": json.dumps({"steps": 70, "onset": 20, **fields})}


def test_two_agents_and_a_real_slow_shard(tmp_path):
    """Each rank has an agent of its own, as on two nodes."""
    shared = case(name="slow_shard", ranks=2, culprit=1, amount=4)
    shared |= {"WORLD_SIZE": 2, "RENDEZVOUS": f"file://{tmp_path}/store"}
    command = [CLI, "run", "--run-id", "pair", "--out", tmp_path / "out", "--", TORCH_PYTHON, JOB]
    nodes = [
        subprocess.Popen(command, env=environment(**shared, RANK=rank), stderr=subprocess.PIPE)
        for rank in range(2)
    ]
    waiting, _ = [node.communicate()[1].decode() for node in nodes]
    assert "straggler" not in waiting
    signals = recorded(tmp_path / "out")
    (found,) = [each for each in signals.report["findings"] if each["kind"] == "straggler"]
    assert (found["rank"], found["evidence"]["cause"]) == (1, "data")
    assert signals.findings == []
    waits = [signals.total("training.collective.wait.time", rank) for rank in range(2)]
    assert waits[0] - waits[1] == pytest.approx(51 * 0.16, rel=0.3)


@pytest.mark.parametrize(
    ("name", "kind"), [("garbage", "gc_pause"), ("slow_checkpoint", "checkpoint_stall")]
)
def test_a_real_job_s_pauses(tmp_path, name, kind):
    _, signals = observe(tmp_path, TORCH_PYTHON, JOB, env=case(name=name, amount=2))
    assert [(found["kind"], found["rank"]) for found in signals.findings] == [(kind, 0)]
