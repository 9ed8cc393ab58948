"""Decides which tensors the orders in force want, and has them stored."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

from otel_ascend.probe.link import link
from otel_ascend.probe.numerics.framework import Framework, Names, dtype_name, tensors_in
from otel_ascend.probe.numerics.ledger import Sighting
from otel_ascend.probe.numerics.orders import Orders
from otel_ascend.probe.numerics.store import Store, size_of
from otel_ascend.probe.numerics.tensors import GRADIENTS, PARAMETER, Place, Tensor
from otel_ascend.probe.timeline import timeline

_MOST_FAILURES = 16  # A job may catch errors by the thousand, as it looks for a batch size.


class Dumper:
    def __init__(self, orders: Orders, framework: Framework, names: Names) -> None:
        self.orders, self.store = orders, Store(orders)
        self._framework, self._names = framework, names
        self._task = self._overflows = self._time_us = 0
        self._failures: set[tuple[str, type]] = set()
        self._called: set[int] = set()
        self._due = (0.0, False)
        self.has_run = False  # a module of this framework

    def is_due(self) -> bool:
        if self._due[0] != timeline.key:
            devices, device = self.orders.devices, self._framework.device()
            here = devices is None or device is None or device in devices
            self._due = timeline.key, self.orders.covers(timeline.key) and here
        return self._due[1]

    def _place(self, kind: str, name: str, task: int, role: str, slot: int) -> Place:
        self._time_us = max(self._time_us + 1, time.time_ns() // 1000)
        return Place(kind, name, task, 0, self._time_us, role, slot)

    def _save(self, place: Place, tensor: Any) -> None:
        if (plain := self._framework.detach(tensor)) is not None:
            size = size_of(tuple(plain.shape), dtype_name(plain.dtype))
            self.store.save(place, size, lambda: self._framework.fetch(plain))

    def _save_all(self, label: tuple[str, str, int], role: str, value: Any) -> None:
        for slot, tensor in enumerate(tensors_in(value, self._framework.tensor)):
            self._save(self._place(*label, role, slot), tensor)

    def _label(self, kind: str, name: str) -> tuple[str, str, int]:
        self._task += 1
        return kind, name, self._task

    def entering(self, module: Any, arguments: Any) -> tuple[str, str, int] | None:
        """Inputs go first, since the module may change them. Gives a label if it is selected."""
        self._called.add(id(module))
        if not self.orders.selects(*self._names.of(module)):
            return None
        label = self._label(*self._names.of(module))
        self._save_all(label, "input", arguments)
        return label

    def leaving(self, label: tuple[str, str, int], result: Any) -> None:
        self._save_all(label, "output", result)
        kind, name, task = label
        for slot, tensor in enumerate(tensors_in(result, self._framework.tensor)):
            if self._framework.edge(tensor) is not None:

                def take(gradient: Any, slot: int = slot) -> None:
                    if gradient is not None:
                        place = self._place(kind, GRADIENTS + name, task, "input", slot)
                        self._save(place, gradient)

                self._framework.on_gradient(tensor, take)

    def save_weights(self) -> None:
        """Of the modules that ran, and of their parts, as they are after the update."""
        if not self._called:
            return
        owned, saved = list(self._names.weights()), set()
        ran, self._called = self._called, set()
        parents = [module for module in self._names.modules() if id(module) in ran]
        while parents:
            fresh = [x for _, x in self._framework.children(parents.pop()) if id(x) not in ran]
            ran.update(map(id, fresh))
            parents += fresh
        for module, name, weight in owned:
            wanted = id(module) in ran and id(weight) not in saved
            if wanted and self.orders.selects(*self._names.of(module), name):
                saved.add(id(weight))
                self._save(self._place(PARAMETER, name, 0, "output", 0), weight)

    def failed(self, module: Any, arguments: Any, error: BaseException) -> None:
        kind, name = self._names.of(module)
        if (name, type(error)) in self._failures or len(self._failures) >= _MOST_FAILURES:
            return
        self._failures.add((name, type(error)))
        self._save_all(self._label(kind, name), "input", arguments)
        text = f"{name} raised {type(error).__name__}; its inputs go to {self.orders.folder}"
        link.message("notice", text=text)
        self.store.count_losses()

    def overflowed(
        self, kind: str, name: str, inputs: Iterable[Sighting], outputs: Iterable[Sighting]
    ) -> None:
        if not self.is_due() or 0 < self.orders.overflow_number <= self._overflows:
            return
        self._overflows += 1
        label = self._label(kind, name)
        for role, sightings in (("input", inputs), ("output", outputs)):
            for slot, seen in enumerate(sightings):
                place = self._place(*label, role, slot)
                if seen.held is not None and self._framework.version(seen.held) == seen.version:
                    self._save(place, seen.held)
                else:
                    self._save_extremes(place, seen)

    def _save_extremes(self, place: Place, seen: Sighting) -> None:
        """All that is left of a tensor that was too large to hold, or was changed in place."""
        extremes = {"min": seen.low, "max": seen.high}
        tensor = Tensor(tuple(seen.shape), dtype_name(seen.dtype), extremes)
        self.store.save(place, size_of(tensor.shape, tensor.dtype), lambda: tensor)

    def warn_of_unmatched(self, kernels: bool) -> None:
        if unmatched := self.orders.unmatched(kernels):
            text = f"in the dump config, these matched nothing: {', '.join(unmatched)}"
            link.message("notice", text=text)
