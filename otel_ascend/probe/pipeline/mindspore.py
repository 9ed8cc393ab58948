"""MindSpore's dataset operators as stages.

Their threads have no names. One that calls Python tells us its operator, and the others, which
start with the pipeline, share one stage that is named after the operators written in C++.
"""

from __future__ import annotations

import _thread
import contextlib
import itertools
import os
import sys
import time
import weakref
from collections.abc import Iterator
from typing import Any

from otel_ascend.probe import hooks
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.pipeline.names import operator_names
from otel_ascend.probe.pipeline.stage import Stage
from otel_ascend.probe.pipeline.watcher import pipeline
from otel_ascend.probe.pipeline.workers import starting, watch_processes

_TAG = "_otel_ascend_operator"
_OPTION = "num_parallel_workers"
_LAUNCH_SECONDS = 0.05  # for a sink's operators to start their threads


class _Operator:
    def __init__(self) -> None:
        self.stage: Stage | None = None
        self.has_pool = False  # Then its own thread only passes rows on.
        self._seen = {_thread.get_native_id()}  # A pipeline in debug mode runs on its caller.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A copy of a dataset is another pipeline.

    def enter(self) -> None:
        if (tid := _thread.get_native_id()) not in self._seen and self.stage:
            self._seen.add(tid)
            pipeline.claim(self.stage, tid, 0 if self.has_pool else _thread.get_ident())

    def entering(self) -> Iterator[Any]:
        self.enter()
        yield from ()


def install(mindspore: Any) -> None:
    dataset = mindspore.dataset
    engine, generators = dataset.engine.datasets, dataset.engine.datasets_user_defined
    watch_processes()
    hooks.wrap(engine.Dataset, "create_ir_tree", _create_tree)
    hooks.wrap(engine._PythonMultiprocessing, "create_pool", _launch)
    hooks.wrap(generators.SamplerFn, "launch", _launch)
    hooks.wrap(generators.GeneratorDataset, "prepare_multiprocessing", _prepare_generator)
    hooks.wrap(dataset.transforms.py_transforms_util.FuncWrapper, "__call__", _call)
    hooks.wrap(engine._ToDevice, "send", _send)
    hooks.wrap(dataset.engine.iterators.Iterator, "__iter__", _iterate)
    hooks.wrap(dataset.engine.iterators.Iterator, "stop", _stop)
    hooks.wrap(mindspore.train.dataset_helper.DatasetHelper, "__iter__", _iterate)


def _nodes(node: Any) -> Iterator[Any]:
    for child in node.children:
        yield from _nodes(child)
    yield node


def _type_of(node: Any) -> str:
    kind = next(k for k in type(node).__mro__ if k.__module__.startswith("mindspore."))
    name = "GeneratorDataset" if hasattr(node, "prepared_source") else kind.__name__
    return name.replace("Dataset", "") + "Op"


def _create_tree(original: hooks.Function) -> hooks.Function:
    def create_ir_tree(dataset: Any, *args: Any, **kwargs: Any) -> Any:
        tree = original(dataset, *args, **kwargs)
        caller = sys._getframe(1)
        if caller.f_code.co_name == "__init__":  # of an iterator or a sink, not a query for a size
            _name_stages(caller.f_locals.get("self"), tree[1])
        return tree

    return create_ir_tree


@guarded
def _name_stages(consumer: Any, root: Any) -> None:
    nodes = [node for node in _nodes(root) if _type_of(node) != "TransferOp"]
    default = sys.modules["mindspore.dataset"].config.get_num_parallel_workers()
    native = {}
    for node, name in zip(nodes, operator_names(map(_type_of, nodes))):
        workers = node.num_parallel_workers or default
        pool = getattr(node, "process_pool", None) or getattr(node, "sample_fn", None)
        functions = [*getattr(node, "operations", ()), getattr(node, "per_batch_map", None)]
        callers = [pool] if pool else [f for f in functions if type(f).__name__ == "FuncWrapper"]
        source = getattr(node, _TAG, None)
        if callers or source:
            operator = source or _Operator()
            operator.stage = pipeline.stage(name, workers if callers else 1, _OPTION)
            operator.has_pool = bool(pool)
            for caller in callers:
                setattr(caller, _TAG, operator)
        elif name.startswith(("MapOp", "BatchOp")) or not node.children:
            native[name] = workers
    name = f"native({', '.join(native)})" if native else "native"
    stage = pipeline.stage(name, max(native.values(), default=1), _OPTION)
    if pipeline.rate and consumer is not None:
        setattr(consumer, _TAG, stage)
        for fetch in ("serial_conversion_iteration", "_parallel_transformation_iteration"):
            if hasattr(consumer, fetch):
                setattr(consumer, fetch, _first_fetch(weakref.ref(consumer), fetch, stage))


class _Launch:
    """Claims the threads that appear while the training thread waits for a pipeline to start."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._known = stage, self._tasks()
        self.ends = float("inf")
        pipeline.chores.append(self.look)
        pipeline.look_often()

    @staticmethod
    def _tasks() -> set[str]:
        with contextlib.suppress(OSError):
            return set(os.listdir("/proc/self/task"))
        return set()

    @guarded
    def look(self) -> None:
        with pipeline.lock:
            if self.look in pipeline.chores:
                new = self._tasks() - self._known
                self._known |= new
                for tid in new:
                    pipeline.claim(self._stage, int(tid))
                if time.monotonic() >= self.ends:
                    pipeline.chores.remove(self.look)


def _first_fetch(alive: Any, name: str, stage: Stage) -> hooks.Function:
    """Stands in for an iterator's method for one call, in which its operators start."""

    def fetch() -> Any:
        delattr(alive(), name)
        launch = _Launch(stage)
        try:
            return getattr(alive(), name)()
        finally:
            launch.ends = 0
            launch.look()

    return fetch


def _send(original: hooks.Function) -> hooks.Function:
    def send(sink: Any) -> Any:
        if stage := vars(sink).pop(_TAG, None):
            _Launch(stage).ends = time.monotonic() + _LAUNCH_SECONDS
        return original(sink)

    return send


def _prepare_generator(original: hooks.Function) -> hooks.Function:
    def prepare_multiprocessing(node: Any) -> None:
        original(node)
        operator, source = _Operator(), getattr(node, "prepared_source", None)
        if source is not None:
            setattr(node, _TAG, operator)
            # Another operator's thread may make the generator, so we enter when it first runs.
            node.prepared_source = lambda *args: itertools.chain(operator.entering(), source(*args))

    return prepare_multiprocessing


def _call(original: hooks.Function) -> hooks.Function:
    def call(function: Any, *args: Any) -> Any:
        if operator := function.__dict__.get(_TAG):
            operator.enter()
        return original(function, *args)

    return call


def _launch(original: hooks.Function) -> hooks.Function:
    def launch(pool: Any, *args: Any, **kwargs: Any) -> Any:
        stage = getattr(getattr(pool, _TAG, None), "stage", None)
        with starting(stage):
            result = original(pool, *args, **kwargs)
        if stage:
            _launched(stage, pool)
        return result

    return launch


@guarded
def _launched(stage: Stage, pool: Any) -> None:
    for worker in pool.workers:
        if getattr(worker, "native_id", None):
            pipeline.claim(stage, worker.native_id, worker.ident)
    alive = weakref.ref(pool)
    stage.queue = lambda: _generator_queue(alive())


def _generator_queue(pool: Any) -> tuple[int, int] | None:
    workers = list(getattr(pool, "workers", None) or ())
    queues = [queue for worker in workers if (queue := getattr(worker, "res_queue", None))]
    limit = sum(getattr(queue, "maxsize", 0) or queue._maxsize for queue in queues)
    return (sum(queue.qsize() for queue in queues), limit) if queues else None


def _iterate(original: hooks.Function) -> hooks.Function:
    def iterate(iterator: Any) -> Any:
        pipeline.epoch_began(1)
        return original(iterator)

    return iterate


def _stop(original: hooks.Function) -> hooks.Function:
    def stop(iterator: Any) -> Any:
        guarded(pipeline.count_threads)()
        return original(iterator)

    return stop
