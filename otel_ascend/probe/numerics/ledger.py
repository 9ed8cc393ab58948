"""One step's module calls and tensors, and where among them an overflow began.

Each tensor costs one reduction on the device, for its least and greatest element. Nothing is read
until the step asks for its verdict.
"""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from otel_ascend.probe.numerics.framework import Framework, tensors_in
from otel_ascend.probe.numerics.operators import NEGATIVE, OVERFLOWED, level

# Tensors must outlive their use to be dumped. Each pass keeps this much of them alive.
HELD_BYTES = 128 << 20
_GRAPHS = 8  # of the latest micro-batches


class Call:
    __slots__ = ("end", "inputs", "module", "outputs", "parent", "start")

    def __init__(self, module: Any, parent: Call | None) -> None:
        self.module, self.parent = module, parent
        self.inputs: list[Sighting] = []
        self.outputs: list[Sighting] = []
        self.start = self.end = 0  # the range of the sightings that were made within it

    def lineage(self) -> list[Call]:
        return [*self.parent.lineage(), self] if self.parent else [self]


class Sighting:
    """A tensor as it was at one moment. `maker` is the call whose own code had just run."""

    gradient: Sighting | None = None
    of: Any = None  # for a gradient: its tensor's sighting, or its weight
    held: Any = None
    edge: Any = None  # its place in the autograd graph, if it has one
    low = high = 0.0
    level = 0

    def __init__(self, tensor: Any, index: int, maker: Call | None, version: int) -> None:
        self.shape, self.dtype = tensor.shape, tensor.dtype
        self.index, self.maker, self.version = index, maker, version


class Verdict(NamedTuple):
    """`call` is None for an overflow outside modules, or in the gradient of a weight alone."""

    call: Call | None
    backward: bool
    sighting: Sighting


class Ledger:
    def __init__(self, framework: Framework, holds: bool, suspects: set[int]) -> None:
        self._framework = framework
        self._suspects = suspects  # ids of modules whose tensors are held whatever their size
        self._room = [HELD_BYTES * holds] * 2
        self.extremes: list[Any] = []  # two for each sighting
        self.calls: list[Call] = []
        self._all: list[Sighting] = []
        self._values: list[Sighting] = []
        self._gradients: list[Sighting] = []
        self._losses: list[Sighting] = []
        self._known: dict[int, tuple[weakref.ref[Any], Sighting]] = {}
        self._watched: dict[int, Any] = {}  # hooks on weights
        self._marks: list[int] = []  # autograd's count of nodes, whenever another call takes over
        self._owners: list[Call | None] = []
        self._graphs: list[Any] = []
        self.current: Call | None = None
        self.recomputing = False
        self._open = True

    def enter(self, module: Any, arguments: Any, whole: bool) -> None:
        call = Call(module, self.current)
        call.inputs = self._see(arguments, id(module) in self._suspects)
        call.start = len(self._all)
        self._hand_to(call)
        for weight in self._framework.hookable_weights(module, whole):
            if id(weight) not in self._watched:
                self._watched[id(weight)] = self._framework.on_gradient(weight, self._taker(weight))

    def leave(self, result: Any) -> None:
        if call := self.current:
            call.outputs = self._see(result, id(call.module) in self._suspects)
            call.end = len(self._all)
            self.calls.append(call)
            self._hand_to(call.parent)

    def _hand_to(self, call: Call | None) -> None:
        self.current = call
        self._marks.append(self._framework.node_count())
        self._owners.append(call)

    def differentiating(self, roots: Any, graph: Any) -> None:
        if not self.recomputing:
            self._losses += self._see(roots, False)
        self._graphs = [*self._graphs[1 - _GRAPHS :], graph]

    def _see(self, value: Any, wanted: bool) -> list[Sighting]:
        framework, seen = self._framework, []
        for tensor in tensors_in(value, framework.tensor):
            known = self._known.get(id(tensor))
            if known and known[0]() is tensor and known[1].version == framework.version(tensor):
                sighting = known[1]
                if wanted and sighting.held is None:
                    sighting.held = framework.detach(tensor)
            elif new := self._measure(tensor, self.current, wanted):
                sighting = new
                self._known[id(tensor)] = weakref.ref(tensor), sighting
                if not self.recomputing:
                    self._values.append(sighting)
                if (edge := framework.edge(tensor)) is not None:
                    sighting.edge = edge
                    framework.on_gradient(tensor, self._taker(sighting))
            else:
                continue
            seen.append(sighting)
        return seen

    def _measure(self, tensor: Any, maker: Call | None, wanted: bool | None) -> Sighting | None:
        """With `wanted` None, the tensor is not held."""
        framework = self._framework
        if (measured := framework.extremes(tensor)) is None:
            return None
        plain, low, high = measured
        sighting = Sighting(plain, len(self._all), maker, framework.version(tensor))
        self.extremes += (low, high)
        self._all.append(sighting)
        if wanted is not None:
            half = bool(self._losses) and maker is None
            if wanted or self._room[half] >= plain.nbytes:
                self._room[half] -= plain.nbytes
                sighting.held = plain
        return sighting

    def _taker(self, of: Any) -> Any:
        # Weak, since the graph keeps its hooks and we keep the graph.
        ledger, target = weakref.ref(self), weakref.ref(of)

        def take(gradient: Any) -> None:
            if (alive := ledger()) and (tensor := target()) is not None:
                alive.take_gradient(tensor, gradient)

        return take

    def take_gradient(self, of: Any, gradient: Any) -> None:
        """Holding a weight's gradient would make autograd copy it."""
        if not self._open or gradient is None:
            return
        plain = isinstance(of, Sighting)
        wanted = bool(of.maker and id(of.maker.module) in self._suspects) if plain else None
        if sighting := self._measure(gradient, None, wanted):
            sighting.of = of
            self._gradients.append(sighting)
            if plain:
                of.gradient = sighting

    def close(self) -> None:
        self._open = False
        for handle in self._watched.values():
            handle.remove()
        self._watched, self._known = {}, {}

    def release(self) -> None:
        """Calls and sightings refer to each other, and tensors cannot wait for the collector."""
        for sighting in self._all:
            sighting.held = sighting.maker = sighting.of = None
        self._graphs, self.extremes = [], []

    def verdict(self, numbers: list[float]) -> Verdict | None:
        """An overflow counts once it reaches the loss or a weight's gradient. Masks never do."""
        if sum(numbers) * 0 == 0:
            return None
        for sighting, low, high in zip(self._all, numbers[::2], numbers[1::2]):
            sighting.low, sighting.high, sighting.level = low, high, level(low, high)
        if self._losses:
            ends = [loss for loss in self._losses if loss.level]
        else:  # the job has turned away from this step, or a compiled graph holds all of it
            outputs = (x for call in self.calls if not call.parent for x in call.outputs)
            ends = [x for x in outputs if x.level == OVERFLOWED]
        spoils = any(x.level and not isinstance(x.of, Sighting) for x in self._gradients)
        if not (ends or spoils):
            return None
        if first := self._first_value(ends):
            return Verdict(first.maker, False, first)
        first = next(x for x in self._gradients if x.level)
        call = self._consumer(first.of) if isinstance(first.of, Sighting) else None
        return Verdict(call, True, first)

    def _first_value(self, ends: list[Sighting]) -> Sighting | None:
        sound = [c for c in self.calls if c.outputs and not any(x.level for x in c.outputs)]
        unused = {x.index for call in sound for x in call.inputs}
        bad = [x for x in self._values if x.level == OVERFLOWED or x in ends]
        if not ends:  # Only a computed value that overflowed on the way can explain the gradients.
            return next((x for x in bad if x.edge is not None), None)
        contained: set[int] = set()
        for call in sound:
            contained.update(range(call.start, call.end))
        bad = [x for x in bad if x.index not in contained or x in ends]
        first = next((x for x in bad if x.edge is not None or x.index not in unused), ends[0])
        first = next((x for x in bad if x.edge is not None), first)

        def is_cause(x: Sighting) -> bool:
            computed = x.edge is not None
            mask = x.level == NEGATIVE and not computed
            return bool(x.level) and not mask and (computed or x.index not in unused)

        while earlier := [x for x in self._sources(first) if is_cause(x)]:
            first = min(earlier, key=lambda x: x.index)
        return first

    def _sources(self, sighting: Sighting) -> Iterator[Sighting]:
        """What the code that made a tensor had to hand."""
        maker = sighting.maker
        yield from (x for x in maker.inputs if x.index < sighting.index) if maker else ()
        before = [c for c in self.calls if c.parent is maker and c.end <= sighting.index]
        yield from before[-1].outputs if before else ()

    def _consumer(self, sighting: Sighting) -> Call | None:
        """The innermost call that holds all the code through which its gradient came."""
        seen = {x.edge for x in self._all if x.edge is not None}
        nodes = self._framework.nodes_above(self._graphs, sighting.edge, seen)
        places = (bisect.bisect_right(self._marks, node) - 1 for node in nodes)
        calls = [self._owners[place] if place >= 0 else None for place in places]
        if not calls:
            takers = [call for call in self.calls if sighting in call.inputs]
            if takers:
                return takers[0]
            return sighting.maker.parent if sighting.maker else None
        shared = zip(*(call.lineage() if call else [] for call in calls))
        return next((row[0] for row in reversed(list(shared)) if len(set(row)) == 1), None)
