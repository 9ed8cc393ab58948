"""Stands around one framework's module calls, while a dump is ordered or a closer look lasts."""

from __future__ import annotations

import sys
from collections import Counter
from threading import get_ident
from typing import Any, NamedTuple

from otel_ascend.catalog import numerics
from otel_ascend.probe import hooks, startup
from otel_ascend.probe.events import send_event
from otel_ascend.probe.guard import failed, guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.numerics import operators
from otel_ascend.probe.numerics.dumper import Dumper
from otel_ascend.probe.numerics.follower import Follower
from otel_ascend.probe.numerics.framework import Framework, Names
from otel_ascend.probe.numerics.ledger import Ledger, Sighting, Verdict
from otel_ascend.probe.numerics.look import Look, is_updated
from otel_ascend.probe.numerics.orders import Orders
from otel_ascend.probe.numerics.tensors import GRADIENTS
from otel_ascend.probe.timeline import Timeline, timeline

_MOST_SCALARS = 200_000  # in a step with no end in sight
_DUMPS_IN_A_ROW = 3
_HOPELESS_SKIPS = 17  # in a row: by then the usual first scale has fallen below 1
_OWN_SCALERS = ("deepspeed", "apex.amp")  # which scale a loss without our knowing


class _Found(NamedTuple):
    module: str | None
    backward: bool
    weight: str | None = None  # of that module, if it was spoilt beforehand
    in_batch: bool = False

    def fact(self, step: int) -> dict[str, Any]:
        place = {"module": self.module, "pass": "backward" if self.backward else "forward"}
        weight = {"weight": self.weight} if self.weight else {}
        return {"step": step, **place, **weight, "batch": self.in_batch}


class Observer:
    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._names = Names(framework)
        self._look = Look(framework, self._names)
        self._dumper: Dumper | None = None
        self._follower: Follower | None = None
        self._mode = ""  # of the orders, or "look"; empty while modules are not hooked
        self._hooks: list[tuple[Any, str, Any, Any]] = []
        self._ledger: Ledger | None = None
        self._suspects: set[int] = set()
        self._found: _Found | None = None
        self._last_told = self._norm_key = -1.0
        self._spoilt = False
        self._in_a_row: Counter[bool] = Counter()  # overflows, by whether a scaler skips them
        self._depth = self._backward = 0
        self._whole = False  # within a compiled region
        self._failure: tuple[Any, Any, BaseException] | None = None

    # Switching

    def follow(self, orders: Orders | None) -> None:
        self._drop_ledger()
        self._dumper = Dumper(orders, self._framework, self._names) if orders else None
        self._follower = None
        if self._dumper and self._dumper.orders.config_folder and self._framework.dumps_itself:
            self._follower = Follower(self._dumper.orders, self._dumper.store)
        self._switch()

    def overflowed(self, name: str, key: float) -> None:
        if name != "loss":  # Whether a scaler will skip this step is not yet known.
            self._norm_key = key
            self._listen()
        elif self._look.overflowed(key):
            self._switch()

    def _listen(self) -> None:
        if self not in timeline.listeners:
            timeline.listeners = [*timeline.listeners, self]
        if self._leave not in link.on_leave:
            link.on_leave.append(self._leave)

    def _switch(self) -> None:
        framework = self._framework
        self._mode = "look" if self._look.watching and framework.can_look() else ""
        if self._dumper and not (self._follower and framework.device() is not None):
            self._mode = self._dumper.orders.mode
        if self._mode and not self._hooks and startup.running:
            first = len(hooks.replaced)
            framework.hook(self)
            self._hooks = hooks.replaced[first:]
        elif self._hooks and not self._mode:
            for owner, name, original, ours in reversed(self._hooks):
                if vars(owner).get(name) is ours:
                    setattr(owner, name, original)
            self._hooks = []
            framework.unhook()
        if self._dumper or self._look.busy:
            self._listen()
        else:
            timeline.listeners = [each for each in timeline.listeners if each is not self]

    # Calls from the framework's hooks

    def around(self, module: Any, whole: bool, run: Any, args: Any, kwargs: Any) -> Any:
        """`run` takes `args` after the module. A compiled region is `whole`."""
        foreign = get_ident() != timeline.thread and not self._backward
        if self._whole or foreign or not self._mode or (whole and self._follower):
            return run(*args, **kwargs)
        arguments = (args[1:], kwargs)
        state = self._enter(module, arguments, whole)
        self._depth += 1
        self._whole, result = whole, None
        try:
            result = run(*args, **kwargs)
            if self._mode == "exception":
                self._framework.wait()
            return result
        except Exception as error:
            if self._mode == "exception" and not self._backward:
                self._raised(module, arguments, error)
            raise
        finally:
            self._depth -= 1
            self._whole = False
            if state:
                self._exit(state, result)

    def _enter(self, module: Any, arguments: Any, whole: bool) -> Any:
        if not timeline.start or (timeline.complete_at and not timeline.steady):
            return None  # an evaluation
        try:
            if self._mode == "all" and self._dumper:
                self._dumper.has_run = True
                due = not self._backward and self._dumper.is_due()
                return due and self._dumper.entering(module, arguments)
            if self._mode == "exception":
                return None
            if not self._depth and self._ledger and len(self._ledger.extremes) > _MOST_SCALARS:
                self.conclude()
            ledger = self._open_ledger()
            ledger.enter(module, arguments, whole)
            return ledger
        except Exception as error:
            failed("looking at a module's inputs", error)
            return None

    def _exit(self, state: Any, result: Any) -> None:
        try:
            if isinstance(state, Ledger):
                state.leave(result)
            elif self._dumper:
                self._dumper.leaving(state, result)
        except Exception as error:
            failed("looking at a module's outputs", error)

    @guarded
    def _raised(self, module: Any, arguments: Any, error: BaseException) -> None:
        """The innermost module is the failing one, once its error has left the outermost."""
        causes = (error, error.__cause__, error.__context__)
        if self._failure is None or not any(self._failure[2] is cause for cause in causes):
            self._failure = module, arguments, error
        if self._depth == 1 and self._dumper:
            failure, self._failure = self._failure, None
            if self._dumper.is_due():
                self._dumper.failed(*failure)

    def _open_ledger(self) -> Ledger:
        if self._ledger is None:
            self._ledger = Ledger(self._framework, self._mode == "overflow", self._suspects)
        return self._ledger

    @guarded
    def differentiating(self, roots: Any, graph: Any = None) -> None:
        if self._ledger:
            self._ledger.differentiating(roots, graph)

    def backward(self, run: Any, args: Any, kwargs: Any) -> Any:
        """Modules that run within it are recomputed ones."""
        ledger = self._ledger or Ledger(self._framework, False, set())
        self._backward += 1
        ledger.recomputing = True
        try:
            return run(*args, **kwargs)
        finally:
            self._backward -= 1
            ledger.recomputing = bool(self._backward)

    @guarded
    def weight_gradient(self, weight: Any, gradient: Any) -> None:
        if self._ledger:
            self._ledger.take_gradient(weight, gradient)

    # Verdicts

    @guarded
    def conclude(self, before_update: bool = False) -> None:
        """The one read of the device. Before the update, the weights can still tell their part."""
        ledger, step = self._ledger, timeline.number
        if ledger is None or (self._depth and before_update):
            return
        self._ledger = None
        ledger.close()

        def tell(numbers: list[float]) -> None:
            if verdict := ledger.verdict(numbers):
                link.fact(numerics.LOOK_FACT, self._explain(verdict, False).fact(step))
            ledger.release()

        if self._mode != "overflow":
            self._look.when_read(ledger.extremes, tell)
            return
        try:
            if verdict := ledger.verdict(self._framework.read(ledger.extremes, True)() or []):
                found = self._explain(verdict, before_update)
                self._found = self._found or found
                if self._is_news(verdict) and not self._spoilt:
                    self._dump(ledger, verdict)
                self._spoilt = bool(found.weight)
            else:
                self._spoilt = False
                self._in_a_row.clear()
        finally:
            ledger.release()

    def _is_news(self, verdict: Verdict) -> bool:
        """A spoilt job gives the same dump at every step, and a scaler's skips are no fault."""
        skip = verdict.backward and self._is_scaling()
        self._in_a_row[skip] += 1
        count = self._in_a_row[skip]
        return count == _HOPELESS_SKIPS if skip else count <= _DUMPS_IN_A_ROW

    def _is_scaling(self) -> bool:
        return self._framework.is_scaling() or any(name in sys.modules for name in _OWN_SCALERS)

    def _module(self, verdict: Verdict) -> Any:
        of = verdict.sighting.of
        if verdict.call or of is None or isinstance(of, Sighting):
            return verdict.call and verdict.call.module
        return self._names.owner(of)[0]

    def _explain(self, verdict: Verdict, asks_weights: bool) -> _Found:
        if (module := self._module(verdict)) is None:
            in_batch = not verdict.backward and verdict.sighting.edge is None
            return _Found(None, verdict.backward, in_batch=in_batch)
        name, framework = self._names.of(module)[1], self._framework
        if asks_weights and not verdict.backward and isinstance(module, framework.module):
            for _, weight in framework.weights(module):
                measured = framework.extremes(weight)
                if measured and operators.level(*framework.read(list(measured[1:]), True)() or ()):
                    return _Found(name, False, self._names.owner(weight)[1])
        return _Found(name, verdict.backward)

    def _dump(self, ledger: Ledger, verdict: Verdict) -> None:
        module, seen = self._module(verdict), verdict.sighting
        call = verdict.call or next((c for c in reversed(ledger.calls) if c.module is module), None)
        if call:
            inputs = call.inputs
            if verdict.backward:
                inputs = [*(x.gradient for x in call.outputs if x.gradient), *inputs]
        else:  # between models, as a rule in the loss function
            ended = [c for c in ledger.calls if not c.parent and c.end <= seen.index]
            inputs = ended[-1].outputs if ended and seen.edge is not None else []
        kind, name = ("Function", "outside_modules") if module is None else self._names.of(module)
        self._suspects.add(id(module))
        if self._dumper:
            self._dumper.overflowed(kind, GRADIENTS * verdict.backward + name, inputs, [seen])

    def _tell(self) -> None:
        found, self._found = self._found, None
        if found is None:
            return
        link.fact(numerics.LOOK_FACT, found.fact(timeline.number))
        if found.module is None or (found.backward and self._is_scaling()):
            return
        direction = "backward" if found.backward else "forward"
        attributes = {
            numerics.OVERFLOWED: "tensor",
            numerics.MODULE: found.module,
            numerics.PASS: direction,
            **({numerics.SPOILT: found.weight} if found.weight else {}),
        }
        self._tell_onset(f"{found.module} overflowed in the {direction} pass.", attributes)

    def _tell_onset(self, body: str, attributes: dict[str, Any]) -> None:
        if timeline.key > self._last_told + 1 and link.join():
            send_event(numerics.OVERFLOW, body, attributes, "ERROR")
        self._last_told = timeline.key

    def _drop_ledger(self) -> None:
        if self._ledger:
            self._ledger.close()
            self._ledger.release()
            self._ledger = None

    # The timeline

    def opened(self, _: Timeline) -> None:
        if self._norm_key > 0 and not self._framework.is_scaling():
            self._look.overflowed(self._norm_key)
        self._norm_key = -1.0
        self._look.opened()
        self._look.poll()
        if not self._dumper:
            self._switch()

    def closing(self, _: Timeline, end: float | None) -> None:
        if end is None and timeline.unsure:  # it was no training
            self._drop_ledger()
            return
        self.conclude(before_update=not (self._depth or is_updated()))
        self._tell()
        if self._dumper:
            if self._dumper.is_due() and self._mode == "all" and end is not None:
                self._dumper.save_weights()
            culprit = self._follower.poll(timeline.key) if self._follower else None
            if culprit and not (culprit.operator.backward and self._framework.is_scaling()):
                self._tell_onset(*operators.describe_overflow(culprit))
            self._dumper.store.count_losses()

    def _leave(self) -> None:
        """A job often ends at its overflow, within the step."""
        if timeline.start:
            self.closing(timeline, timeline.complete_at or None)
        elif self._follower:
            self._follower.poll(timeline.key - 1)
        self._look.poll()
        if self._dumper and (self._follower or self._dumper.has_run):
            # MindSpore warns of the kernels that its graphs lack.
            self._dumper.warn_of_unmatched(kernels=not self._follower or self._dumper.has_run)
