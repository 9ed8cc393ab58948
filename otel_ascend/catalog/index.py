"""Finds the declarations of every area."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

from otel_ascend import catalog
from otel_ascend.catalog import Metric

T = TypeVar("T")


def areas() -> list[ModuleType]:
    names = (module.name for module in pkgutil.iter_modules(catalog.__path__))
    return [importlib.import_module(f"{catalog.__name__}.{n}") for n in names if n != "index"]


def declared(kind: type[T]) -> list[T]:
    values = (
        value
        for area in areas()
        for item in vars(area).values()
        for value in (item if type(item) is tuple else [item])
    )
    return list(dict.fromkeys(value for value in values if isinstance(value, kind)))


@functools.cache
def metrics() -> dict[str, Metric]:
    return {metric.name: metric for metric in declared(Metric)}
