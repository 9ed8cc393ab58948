"""Every setting, declared once. A flag beats a variable, which beats the config file."""

import argparse
import difflib
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from otel_ascend.catalog.profiler import AICORE_METRICS
from otel_ascend.errors import UserError

PREFIX = "OTEL_ASCEND_"


@dataclass(frozen=True)
class Kind:
    allowed: str
    parse: Callable[[Any], Any]  # raises ValueError or LookupError


def _choice(*options: str) -> Kind:
    known = {option.lower(): option for option in options}
    return Kind(f"one of {', '.join(options)}", lambda text: known[text.lower()])


def _number(convert: Callable[[str], float], low: float, high: float = math.inf) -> Kind:
    def parse(text: str) -> float:
        value = convert(text)
        if not (low <= value <= high and math.isfinite(value)):
            raise ValueError(text)
        return value

    noun = "a whole number" if convert is int else "a number"
    return Kind(f"{noun} from {low}" + (f" to {high}" if high < math.inf else ""), parse)


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.lower())
    if not match or (size := int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))) < 2**20:
        raise ValueError(text)
    return size


def _parse_names(value: str | list[object]) -> tuple[str, ...]:
    items = re.split("[;,]", value) if isinstance(value, str) else value
    if any(isinstance(item, (dict, list)) for item in items):
        raise ValueError(value)
    return tuple(filter(None, (str(item).strip() for item in items)))


_TEXT = Kind("text", str)
_NAMES = Kind("a list, or names with ; or , between them", _parse_names)
_SIZE = Kind("a size from 1MB, such as 500MB or 2GB", _parse_size)
_SWITCHES = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}
_SWITCH = Kind("on or off", lambda text: _SWITCHES[text.lower()])


TRACE_EVERY_WITH_KERNELS = 1000  # one step in 100 would be some 20 KB a second for each rank
MAX_PROFILER_STEPS = 1000  # a profiler keeps its events in the job's memory


def _setting(default: Any, kind: Kind, doc: str, live: bool = True) -> Any:
    return field(default=default, metadata={"kind": kind, "doc": doc, "live": live})


@dataclass(frozen=True)
class Settings:
    out: str | None = _setting(
        None, _TEXT, "The recording's folder. Default: otel-ascend-runs/<run id>.", live=False
    )
    run_id: str | None = _setting(
        None, _TEXT, "The run's name. Default: the scheduler's job id, else the time.", live=False
    )
    max_size: int | None = _setting(
        None, _SIZE, "Cap on a node's recording. Default: 2GB, and none for an import.", live=False
    )
    trace: str = _setting("auto", _choice("auto", "all", "none"), "Which steps become traces.")
    trace_every: int = _setting(
        100,
        _number(int, 1),
        "With trace=auto, trace the steps whose number this divides. Default with device_trace or"
        f" in a simulation: {TRACE_EVERY_WITH_KERNELS}.",
    )
    trace_level: str = _setting(
        "spans",
        _choice("steps", "phases", "spans"),
        "What a trace holds: its root alone; also phases, operators and kernels; also the job's"
        " own spans and mstx ranges.",
    )
    domains: tuple[str, ...] = _setting(
        (), _NAMES, "Trace only the job's spans of these domains. One with none is in `default`."
    )
    kernel_filter: tuple[str, ...] = _setting(
        (), _NAMES, "Trace only kernels whose name or type contains one of these."
    )
    api_filter: tuple[str, ...] = _setting(
        (), _NAMES, "Trace only host operators and launches whose name contains one of these."
    )
    time_limit: float = _setting(
        0.0,
        _number(float, 0),
        "Turn trace, device_trace and profiler off after this many seconds; 0 for never.",
    )
    step_limit: int = _setting(0, _number(int, 0), "The same, after this many steps.")
    metrics: bool = _setting(True, _SWITCH, "Record and send metrics.")
    profiler: bool = _setting(
        False, _SWITCH, "Run the framework's profiler, and add what it sees to the steps' traces."
    )
    profiler_steps: int = _setting(
        5, _number(int, 1, MAX_PROFILER_STEPS), "The steps after which the profiler stops."
    )
    profiler_seconds: float = _setting(
        0.0, _number(float, 0), "The seconds after which it stops, if that is sooner; 0 for none."
    )
    profiler_stacks: bool = _setting(False, _SWITCH, "Have the profiler record Python calls.")
    profiler_modules: bool = _setting(False, _SWITCH, "Have the profiler record PyTorch modules.")
    task_time_level: str = _setting(
        "L1", _choice("L0", "L1", "L2"), "How much an NPU's profiler records of each kernel."
    )
    aicore_metrics: str = _setting(
        "pipe_utilization",
        _choice(*AICORE_METRICS),
        "The counters that an NPU's profiler reads, from task_time_level L1.",
    )
    device_trace: str = _setting(
        "off",
        _choice("off", "kernels", "launches"),
        "Read kernels from MSPTI, or launches from the CANN runtime.",
    )
    dump: str = _setting(
        "off",
        _choice("off", "overflow", "exception", "all"),
        "Which tensors to dump to local disk. MINDSPORE_DUMP_CONFIG also turns this on.",
    )
    dump_dir: str | None = _setting(
        None, _TEXT, "Where dumps go. Default: the dump config's path, else dumps in `out`."
    )
    dump_max_size: int = _setting(1 << 30, _SIZE, "Cap on one rank's dumps.")
    hang_after: float | None = _setting(
        None, _number(float, 0.1), "Seconds without progress that are a hang. Default: adapts."
    )
    device_health: bool = _setting(True, _SWITCH, "Read the devices' health through DCMI.")
    device_health_interval: float = _setting(
        5.0, _number(float, 0.02, 3600), "Seconds between readings of device health."
    )
    cpu_sample_rate: float = _setting(
        1.0, _number(float, 0, 50), "CPU samples a second; 0 for none."
    )
    flops_per_step: float | None = _setting(
        None, _number(float, 1), "Floating-point operations in one step of one rank, for MFU."
    )
    peak_flops: float | None = _setting(
        None, _number(float, 1), "A device's peak operations a second. Default: by its model."
    )


_FIELDS = {setting.name: setting for setting in fields(Settings)}
FIXED = tuple(name for name, setting in _FIELDS.items() if not setting.metadata["live"])


@dataclass(frozen=True)
class Sources:
    """Where settings came from, weakest first, so that the files can be read again."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[Path, Mapping[str, Any]] = field(default_factory=dict)
    pinned: Mapping[str, tuple[Any, str]] = field(default_factory=dict)  # value, flag or variable
    service_file: Path | None = None  # the one of `files` that is msServiceProfiler's

    def settings(self) -> "Loaded":
        values = dict(self.defaults)
        for found in self.files.values():
            values |= found
        values |= {name: value for name, (value, _) in self.pinned.items()}
        if values.get("device_trace", "off") != "off":
            values.setdefault("trace_every", TRACE_EVERY_WITH_KERNELS)
        return Loaded(**values, sources=self)


@dataclass(frozen=True)
class Loaded(Settings):
    sources: Sources = field(default=Sources(), compare=False, repr=False)


def values_of(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in _FIELDS}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_flags(
    parser: argparse.ArgumentParser, names: Iterable[str] = _FIELDS, config: bool = True
) -> None:
    group = parser.add_argument_group("settings")
    if config:
        group.add_argument(
            "--config", metavar="FILE", help="A TOML, YAML or JSON file of settings."
        )
    for name in names:
        kind, doc = _FIELDS[name].metadata["kind"], _FIELDS[name].metadata["doc"]
        allowed = "" if kind is _TEXT else f" Takes {kind.allowed}."
        group.add_argument(flag_of(name), metavar="VALUE", help=doc + allowed)


def parse(name: str, value: object, place: str) -> Any:
    kind = _FIELDS[name].metadata["kind"]
    if isinstance(value, bool):  # YAML reads a bare `off` as false
        value = "on" if value else "off"
    try:
        if kind is _NAMES and isinstance(value, (list, tuple)):
            return kind.parse(value)
        if isinstance(value, (dict, list)):
            raise ValueError(value)
        return kind.parse(str(value).strip())
    except (ValueError, LookupError):
        raise UserError(f"{place} must be {kind.allowed}, not {value!r}") from None


def read_document(path: Path, content: bytes, suffix: str) -> dict[Any, Any]:
    # Imported here so that a job without a config file starts sooner.
    import tomli
    import yaml

    try:
        readers: dict[str, Callable[[str], Any]] = {".toml": tomli.loads, ".json": json.loads}
        text = content.decode(json.detect_encoding(content))
        document = readers.get(suffix.lower(), yaml.safe_load)(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise UserError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(document or {}, dict):
        raise UserError(f"{path} must hold `key: value` lines or JSON; name a TOML file *.toml")
    return document or {}


def read_config(path: Path, content: bytes) -> dict[str, Any]:
    values = {}
    for key, value in read_document(path, content, path.suffix).items():
        name = str(key).lower().replace("-", "_")
        if name not in _FIELDS:
            close = difflib.get_close_matches(name, _FIELDS, 1)
            hint = f"did you mean {close[0]}?" if close else f"known: {', '.join(_FIELDS)}"
            raise UserError(f"{path} has no setting {key!r}; {hint}")
        if value is not None:
            values[name] = parse(name, value, f"{key} in {path}")
    return values


def _from_standard_sampler(environ: Mapping[str, str]) -> dict[str, Any]:
    """`always_on` is left out: it is often set for a whole cluster, and ours is a costly all."""
    sampler = environ.get("OTEL_TRACES_SAMPLER", "").lower().removeprefix("parentbased_")
    if sampler == "always_off":
        return {"trace": "none"}
    if sampler == "traceidratio":
        try:
            ratio = _number(float, 0, 1).parse(environ.get("OTEL_TRACES_SAMPLER_ARG") or "1")
        except ValueError:
            return {}  # as the specification asks
        return {"trace_every": round(1 / max(ratio, 1e-15))}
    return {}


def load(
    flags: Mapping[str, Any],
    environ: Mapping[str, str] = os.environ,
    defaults: Mapping[str, Any] | None = None,
) -> Loaded:
    files, pinned = {}, {}
    if config := flags.get("config") or environ.get(PREFIX + "CONFIG"):
        path = Path(config).expanduser().absolute()
        try:
            files[path] = read_config(path, path.read_bytes())
        except OSError as error:
            raise UserError(f"cannot read {config}: {error.strerror}") from None
    for name in _FIELDS:
        flag, variable = flag_of(name), PREFIX + name.upper()
        if flags.get(name) is not None:
            pinned[name] = parse(name, flags[name], flag), flag
        elif environ.get(variable):
            pinned[name] = parse(name, environ[variable], variable), variable
    weakest = {**(defaults or {}), **_from_standard_sampler(environ)}
    return Sources(weakest, files, pinned).settings()
