"""Waiting for a DataLoader, and the samples and tokens that it gives."""

from __future__ import annotations

from collections.abc import Mapping
from threading import get_ident
from time import monotonic
from typing import Any

from otel_ascend.probe import hooks, startup, wire
from otel_ascend.probe.guard import failed, guarded
from otel_ascend.probe.hooks import Function
from otel_ascend.probe.pytorch import roles
from otel_ascend.probe.pytorch.compiler import compiling, torch
from otel_ascend.probe.timeline import BACKWARD, DATA, MAX_ROWS, timeline
from otel_ascend.probe.wire import PHASE, PHASE_START

_SAMPLES = wire.VALUE_CODES["samples"]
_TOKEN_FIELDS = ("input_ids", "tokens")  # Hugging Face's name, and Megatron's
_loading = torch.utils.data
_PLAIN_SAMPLERS = (
    _loading.DistributedSampler,
    _loading.RandomSampler,
    _loading.SequentialSampler,
    _loading.SubsetRandomSampler,
    _loading.WeightedRandomSampler,
)


@guarded
def count(batch: Any, size: int | None = None) -> None:
    """Shapes are on the host, wherever the batch is."""
    first = batch
    if isinstance(batch, Mapping):
        for name in _TOKEN_FIELDS:
            if name in batch and isinstance(batch[name], torch.Tensor):
                first = batch[name]
                timeline.value("tokens", first.numel())
                break
    if size is None:
        while isinstance(first, (Mapping, tuple, list)) and first:
            first = next(iter(first.values() if isinstance(first, Mapping) else first))
        size = len(first) if isinstance(first, torch.Tensor) and first.dim() else 0
    if size:
        timeline.value("samples", size)


@guarded
def _plan(iterator: Any, loader: Any) -> None:
    """Notes the batches to come, where asking runs no sampler of the job's own."""
    sampler = loader.batch_sampler
    if type(sampler) is _loading.BatchSampler and type(sampler.sampler) in _PLAIN_SAMPLERS:
        whole, rest = divmod(len(sampler.sampler), sampler.batch_size)
        rest = 0 if sampler.drop_last else rest
        iterator._otel_plan = (whole, sampler.batch_size, rest, whole + bool(rest))


@guarded
def start_fetch() -> bool:
    if timeline.unsure:
        roles.note_fetch()
    return timeline.begin(DATA)


@guarded
def start_epoch() -> bool:
    if not timeline.idle or get_ident() != timeline.thread:
        return False
    timeline.interrupt()
    if BACKWARD in timeline.rows[::4]:  # between micro-batches
        timeline.unsure = True
    return start_fetch()


@guarded
def no_batch() -> None:
    """The loader was empty, so the fetch began no step."""
    timeline.resume()
    if not timeline.held and BACKWARD not in timeline.rows[::4] and _only_fetched():
        timeline.withdraw()
        if timeline.evaluation:
            timeline.evaluation[1] = monotonic()


def _only_fetched() -> bool:
    return all(code == DATA for code in timeline.rows[::4])


def _iter(original: Function) -> Function:
    """Starting workers is part of the wait for the first batch."""

    def __iter__(self: Any) -> Any:
        if compiling():
            return original(self)
        timing = start_epoch()
        try:
            iterator = original(self)
        finally:
            if timing:
                timeline.end(DATA)
        _plan(iterator, self)
        return iterator

    return __iter__


def _next_data(original: Function) -> Function:
    def _next_data(self: Any) -> Any:
        if compiling() or not timeline.idle:
            return original(self)
        whole, size, rest, batches = self._otel_plan
        taken = self._num_yielded
        if taken == batches or get_ident() != timeline.thread:
            return original(self)  # the end of an epoch is in its last step
        if timeline.unsure:
            roles.note_fetch()
        start = monotonic()
        if not timeline.steady:
            try:
                timeline.advance(DATA, start)
            except Exception as error:
                failed("opening a step", error)
        elif len(timeline.rows) > MAX_ROWS:
            timeline.trim()
        if not taken:
            start = _with_the_workers_start(start) or start
        timeline.idle = False
        header = timeline.header
        header[PHASE] = DATA
        header[PHASE_START] = start
        try:
            batch = original(self)
        except StopIteration:
            no_batch()
            raise
        finally:
            timeline.idle = True
        header[PHASE] = 0.0
        key = timeline.key
        if taken < whole and type(batch) is list:
            timeline.rows += (DATA, key, start, monotonic(), _SAMPLES, key, size, 0.0)
        else:
            timeline.rows += (DATA, key, start, monotonic())
            count(batch, size if taken < whole else rest)
        return batch

    return _next_data


@guarded
def _with_the_workers_start(start: float) -> float:
    """Makes one span, as long as both, of `iter(loader)` and the first fetch."""
    rows = timeline.rows
    if rows and rows[-4] == DATA:
        start -= rows[-1] - rows[-2]
        del rows[-4:]
    return start


def _subclassed(kind: type, /, **options: Any) -> None:
    """Libraries such as torchdata bring iterators of their own."""
    super(_loading.dataloader._BaseDataLoaderIter, kind).__init_subclass__(**options)
    if startup.running:
        hooks.wrap(kind, "_next_data", _next_data)


def install() -> None:
    base = _loading.dataloader._BaseDataLoaderIter
    base._otel_plan = (0, 0, None, -1)
    hooks.wrap(_loading.DataLoader, "__iter__", _iter)
    base.__init_subclass__ = classmethod(_subclassed)
    for kind in hooks.subclasses(base):
        hooks.wrap(kind, "_next_data", _next_data)
