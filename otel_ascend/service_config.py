"""Translates msServiceProfiler's config file into our settings."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from otel_ascend.catalog.profiler import AICORE_METRICS
from otel_ascend.settings import MAX_PROFILER_STEPS, read_document

VARIABLE = "SERVICE_PROF_CONFIG_PATH"
_ALL_STEPS = 100  # where the file asks for no end: a profiler's events fill the job's memory
_LONGEST_TIME_LIMIT = 7200
_LEVELS = {
    name: level
    for level, names in {
        10: "ERROR L0 LEVEL_CORE_TRACE LEVEL_OUTLIER_ENENT",
        20: "INFO L1 LEVEL_NORMAL_TRACE",
        30: "DETAILED L2 LEVEL_DETAILED_TRACE",
        40: "VERBOSE",
    }.items()
    for name in names.split()
}
# The least level at which the frameworks' profilers record each of these.
_DATA_LEVELS = {
    f"ACL_PROF_{name}": level
    for level, names in {
        "L1": "ACL_API TASK_TIME AICORE_METRICS HCCL_TRACE",
        "L2": "AICPU RUNTIME_API",
    }.items()
    for name in names.split()
}


def _whole(value: Any) -> int:
    if not isinstance(value, (int, str)) and value != int(value):
        raise ValueError(value)
    return int(value)


def _switch(value: Any) -> bool:
    return {"0": False, "1": True, "false": False, "true": True}[str(value).lower()]


def _text(value: Any) -> str:
    return str.strip(value)


def _names(value: Any) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, _text(value).split(";"))))


def _level(value: Any) -> str:
    level = _LEVELS.get(str(value).upper()) or _whole(value)
    if level < 0:
        raise ValueError(value)
    return "spans" if level >= _LEVELS["INFO"] else "phases" if level >= _LEVELS["L0"] else "steps"


def _task_time_level(value: Any) -> tuple[str, float]:
    level, _, seconds = _text(value).upper().partition(";")
    return {"L0": "L0", "L1": "L1"}[level.strip() or "L0"], float(max(0, int(seconds or 0)))


def _data_level(value: Any) -> str:
    return max(_DATA_LEVELS.get(name.strip().upper(), "L0") for name in _text(value).split(","))


def _aicore_metrics(value: Any) -> str:
    name = _text(value).lower().removeprefix("acl_aicore_")
    return {known: known for known in AICORE_METRICS}[name]


def _frequency(value: Any) -> int:
    if not -1 <= (hertz := _whole(value)) <= 50:
        raise ValueError(value)
    return max(hertz, 0)


_SWITCH = ("0, 1, true or false", _switch)
_COUNT = ("a whole number", lambda value: max(0, _whole(value)))
_NAMES = ("text, with ; between names", _names)
_FREQUENCY = ("a whole number from 1 to 50, or -1 for off", _frequency)
_KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "enable": _SWITCH,
    "metric_enable": _SWITCH,
    "prof_dir": ("text", _text),
    "profiler_level": ("one of ERROR, INFO, DETAILED, VERBOSE, L0, L1, L2, or a number", _level),
    "acl_task_time": ("0, 1, 2 or 3", lambda value: range(4).index(_whole(value))),
    "acl_prof_task_time_level": ("L0 or L1, or either with ;SECONDS", _task_time_level),
    "aclDataTypeConfig": ("text, with commas between ACL_PROF_ names", _data_level),
    "aclprofAicoreMetrics": (
        "ACL_AICORE_ and one of " + ", ".join(AICORE_METRICS).upper(),
        _aicore_metrics,
    ),
    "timelimit": _COUNT,
    "profiler_step_num": _COUNT,
    "torch_prof_step_num": _COUNT,
    "torch_prof_stack": _SWITCH,
    "torch_prof_modules": _SWITCH,
    "domain": _NAMES,
    "api_filter": _NAMES,
    "kernel_filter": _NAMES,
    "host_system_usage_freq": _FREQUENCY,
    "npu_memory_usage_freq": _FREQUENCY,
}
_RENAMED = {
    "metric_enable": "metrics",
    "profiler_level": "trace_level",
    "aclprofAicoreMetrics": "aicore_metrics",
    "torch_prof_stack": "profiler_stacks",
    "torch_prof_modules": "profiler_modules",
    "domain": "domains",
    "api_filter": "api_filter",
    "kernel_filter": "kernel_filter",
    "host_system_usage_freq": "cpu_sample_rate",
}


def read(path: Path, content: bytes) -> tuple[dict[str, Any], list[str]]:
    """Our settings, and what is wrong with the keys that were left out."""
    given, problems = {}, []
    for key, value in read_document(path, content, ".json").items():
        if key in _KEYS and value not in (None, ""):  # its own examples leave values empty
            allowed, parse = _KEYS[key]
            try:
                given[key] = parse(value)
            except (ValueError, LookupError, TypeError, OverflowError):
                problems.append(f"{key} in {path} must be {allowed}, not {value!r}")
    return _translate(given), problems


def _translate(given: dict[str, Any]) -> dict[str, Any]:
    values = {ours: given[theirs] for theirs, ours in _RENAMED.items() if theirs in given}
    if folder := given.get("prof_dir"):
        values["out"] = os.path.join(os.path.expandvars(folder), time.strftime("%m%d-%H%M"))
    if (hertz := given.get("npu_memory_usage_freq")) is not None:
        values |= {"device_health_interval": 1 / hertz} if hertz else {"device_health": False}
    if "enable" in given:
        values["trace"] = "all" if given["enable"] else "none"
    if not given.get("enable"):
        return values
    values["time_limit"] = float(min(given.get("timelimit", 0), _LONGEST_TIME_LIMIT))
    values["step_limit"] = given.get("profiler_step_num", 0)
    if (source := given.get("acl_task_time")) == 2:
        values["device_trace"] = "kernels"
    elif source:
        level, seconds = given.get("acl_prof_task_time_level", ("L0", 0.0))
        steps = given.get("torch_prof_step_num") if source == 3 else 0
        values |= {
            "profiler": True,
            "profiler_steps": min(steps or _ALL_STEPS, MAX_PROFILER_STEPS),
            "profiler_seconds": seconds,
            "task_time_level": max(level, given.get("aclDataTypeConfig", "L0")),
        }
    return values
