"""Hugging Face's Trainer and Accelerate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from otel_ascend.probe import hooks, phases
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.pytorch import data, values
from otel_ascend.probe.timeline import DATA, timeline


@guarded
def _hold(state: Any) -> None:
    timeline.hold(int(state.global_step) + 1)


def _on_step_begin(original: Function) -> Function:
    def hook(self: Any, args: Any, state: Any, *more: Any, **kwargs: Any) -> Any:
        _hold(state)
        return original(self, args, state, *more, **kwargs)

    return hook


def _on_step_end(original: Function) -> Function:
    def hook(*args: Any, **kwargs: Any) -> Any:
        timeline.release()
        return original(*args, **kwargs)

    return hook


def install_trainer(module: Any) -> None:
    # The handler is hooked because a callback of ours would show in the job's own list.
    hooks.wrap(module.CallbackHandler, "on_step_begin", _on_step_begin)
    hooks.wrap(module.CallbackHandler, "on_step_end", _on_step_end)
    hooks.wrap(module.Trainer, "train", phases.training)
    for name in ("evaluate", "predict"):
        hooks.wrap(module.Trainer, name, phases.evaluation)
    for name in ("_save_checkpoint", "save_model"):
        hooks.wrap(module.Trainer, name, phases.checkpoint)


def _batches(original: Function) -> Function:
    """These loaders read one batch ahead, so the DataLoader within would count a step early."""

    def __iter__(self: Any) -> Iterator[Any]:
        batches = original(self)
        timing = data.start_epoch()
        while True:
            try:
                batch = next(batches)
            except StopIteration:
                if timing:
                    data.no_batch()
                return
            except BaseException:
                if timing:
                    timeline.abort(DATA)
                raise
            if timing:
                timeline.end(DATA)
                data.count(batch)
            yield batch
            more = not getattr(self, "end_of_dataloader", False)
            timing = more and timeline.idle and data.start_fetch()

    return __iter__


def install_accelerate(module: Any) -> None:
    for loader in (module.data_loader.DataLoaderShard, module.data_loader.DataLoaderDispatcher):
        hooks.wrap(loader, "__iter__", _batches)
    hooks.wrap(module.Accelerator, "clip_grad_norm_", values.gradient_norm)
    for name in ("save_state", "save_model"):
        hooks.wrap(module.Accelerator, name, phases.checkpoint)
