"""What to dump: our settings, and the selectors of a MindSpore dump config."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any

from otel_ascend.probe.link import link
from otel_ascend.probe.numerics.tensors import CATEGORIES

_MODES = {0: "all", 1: "overflow", 2: "overflow", 3: "overflow", 4: "exception"}
_ROLES = (("input", "output"), ("input",), ("output",))
_OUR_CATEGORIES = (
    *("max", "min", "avg", "l2norm"),
    *("nan count", "negative inf count", "positive inf count"),
)


class Kernels:
    """The config's `kernels`. It remembers which of them have matched nothing."""

    def __init__(self, entries: list[str]) -> None:
        self._entries = [entry.replace(" ", "") for entry in entries]
        self.unmatched = dict.fromkeys(self._entries)
        self._patterns = {
            entry: re.compile(found[1])
            for entry in self._entries
            if (found := re.fullmatch(r"name-regex\((.*)\)", entry))
        }

    def match(self, kind: str, *names: str) -> bool:
        matching = [entry for entry in self._entries if self._matches(entry, kind, names)]
        for entry in matching:
            self.unmatched.pop(entry, None)
        return bool(matching)

    def _matches(self, entry: str, kind: str, names: tuple[str, ...]) -> bool:
        if entry in self._patterns:
            return any(map(self._patterns[entry].fullmatch, names))
        exact = "/" in entry or "-op" in entry
        return entry in names or (not exact and entry.lower() in kind.lower())


@dataclass
class Orders:
    mode: str
    folder: str
    max_size: int
    net_name: str = "model"
    config_folder: str | None = None  # where MindSpore itself dumps, if there is a config
    iterations: list[tuple[int, int]] | None = None
    initial_iteration: int = 0
    kernels: Kernels | None = None
    roles: tuple[str, ...] = _ROLES[0]
    devices: list[int] | None = None
    overflow_number: int = 0
    tensors: bool = True
    statistics: bool = True
    categories: tuple[str, ...] = _OUR_CATEGORIES
    reached: set[tuple[int, int]] = field(default_factory=set)

    def iteration(self, key: float) -> int:
        """MindSpore counts from 0, and a whole sink as one."""
        return int(key) - 1 + self.initial_iteration

    def covers(self, key: float) -> bool:
        if self.iterations is None:
            return True
        iteration = self.iteration(key)
        within = {(low, high) for low, high in self.iterations if low <= iteration <= high}
        self.reached |= within
        return bool(within)

    def selects(self, kind: str, *names: str) -> bool:
        return self.kernels is None or self.kernels.match(kind, *names)

    def unmatched(self, with_kernels: bool) -> list[str]:
        missed = [span for span in self.iterations or () if span not in self.reached]
        spans = [f"{low}-{high}" if low < high else str(low) for low, high in missed]
        kernels = self.kernels.unmatched if self.kernels and with_kernels else ()
        return [f"kernels {entry!r}" for entry in kernels] + [f"iteration {x}" for x in spans]


def orders_from(settings: dict[str, Any], config: str) -> Orders | None:
    mode, out = settings["dump"], settings.get("out") or "."
    orders = Orders(mode, os.path.join(out, "dumps"), settings["dump_max_size"])
    if config:
        try:
            with open(config, "rb") as file:
                orders = _configured(orders, json.load(file))
        except (OSError, ValueError, re.error) as error:
            link.message("notice", text=f"the dump config {config} is not used: {error}")
    orders.folder = os.path.abspath(os.path.expanduser(settings["dump_dir"] or orders.folder))
    return None if orders.mode == "off" else orders


def _configured(plain: Orders, document: Any) -> Orders:
    common = document.get("common_dump_settings") if isinstance(document, dict) else None
    if not isinstance(common, dict):
        raise ValueError("it has no common_dump_settings")

    def choice(key: str, options: Any, default: Any) -> Any:
        value = common.get(key, default)
        if type(value) is not type(default) or value not in options:
            raise ValueError(f"{key} must be one of {', '.join(map(str, options))}, not {value!r}")
        return value

    def typed(key: str, kind: Any, default: Any, item: type | None = None) -> Any:
        value: Any = common.get(key, default)
        if type(value) is not kind or (item and any(type(each) is not item for each in value)):
            noun = f"list of {item.__name__}" if item else kind.__name__
            raise ValueError(f"{key} must be of type {noun}, not {value!r}")
        return value

    mode = _MODES[choice("op_debug_mode", _MODES, 0)] if plain.mode == "off" else plain.mode
    diagnostics = os.environ.get("MS_DIAGNOSTIC_DATA_PATH")
    path = typed("path", str, "") or (diagnostics and os.path.join(diagnostics, "debug_dump"))
    saved = choice("saved_data", ("tensor", "statistic", "full"), "tensor")
    orders = Orders(
        mode,
        path or plain.folder,
        plain.max_size,
        net_name=typed("net_name", str, plain.net_name),
        config_folder=path,
        initial_iteration=typed("initial_iteration", int, 0),
        overflow_number=typed("overflow_number", int, 0),
        categories=tuple(typed("statistic_category", list, ["max", "min", "l2norm"], str)),
    )
    if not re.fullmatch(r"[\w-]+", orders.net_name):
        raise ValueError(f"net_name must be letters, digits, _ and -, not {orders.net_name!r}")
    if unknown := set(orders.categories) - set(CATEGORIES):
        raise ValueError(f"statistic_category takes {', '.join(CATEGORIES)}, not {min(unknown)!r}")
    if "support_device" in common:
        orders.devices = typed("support_device", list, [], int)
    if mode != "exception":
        orders.iterations = _iterations(typed("iteration", str, "all"))
        orders.tensors, orders.statistics = saved != "statistic", saved != "tensor"
        orders.roles = _ROLES[choice("input_output", range(3), 0)]
    selection = choice("dump_mode", range(3), 0)
    if mode == "all" and selection:  # 2 takes marked cells, which MindSpore itself dumps
        orders.kernels = Kernels(typed("kernels", list, [], str) if selection == 1 else [])
    return orders


def _iterations(text: str) -> list[tuple[int, int]] | None:
    if text.strip() == "all":
        return None
    spans = []
    for part in text.split("|"):
        found = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise ValueError(f'iteration must be "all" or like "0|5-8", not {text!r}')
        spans.append((int(found[1]), int(found[2] or found[1])))
    return spans
