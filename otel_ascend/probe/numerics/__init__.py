"""Dumps, and the closer look that follows an overflow. Until one is due, no module is hooked."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from otel_ascend.catalog.numerics import NEW_OPTIMIZER_FACT
from otel_ascend.probe import hooks
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.plan import plan
from otel_ascend.probe.timeline import timeline

if TYPE_CHECKING:
    from otel_ascend.probe.numerics.observer import Observer

CONFIG_VARIABLE = "MINDSPORE_DUMP_CONFIG"

_observers: dict[str, Observer | None] = {}  # by the name of their framework's module here
_asked: tuple[Any, ...] = ()


def _each() -> list[Observer]:
    from otel_ascend.probe.numerics.observer import Observer

    for name, observer in _observers.items():
        if observer is None:
            _observers[name] = Observer(importlib.import_module(f"{__name__}.{name}").Framework())
    return [observer for observer in _observers.values() if observer]


def _configure(settings: dict[str, Any]) -> None:
    global _asked
    config = os.environ.get(CONFIG_VARIABLE, "")
    asked = (config, *(settings.get(name) for name in ("dump", "dump_dir", "dump_max_size")))
    wanted = config or settings.get("dump", "off") != "off"
    if asked != _asked and settings and (wanted or any(_observers.values())):
        from otel_ascend.probe.numerics.orders import orders_from

        _asked, orders = asked, orders_from(settings, config)
        for observer in _each():
            observer.follow(orders)


@guarded
def _overflowed(name: str, key: float) -> None:
    if name in ("loss", "gradient_norm"):
        for observer in _each():
            observer.overflowed(name, key)


def _announcing(original: hooks.Function) -> hooks.Function:
    def __init__(*args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if link.ring is not None:
            link.fact(NEW_OPTIMIZER_FACT, {})

    return __init__


def _install(framework: str, optimizer: type) -> None:
    global _asked
    _observers[framework], _asked = None, ()
    hooks.wrap(optimizer, "__init__", _announcing)
    timeline.on_overflow = _overflowed
    if _configure not in plan.on_change:
        plan.on_change.append(_configure)
    _configure(link.settings())


def install_pytorch(torch: Any) -> None:
    _install("pytorch", torch.optim.Optimizer)


def install_mindspore(mindspore: Any) -> None:
    _install("mindspore", mindspore.nn.Optimizer)
