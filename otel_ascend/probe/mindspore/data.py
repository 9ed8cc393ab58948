"""Waiting for a dataset, its samples and tokens, and the passes over one that train nothing."""

from __future__ import annotations

from threading import get_ident
from time import monotonic
from typing import Any

from otel_ascend.probe import hooks, imports, wire
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.mindspore import values
from otel_ascend.probe.mindspore.loop import loop
from otel_ascend.probe.timeline import DATA, timeline

_SAMPLES = wire.VALUE_CODES["samples"]
_TOGETHER_SECONDS = 0.01  # between fetches from two datasets for one step


class _Pass:
    """What we know of an iterator."""

    last_fetch = (-1, 0.0)  # the loop's lessons and the time, by one not yet known to train

    def __init__(self, iterator: Any) -> None:
        self.dataset = getattr(iterator, "_Iterator__ori_dataset", None)
        self.batched = bool(_is_batched(self.dataset))
        self.trains = False
        self.restart()

    def restart(self) -> None:
        self.taken = 0
        self.size = getattr(self.dataset, "dataset_size", None)  # unknown until asked for or met
        self.lessons = -1  # of the loop, at the last fetch

    def judge(self) -> None:
        """Before a fetch: was anything learnt from the batch before?"""
        lessons, fetched_at = _Pass.last_fetch
        if self.taken:
            self.trains = self.lessons != loop.lessons
            if not self.trains:
                _was_no_step()
        elif lessons == loop.lessons and monotonic() - fetched_at > _TOGETHER_SECONDS:
            _was_no_step()


@guarded
def _is_batched(node: Any) -> bool:
    """Without a batch operator, a row's first dimension may be anything."""
    return "Batch" in type(node).__name__ or any(map(_is_batched, getattr(node, "children", ())))


def _was_no_step() -> None:
    if timeline.held or timeline.complete_at or not timeline.start:
        return
    if loop.lessons:
        timeline.evaluating(timeline.start, monotonic())
    else:
        timeline.withdraw()  # a look at the data while setting up


def _count(batch: Any, batched: bool) -> None:
    """Shapes are on the host, wherever the batch is."""
    try:
        if type(batch) is dict:
            if "input_ids" in batch:
                timeline.value("tokens", batch["input_ids"].size)
            batch = list(batch.values())
        if batched:
            timeline.rows += (_SAMPLES, timeline.key, batch[0].shape[0], 0.0)
    except (AttributeError, LookupError, TypeError):
        return


def _next(original: Function) -> Function:
    def __next__(iterator: Any) -> Any:
        if not (timeline.idle or loop.recover()):
            return original(iterator)
        try:
            known = iterator._otel_pass
        except AttributeError:
            known = iterator._otel_pass = _Pass(iterator)
        if loop.scale and get_ident() == timeline.thread:
            values.end_skipped_step()
        if not known.trains and get_ident() == timeline.thread:
            known.judge()
        # The end of an epoch is in its last step, and so is a checkpoint that follows.
        timed = known.taken != known.size and timeline.begin(DATA)
        try:
            batch = original(iterator)
        except StopIteration:
            known.restart()
            if timed:
                _no_batch()
            raise
        except BaseException:
            if timed:
                timeline.abort(DATA)
            raise
        known.taken += 1
        if timed:
            timeline.end(DATA)
            _count(batch, known.batched)
            if not known.trains:
                known.lessons, _Pass.last_fetch = loop.lessons, (loop.lessons, monotonic())
        return batch

    return __next__


def _no_batch() -> None:
    timeline.resume()
    if not (timeline.held or timeline.rows):
        timeline.withdraw()


def install(_: Any) -> None:
    imports.when_imported(
        "mindspore.dataset.engine.iterators",
        lambda module: hooks.wrap(module.Iterator, "__next__", _next),
    )
