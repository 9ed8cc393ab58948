"""What dumps need of a framework."""

from __future__ import annotations

import gc
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from otel_ascend.probe.numerics.tensors import Tensor

if TYPE_CHECKING:
    from otel_ascend.probe.numerics.observer import Observer

_DEPTH, _WIDTH = 4, 256  # of the containers that are searched for tensors
_MOST_SEARCHES = 8

Reading = Callable[[], "list[float] | None"]  # None while the numbers are on their way


def tensors_in(value: Any, tensor: type, depth: int = _DEPTH) -> list[Any]:
    if isinstance(value, tensor):
        return [value]
    if isinstance(value, dict):
        value = dict.values(value)
    elif not isinstance(value, (tuple, list)):
        return []
    found = []
    for item in islice(value, _WIDTH) if depth else ():
        found += tensors_in(item, tensor, depth - 1)
    return found


def instances(*kinds: type) -> list[Any]:
    return [item for item in gc.get_objects() if issubclass(type(item), kinds)]


class Framework(ABC):
    tensor: type
    module: type
    dumps_itself = False  # when it is given a dump config

    @abstractmethod
    def hook(self, observer: Observer) -> None:
        """Through `hooks`, so that they can be taken out again."""

    def unhook(self) -> None:
        return None

    @abstractmethod
    def can_look(self) -> bool:
        """Whether hooks would neither make the job wait nor make it compile again."""

    @abstractmethod
    def is_scaling(self) -> bool:
        """Whether the job has a gradient scaler, under which gradients overflow by design."""

    @abstractmethod
    def device(self) -> int | None:
        """None on a CPU."""

    @abstractmethod
    def wait(self) -> None:
        """Until the device has done its work, so that its errors come now."""

    @abstractmethod
    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        """A wrapper gives what it wraps an empty name."""

    @abstractmethod
    def weights(self, module: Any) -> Iterable[tuple[str, Any]]:
        """Its own, without those of its children."""

    @abstractmethod
    def trained_weights(self) -> list[Any]: ...

    def hookable_weights(self, module: Any, whole: bool) -> Iterable[Any]:
        return ()

    @abstractmethod
    def extremes(self, tensor: Any) -> tuple[Any, Any, Any] | None:
        """The detached tensor, and its least and greatest element, still on the device."""

    @abstractmethod
    def read(self, scalars: list[Any], wait: bool) -> Reading: ...

    @abstractmethod
    def detach(self, tensor: Any) -> Any:
        """None for a tensor that has no plain data."""

    @abstractmethod
    def fetch(self, tensor: Any) -> Tensor: ...

    def version(self, tensor: Any) -> int:
        """Counts changes in place."""
        return int(getattr(tensor, "_version", 0))

    @abstractmethod
    def edge(self, tensor: Any) -> Any:
        """Its place in the autograd graph, if it was computed there."""

    @abstractmethod
    def on_gradient(self, tensor: Any, take: Callable[[Any], None]) -> Any: ...

    def node_count(self) -> int:
        return 0

    def nodes_above(self, graphs: list[Any], edge: Any, seen: Collection[Any]) -> Iterable[int]:
        """The nodes that can overflow between a tensor and the next ones that were seen."""
        return ()


def dtype_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2].lower()


class Names:
    """Modules by their model's names for them. A loop may call parts of a model it never calls."""

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._known: dict[int, tuple[weakref.ref[Any], str, str]] = {}
        self._searches = 0

    def of(self, module: Any) -> tuple[str, str]:
        """Its type and its name. A model itself goes by its type."""
        if not isinstance(module, self._framework.module):
            return "Function", getattr(module, "__qualname__", type(module).__name__)
        if not self._knows(module) and self._searches < _MOST_SEARCHES:
            self._search()
        if not self._knows(module):
            self._name(module, "")
        return self._known[id(module)][1:]

    def modules(self) -> list[Any]:
        """Those that have a name so far."""
        alive = (reference() for reference, _, _ in self._known.values())
        return [module for module in alive if module is not None]

    def weights(self) -> Iterator[tuple[Any, str, Any]]:
        """Each module, the name of a weight of it, and that weight."""
        for module in self.modules():
            kind, name = self.of(module)
            for own, weight in self._framework.weights(module):
                yield module, own if name == kind else f"{name}.{own}", weight

    def owner(self, weight: Any) -> tuple[Any, str]:
        """A weight's module, if it has one, and its name."""
        for _ in range(2):
            for module, name, each in self.weights():
                if each is weight:
                    return module, name
            if self._searches < _MOST_SEARCHES:
                self._search()
        return None, f"a weight of shape {list(weight.shape)}"

    def _knows(self, module: Any) -> bool:
        return id(module) in self._known and self._known[id(module)][0]() is module

    def _search(self) -> None:
        self._searches += 1
        modules = instances(self._framework.module)
        inner = {id(child) for each in modules for _, child in self._framework.children(each)}
        self._known = {}
        for module in modules:
            if id(module) not in inner:
                self._name(module, "")

    def _name(self, module: Any, name: str) -> None:
        kind = type(module).__name__
        self._known[id(module)] = weakref.ref(module), kind, name or kind
        wrapped = []
        for own, child in self._framework.children(module):
            if not self._knows(child):
                self._name(child, f"{name}.{own}" if name and own else name or own)
            if not own:
                wrapped.append(child)
        if wrapped:
            self._known[id(module)] = weakref.ref(module), *self._known[id(wrapped[0])][1:]
