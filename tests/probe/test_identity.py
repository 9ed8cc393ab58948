"""Ranks and run ids, from what launchers and schedulers set."""

import json
import sys

import pytest

from otel_ascend.probe.identity import Place, describe, run_id
from tests.support import observe

SLURM = {"SLURM_JOB_ID": "77", "SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_LOCALID": "0"}
TORCHRUN = {"RANK": "11", "WORLD_SIZE": "16", "LOCAL_RANK": "3"}
MPI = {f"OMPI_COMM_WORLD_{k}": v for k, v in {"RANK": "5", "SIZE": "8", "LOCAL_RANK": "1"}.items()}
TABLE = {
    "server_list": [
        {
            "server_id": f"10.0.0.{node}",
            "device": [{"device_id": str(n), "rank_id": str(2 * node + n)} for n in (0, 1)],
        }
        for node in (0, 1)
    ]
}


def place(environ, known=None):
    rank, attributes = describe(environ, known)
    return rank, attributes.get("training.world.size"), attributes.get("training.local.rank")


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, (0, None, None)),
        ({"RANK": "chief"}, (0, None, None)),
        (TORCHRUN, (11, 16, 3)),
        (SLURM, (1, 2, 0)),
        (SLURM | TORCHRUN, (11, 16, 3)),
        (SLURM | MPI, (5, 8, 1)),
        ({"PMI_RANK": "2", "PMI_SIZE": "4"}, (2, 4, None)),
        ({"RANK_ID": "9", "RANK_SIZE": "16", "DEVICE_ID": "1"}, (9, 16, 1)),
    ],
)
def test_the_nearest_launcher_gives_the_rank(environ, expected):
    assert place(environ) == expected


def test_a_process_group_knows_better_than_a_nodes_variables():
    assert place(SLURM, Place(12, 16)) == (12, 16, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_rank_table_gives_the_rank_and_a_shared_run_id(tmp_path, encoding):
    (tmp_path / "hccl.json").write_text(json.dumps(TABLE), encoding)
    table = {"RANK_TABLE_FILE": str(tmp_path / "hccl.json"), "ASCEND_DEVICE_ID": "1"}
    nodes = [table | {"XDL_IP": f"10.0.0.{node}"} for node in (0, 1)]
    assert [place(node) for node in nodes] == [(1, 4, 1), (3, 4, 1)]
    assert run_id(nodes[0]) == run_id(nodes[1]) is not None


@pytest.mark.parametrize(
    "text", ["", "[]", '{"server_list": [1, 2]}', '{"status": "initializing"}']
)
def test_a_broken_rank_table_is_passed_over(tmp_path, text):
    (tmp_path / "hccl.json").write_text(text)
    assert place({"RANK_TABLE_FILE": str(tmp_path / "hccl.json")}) == (0, None, None)


@pytest.mark.parametrize(
    ("environ", "command", "expected"),
    [
        ({}, "python train.py", None),
        ({}, "torchrun --nproc-per-node 8 --master-addr localhost train.py", None),
        ({"JOB_ID": "job-1"} | SLURM, "python", "job-1"),
        (SLURM, "python", "77"),
        (SLURM | {"SLURM_STEP_ID": "2"}, "python", "77.2"),
        ({"PMIX_NAMESPACE": "prterun-a-1@1"}, "python", "prterun-a-1@1"),
        ({}, "torchrun --nnodes 2 --rdzv-id=llama --rdzv-endpoint a:1 x.py", "llama"),
        ({}, "torchrun --nnodes=2 --node_rank 1 --master_addr a --master_port 7 x.py", "a-7"),
        ({}, "msrun --worker_num 16 --local_worker_num 8 --master_addr a x.py", "a"),
        ({"PET_NNODES": "2", "PET_RDZV_ENDPOINT": "job-0.job:1"}, "torchrun", "job-0.job-1"),
        ({"WORLD_SIZE": "2", "MASTER_ADDR": "job-master-0"}, "python", "job-master-0"),
    ],
)
def test_all_nodes_agree_on_the_run_id(environ, command, expected):
    assert run_id(environ, command.split()) == expected


def test_a_restart_keeps_the_run_and_is_told_apart(tmp_path):
    job = [sys.executable, "-c", "import otel_ascend\nwith otel_ascend.step(): pass"]
    observe(tmp_path, *job, env=SLURM)
    _, signals = observe(tmp_path, *job, env=SLURM | {"SLURM_RESTART_COUNT": "1"})
    first, second = (step.resource for step in signals.named("training.step"))
    assert first["training.run.id"] == second["training.run.id"] == "77"
    assert first["training.rank"] == second["training.rank"] == 1
    assert first["service.instance.id"] != second["service.instance.id"]
    assert (first.get("training.restart.count"), second["training.restart.count"]) == (None, 1)
