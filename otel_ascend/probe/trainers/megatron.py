"""Megatron-LM, and MindSpeed, which trains through it."""

from __future__ import annotations

from typing import Any

from otel_ascend.probe import hooks, phases
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.pytorch import update, values
from otel_ascend.probe.timeline import BACKWARD, timeline


@guarded
def _begin(module: Any, done: int | None) -> None:
    """Recent releases pass the iteration, and leave `curr_iteration` at 0."""
    if done is None:
        done = getattr(module.get_args(), "curr_iteration", None)
    timeline.hold(None if done is None else int(done) + 1)


@guarded
def _end(result: Any) -> None:
    losses = result[0]  # empty except on a pipeline's last stage
    values.note("loss", losses.get("lm loss", losses.get("loss")))


def install_training(module: Any) -> None:
    def train_step(original: Function) -> Function:
        def hook(*args: Any, **kwargs: Any) -> Any:
            if timeline.held:
                return original(*args, **kwargs)
            _begin(module, kwargs.get("iteration"))
            values.true_loss = values.ELSEWHERE
            try:
                result = original(*args, **kwargs)
            except BaseException:
                timeline.abandon()
                raise
            finally:
                values.true_loss = None
            _end(result)
            timeline.release()
            return result

        return hook

    hooks.wrap(module, "train_step", train_step)
    hooks.wrap(module, "evaluate", phases.evaluation)
    hooks.wrap(module, "save_checkpoint", phases.checkpoint)


def install_schedules(module: Any) -> None:
    # It goes straight to the autograd engine.
    hooks.wrap(module, "custom_backward", phases.timed(BACKWARD))


@guarded
def _note_update(optimizer: Any, result: Any) -> None:
    updated, norm = result[:2]
    if not (isinstance(norm, float) and norm == 0):  # as it is when nothing is clipped
        values.note_once("gradient_norm", norm)
    first = next(iter(getattr(optimizer, "chained_optimizers", ())), optimizer)
    scaler = getattr(first, "grad_scaler", None)
    if scaler is not None:
        values.note("skipped", not updated)
        values.note_once("loss_scale", scaler.scale, changes=True)


def _optimizer_step(original: Function) -> Function:
    """The wrapper unscales and clips, and may skip the optimizer within: all that is the update."""
    timed = update.optimizer_step(original)
    hooks.announce(timed)

    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = timed(self, *args, **kwargs)
        if timeline.idle:
            _note_update(self, result)
        return result

    return step


def install_optimizers(module: Any) -> None:
    hooks.wrap(module.MegatronOptimizer, "scale_loss", values.scale)
    for kind in hooks.subclasses(module.MegatronOptimizer):
        hooks.wrap(kind, "step", _optimizer_step)
