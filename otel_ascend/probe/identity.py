"""Who this process is, by what its launcher and scheduler say."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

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
    "SLURM_JOB_ID",
    "PBS_JOBID",
    "LSB_JOBID",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
)


class Place(NamedTuple):
    rank: int
    world_size: int | None = None
    local_rank: int | None = None


def run_id(environ: Mapping[str, str], command: Sequence[str] = ()) -> str | None:
    """A name on which all nodes of a launch agree, from the scheduler or the launcher."""
    for name in _JOB_IDS:
        if environ.get(name):
            step = environ.get("SLURM_STEP_ID") if name == "SLURM_JOB_ID" else None
            return environ[name] + (f".{step}" if step not in (None, "", "0") else "")
    options = _launcher_options(environ, command)
    named = options.get("rdzv_id") or environ.get("TORCHELASTIC_RUN_ID")
    if named and named != "none":  # torchrun's default
        return named
    return _meeting_point(environ, options) or _table_name(environ)


def _launcher_options(environ: Mapping[str, str], command: Sequence[str]) -> dict[str, str]:
    """The options of torchrun and msrun. torchrun also takes each as a PET_ variable."""
    options = {name[4:].lower(): environ[name] for name in environ if name.startswith("PET_")}
    for word, following in zip(command, [*command[1:], ""]):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            options[name.replace("-", "_")] = value if equals else following
    return options


def _meeting_point(environ: Mapping[str, str], options: Mapping[str, str]) -> str | None:
    """Where the nodes of a launch find each other, if there are several."""
    host = options.get("master_addr") or environ.get("MASTER_ADDR") or environ.get("MS_SCHED_HOST")
    port = options.get("master_port") or environ.get("MASTER_PORT") or environ.get("MS_SCHED_PORT")
    several = (
        options.get("nnodes", "1") not in ("1", "1:1")
        or options.get("worker_num") != options.get("local_worker_num", options.get("worker_num"))
        or any(environ.get(name, "1") != "1" for name in ("WORLD_SIZE", "MS_WORKER_NUM"))
    )
    point = options.get("rdzv_endpoint") or ":".join(filter(None, (host, port)))
    return point.replace(":", "-") if several and point else None


def _table_name(environ: Mapping[str, str]) -> str | None:
    servers = _rank_table(environ)
    return f"ranktable-{crc32(repr(servers).encode()):08x}" if len(servers) > 1 else None


def _rank_table(environ: Mapping[str, str]) -> list[Any]:
    try:
        with open(environ["RANK_TABLE_FILE"], encoding="utf-8-sig") as file:
            return list(json.load(file)["server_list"])
    except (OSError, ValueError, LookupError, TypeError):
        return []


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
    servers = _rank_table(environ)
    try:
        ranks = [
            int(entry["rank_id"])
            for server in servers
            if len(servers) == 1 or _is_this_machine(server, environ)
            for entry in server["device"]
            if str(entry["device_id"]) == device
        ]
        return Place(ranks[0], sum(len(server["device"]) for server in servers), int(device or 0))
    except (ValueError, LookupError, TypeError, AttributeError):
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
