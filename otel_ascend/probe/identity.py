"""Who this process is, by what its launcher and scheduler say."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_ascend.catalog import training

# The launcher nearest to the process comes first: torchrun under srun inherits Slurm's variables.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("RANK_ID", "RANK_SIZE", "DEVICE_ID"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("PMIX_RANK", "PMIX_SIZE", "PMIX_LOCAL_RANK"),
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
)
_RESTARTS = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")
_JOB_IDS = (
    "JOB_ID",
    "MINDX_TASK_ID",
    "MA_JOB_ID",
    "SLURM_JOB_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "TORCHELASTIC_RUN_ID",
    "PET_RDZV_ID",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
)
_MEETING_POINTS = (
    ("MASTER_ADDR", "MASTER_PORT"),
    ("PET_MASTER_ADDR", "PET_MASTER_PORT"),
    ("MS_SCHED_HOST", "MS_SCHED_PORT"),
)


class Place(NamedTuple):
    rank: int
    world_size: int | None = None
    local_rank: int | None = None


def run_id(environ: Mapping[str, str]) -> str | None:
    """A name on which all nodes of a launch agree, if the environment holds one."""
    for name in _JOB_IDS:
        if environ.get(name, "") not in ("", "none"):  # torchrun's default is "none"
            step = environ.get("SLURM_STEP_ID") if name == "SLURM_JOB_ID" else None
            return environ[name] + (f".{step}" if step not in (None, "", "0") else "")
    if "KUBERNETES_SERVICE_HOST" in environ:
        # Training operators name the first pod's service after the job.
        for host, _ in _MEETING_POINTS:
            if environ.get(host, "localhost") not in ("", "localhost", "127.0.0.1"):
                return environ[host]
    return None


def _number(environ: Mapping[str, str], name: str) -> int | None:
    text = environ.get(name, "").strip()
    return int(text) if text.isdecimal() else None


def _launched_place(environ: Mapping[str, str]) -> Place | None:
    for names in _LAUNCHERS:
        rank, world_size, local_rank = (_number(environ, name) for name in names)
        if rank is not None:
            return Place(rank, world_size, local_rank)
    return None


def _table_place(environ: Mapping[str, str]) -> Place | None:
    """Looks this process's device up in Ascend's rank table."""
    device = environ.get("ASCEND_DEVICE_ID") or environ.get("DEVICE_ID")
    try:
        with open(environ["RANK_TABLE_FILE"], encoding="utf-8-sig") as file:
            servers = json.load(file)["server_list"]
        ranks = [
            int(entry["rank_id"])
            for server in servers
            if len(servers) == 1 or _is_this_machine(server, environ)
            for entry in server["device"]
            if str(entry["device_id"]) == device
        ]
        return Place(ranks[0], sum(len(server["device"]) for server in servers), int(device or 0))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _is_this_machine(server: Mapping[str, Any], environ: Mapping[str, str]) -> bool:
    ours = {os.uname().nodename, *map(environ.get, ("XDL_IP", "HOST_IP", "POD_IP", "HCCL_IF_IP"))}
    return any(server.get(key, "") in ours for key in ("server_id", "host_ip", "container_ip"))


def _spawned_place() -> Place | None:
    """`torch.multiprocessing.spawn` gives each child its index, and sets no variable."""
    process: Any = getattr(sys.modules.get("multiprocessing"), "current_process", object)()
    if (
        getattr(getattr(process, "_target", None), "__module__", "")
        == "torch.multiprocessing.spawn"
    ):
        return Place(process._args[1])
    return None


def describe(environ: Mapping[str, str], known: Place | None) -> tuple[int, dict[str, int]]:
    """The rank and its resource attributes. `known` is what the framework's own group says."""
    launched = _launched_place(environ) or _table_place(environ)
    place = known or _spawned_place() or launched or Place(0)
    agreed = launched if launched and launched.rank == place.rank else place
    restarts = [count for name in _RESTARTS if (count := _number(environ, name)) is not None]
    attributes = {
        training.WORLD_SIZE: place.world_size or agreed.world_size,
        training.LOCAL_RANK: agreed.local_rank,
        training.RESTARTS: sum(restarts) if restarts else None,
    }
    return place.rank, {name: value for name, value in attributes.items() if value is not None}


def ancestors() -> list[int]:
    pids = [os.getppid()]
    try:
        while pids[-1] > 1:
            with open(f"/proc/{pids[-1]}/stat", "rb") as file:
                pids.append(int(file.read().rpartition(b")")[2].split()[1]))
    except OSError:
        pass
    return pids
