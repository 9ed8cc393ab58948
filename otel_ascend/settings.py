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

from otel_ascend.errors import UserError

PREFIX = "OTEL_ASCEND_"


@dataclass(frozen=True)
class Kind:
    allowed: str
    parse: Callable[[str], Any]  # raises ValueError or LookupError


def _choice(*options: str) -> Kind:
    known = {option: option for option in options}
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


_TEXT = Kind("text", str)
_SIZE = Kind("a size from 1MB, such as 500MB or 2GB", _parse_size)
_SWITCHES = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}
_SWITCH = Kind("on or off", lambda text: _SWITCHES[text.lower()])


def _setting(default: Any, kind: Kind, doc: str) -> Any:
    return field(default=default, metadata={"kind": kind, "doc": doc})


@dataclass(frozen=True)
class Settings:
    out: str | None = _setting(
        None, _TEXT, "The recording's folder. Default: otel-ascend-runs/<run id>."
    )
    run_id: str | None = _setting(
        None, _TEXT, "The run's name. Default: the scheduler's job id, else the time."
    )
    max_size: int | None = _setting(
        None, _SIZE, "Cap on a node's recording. Default: 2GB, and none for an import."
    )
    trace: str = _setting("auto", _choice("auto", "all", "none"), "Which steps become traces.")
    trace_every: int = _setting(
        100, _number(int, 1), "With trace=auto, trace the steps whose number this divides."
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


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str] = _FIELDS) -> None:
    group = parser.add_argument_group("settings")
    group.add_argument("--config", metavar="FILE", help="A TOML, YAML or JSON file of settings.")
    for name in names:
        kind, doc = _FIELDS[name].metadata["kind"], _FIELDS[name].metadata["doc"]
        allowed = "" if kind is _TEXT else f" Takes {kind.allowed}."
        group.add_argument(flag_of(name), metavar="VALUE", help=doc + allowed)


def _parse(name: str, value: object, place: str) -> Any:
    kind = _FIELDS[name].metadata["kind"]
    if isinstance(value, bool):  # YAML reads a bare `off` as false
        value = "on" if value else "off"
    try:
        if isinstance(value, (dict, list)):
            raise ValueError(value)
        return kind.parse(str(value).strip())
    except (ValueError, LookupError):
        raise UserError(f"{place} must be {kind.allowed}, not {value!r}") from None


def _read_config(path: Path) -> dict[str, Any]:
    # Imported here so that a job without a config file starts sooner.
    import tomli
    import yaml

    try:
        readers: dict[str, Callable[[str], Any]] = {".toml": tomli.loads, ".json": json.loads}
        read = readers.get(path.suffix.lower(), yaml.safe_load)
        document = read(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(document or {}, dict):
        raise UserError(f"{path} must hold `key: value` lines or JSON; name a TOML file *.toml")
    values = {}
    for key, value in (document or {}).items():
        name = str(key).lower().replace("-", "_")
        if name not in _FIELDS:
            close = difflib.get_close_matches(name, _FIELDS, 1)
            hint = f"did you mean {close[0]}?" if close else f"known: {', '.join(_FIELDS)}"
            raise UserError(f"{path} has no setting {key!r}; {hint}")
        if value is not None:
            values[name] = _parse(name, value, f"{key} in {path}")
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
) -> Settings:
    config = flags.get("config") or environ.get(PREFIX + "CONFIG")
    values = {**(defaults or {}), **_from_standard_sampler(environ)}
    if config:
        values |= _read_config(Path(config))
    for name in _FIELDS:
        variable = PREFIX + name.upper()
        if flags.get(name) is not None:
            values[name] = _parse(name, flags[name], flag_of(name))
        elif environ.get(variable):
            values[name] = _parse(name, environ[variable], variable)
    return Settings(**values)
