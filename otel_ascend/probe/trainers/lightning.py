"""Lightning, under either of its package names."""

from __future__ import annotations

from typing import Any

from otel_ascend.probe import hooks, phases
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.timeline import FORWARD, timeline


@guarded
def _begin(loop: Any) -> int:
    done: int = loop.trainer.global_step
    timeline.hold(done + 1)
    return done


@guarded
def _end(loop: Any, before: int) -> None:
    done = loop.trainer.global_step
    if done != before:  # else gradients are accumulating
        if done != before + 1:  # it counts each optimizer
            timeline.renumber(done)
        timeline.release()


def _batch(original: Function) -> Function:
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = _begin(self)
        result = original(self, *args, **kwargs)
        _end(self, before)
        return result

    return run


def _training_step(original: Function) -> Function:
    timed = phases.timed(FORWARD)(original)
    hooks.announce(timed)

    def training_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        # Under manual optimization it holds the backward pass and the update too.
        automatic = getattr(self.lightning_module, "automatic_optimization", False)
        return (timed if automatic else original)(self, *args, **kwargs)

    return training_step


def install(package: Any) -> None:
    loops = package.loops
    hooks.wrap(loops.optimization._AutomaticOptimization, "run", _batch)
    hooks.wrap(loops.optimization._ManualOptimization, "run", _batch)
    hooks.wrap(loops._FitLoop, "run", phases.training)
    hooks.wrap(loops._EvaluationLoop, "run", phases.evaluation)
    hooks.wrap(loops._PredictionLoop, "run", phases.evaluation)
    hooks.wrap(package.strategies.Strategy, "training_step", _training_step)
    hooks.wrap(package.Trainer, "save_checkpoint", phases.checkpoint)
