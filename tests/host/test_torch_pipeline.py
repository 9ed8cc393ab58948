import json
import os
import tempfile
from pathlib import Path

import pytest

from tests.support import TORCH_PYTHON, as_another_user, observe, script

JOBS = Path(__file__).with_name("jobs")
STAGE = "training.pipeline.stage"


@pytest.fixture(scope="module")
def accounts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accounts")
    flags = ["--cpu-sample-rate", 10]
    done, signals = observe(folder, TORCH_PYTHON, JOBS / "torch_accounts.py", flags=flags)
    return json.loads(done.stdout), signals


@pytest.mark.parametrize("dataset", ["Forked", "Persistent", "Spawned", "Served"])
def test_a_stage_has_the_time_that_the_kernel_accounts(accounts, dataset):
    kernel, signals = accounts
    stage = f"DataLoader({dataset})"
    ours = signals.total("training.pipeline.cpu.time", where={STAGE: stage})
    assert ours == pytest.approx(kernel["stages"][stage], rel=0.05)


def test_the_rank_and_its_workers_are_described(accounts):
    kernel, signals = accounts
    assert kernel["own"] <= signals.total("process.cpu.time") <= kernel["own"] * 1.5  # and its exit
    where = {STAGE: "DataLoader(Persistent)"}
    assert signals.total("training.pipeline.worker.count", where=where) == 2
    assert signals.total("training.pipeline.queue.limit", where=where) == 4
    assert signals.total("system.cpu.time") > 0


@pytest.fixture
def public_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def input_findings(signals):
    return [f for f in signals.report["findings"] if f["kind"] == "input_bound"]


@pytest.mark.parametrize(
    ("trouble", "workers", "function", "activity"),
    [
        ("compute", 1, "decode_image", "computing"),
        ("wait", 2, "read_shard", "waiting"),
        ("wait", 0, "read_shard", "waiting"),
    ],
)
def test_the_slow_function_is_named(public_folder, trouble, workers, function, activity):
    job = (TORCH_PYTHON, JOBS / "torch_input.py", trouble, workers)
    _, signals = observe(public_folder, *job, prefix=as_another_user(), cwd=public_folder)
    [finding] = input_findings(signals)
    assert finding["where"].startswith("torch_input.py:")
    assert finding["where"].endswith(f" in {function}")
    assert "DataLoader(Images)" in finding["summary"]
    assert activity in finding["summary"]
    assert finding["evidence"]["workers"] == workers
    assert ("Raise num_workers" in finding["advice"]) != ("No core is free" in finding["advice"])


def test_only_the_starved_rank_is_blamed(tmp_path):
    launch = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    _, signals = observe(tmp_path, TORCH_PYTHON, *launch, JOBS / "torch_input.py", "rank1", 1)
    [finding] = [each for each in signals.report["findings"] if "read_shard" in each["where"]]
    assert (finding["kind"], finding["rank"]) == ("straggler", 1)


def test_slow_epoch_starts_are_healthy(tmp_path):
    _, signals = observe(tmp_path, TORCH_PYTHON, JOBS / "torch_input.py", "epoch_starts", 2)
    assert not input_findings(signals)


def test_a_spawned_worker_starts_where_it_cannot_import_us(tmp_path):
    job = script(
        tmp_path,
        """
        import os, torch
        if __name__ == "__main__":
            del os.environ["PYTHONPATH"]
            options = {"num_workers": 1, "multiprocessing_context": "spawn"}
            print([int(row) for row in torch.utils.data.DataLoader(range(3), **options)])
        """,
    )
    done, _ = observe(tmp_path, TORCH_PYTHON, job, cwd=tmp_path)
    assert done.stdout == "[0, 1, 2]\n"
