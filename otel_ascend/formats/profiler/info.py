"""The small files that say whose capture this is, and how its clock maps to the wall's."""

import json
import re
from pathlib import Path
from typing import Any

from otel_ascend.formats.base import Capture, File
from otel_ascend.formats.profiler.layout import DEVICE_FOLDER
from otel_ascend.formats.profiler.profile import Profile
from otel_ascend.formats.tables import decode

KIND = "info"
_NAME = re.compile(r"profiler_(info[_\d]*|metadata)\.json|(info\.json|start_info)(\.\d+)?")
_RANK_IN_NAME = re.compile(
    r"(?:(?<![a-z])rank[-_]?|_profiler_|profiler_info_)(\d{1,7})(?!\d)", re.IGNORECASE
)
_PROCESS_FOLDER = re.compile(r"((.+)_\d+)_\d{14,}_ascend_(pt|ms)")


def recognise(path: Path, head: bytes) -> bool:
    if path.name == "info.json":  # a common name
        return b'"jobInfo"' in head
    renamed = (
        b'"experimental_config"' in head and b'"rank_id"' in head and head.lstrip()[:1] == b"{"
    )
    return renamed or bool(_NAME.fullmatch(path.name))


def _whole(value: Any) -> int | None:
    return int(value) if re.fullmatch(r"\d{1,18}|1\d{18}", str(value)) else None


def _pipeline_stage(document: dict[str, Any]) -> dict[str, int] | None:
    for group in (document.get("parallel_group_info") or {}).values():
        if isinstance(group, dict) and group.get("group_name") == "pp":
            return {"stage": int(group["group_rank"]), "stages": len(group["global_ranks"])}
    given = document.get("distributed_args") or {}
    keys = ("rank", "world_size", "pipeline_model_parallel_size")
    rank, world, stages = (_whole(given.get(key)) for key in keys)
    if rank is None or not world or not stages or rank >= world:
        return None
    # In Megatron's default order, a stage is a run of neighbouring ranks.
    return {"stage": rank * stages // world, "stages": stages}


def _read(path: Path, profile: Profile) -> None:
    document = json.loads(decode(path.read_bytes()))
    places = (
        document,
        document.get("profiler_parameters") or {},
        document.get("ms_profiler_info") or {},
    )
    ranks = [place.get("rank_id") for place in places] + [
        (document.get("distributed_args") or {}).get("rank")
    ]
    rank = next((rank for rank in map(_whole, ranks) if rank is not None), None)
    device = _whole(document.get("devices", places[2].get("device_id")))
    if device is not None:
        profile.device = device
    if rank is not None and device is not None:
        profile.ranks_by_device[device] = rank
    if profile.rank is None and "devices" not in document:  # msprof has a file for each device
        profile.rank = rank
    profile.pipeline_stage = _pipeline_stage(document) or profile.pipeline_stage
    profile.host_name = document.get("hostname") or profile.host_name
    profile.end_ns = (
        _whole((document.get("end_info") or {}).get("collectionTimeEnd")) or profile.end_ns
    )
    wall_us, since_boot_ns = (
        _whole(document.get("collectionTimeBegin")),
        _whole(document.get("clockMonotonicRaw")),
    )
    if wall_us and since_boot_ns:
        profile.boot_ns = wall_us * 1000 - since_boot_ns


def read(capture: Capture, profile: Profile) -> None:
    """Also looks beside a file that was named alone: its rank is no less its rank for that."""
    files = capture.of(KIND)
    if not files:
        nearby = (p for pattern in ("*", "device_*/*") for p in sorted(capture.root.glob(pattern)))
        files = [File(path, 0) for path in nearby if _NAME.fullmatch(path.name) and path.is_file()]
        if sum(file.path.name.startswith("profiler_info") for file in files) > 1:
            files = []
    for file in files:
        with file.reading():
            _read(file.path, profile)
    if process := _PROCESS_FOLDER.fullmatch(capture.root.name):
        profile.process, profile.host_name = process[1], profile.host_name or process[2]
    if device := DEVICE_FOLDER.fullmatch(capture.root.name):
        profile.device = int(device[1])


def rank_from_names(capture: Capture) -> int | None:
    names = [
        *(file.path.name for file in capture.files),
        capture.root.name,
        capture.root.parent.name,
    ]
    return next((int(match[1]) for match in map(_RANK_IN_NAME.search, names) if match), None)
