"""PyTorch's DataLoader as a stage. Our only hook runs once for each pass over the data."""

from __future__ import annotations

import _thread
import weakref
from typing import Any

from otel_ascend.probe import hooks
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.pipeline.stacks import Target
from otel_ascend.probe.pipeline.stage import Stage
from otel_ascend.probe.pipeline.watcher import pipeline
from otel_ascend.probe.pipeline.workers import starting, watch_processes

# Each living iterator's stage and thread, if it has no workers. The last is taken to be in use.
_iterators: weakref.WeakKeyDictionary[Any, tuple[str, Target] | None] = weakref.WeakKeyDictionary()


def install(torch: Any) -> None:
    watch_processes()
    hooks.wrap(torch.utils.data.DataLoader, "__iter__", _iterate)


def _iterate(original: hooks.Function) -> hooks.Function:
    def iterate(loader: Any) -> Any:
        stage = _stage_of(loader)
        with starting(stage):
            iterator = original(loader)
        if stage:
            _began(stage, iterator)
        return iterator

    return iterate


@guarded
def _stage_of(loader: Any) -> Stage:
    dataset = loader.dataset
    while type(dataset).__name__ == "Subset" and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    name = f"DataLoader({type(dataset).__name__})"
    known = pipeline.stages.get(name)
    if known and known.pids and not loader.num_workers:  # An evaluation beside training's workers.
        return known
    return pipeline.stage(name, loader.num_workers, "num_workers")


@guarded
def _began(stage: Stage, iterator: Any) -> None:
    workers = getattr(iterator, "_num_workers", 0)
    pipeline.epoch_began(workers)
    thread = Target(_thread.get_ident(), _thread.get_native_id())
    with pipeline.lock:
        _iterators[iterator] = None if workers else (stage.name, thread)
        pipeline.inline = lambda: next(reversed(list(_iterators.values())), None)
    if workers:
        alive = weakref.ref(iterator)
        stage.queue = lambda: _queue(alive())
    if pinning := getattr(iterator, "_pin_memory_thread", None):
        pipeline.claim(pipeline.stage("pin_memory", 1), pinning.native_id)


def _queue(iterator: Any) -> tuple[int, int] | None:
    """Finished batches: those in the queue, and those that came out of turn."""
    if iterator is None or iterator._shutdown:
        return None
    early = sum(len(task) == 2 for task in list(iterator._task_info.values()))
    return iterator._data_queue.qsize() + early, iterator._prefetch_factor * iterator._num_workers
