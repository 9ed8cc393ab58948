"""MindSpore. These modules load only once the job has imported it.

Its compiler turns any Python that a graph reaches into part of that graph, so we hook only what
it never parses: the executors, `__call__`, the dataset iterator and `Model`.
"""

from __future__ import annotations

from typing import Any


def install(mindspore: Any) -> None:
    from otel_ascend.probe.guard import guarded
    from otel_ascend.probe.mindspore import data, eager, graphs, model, values

    for part in (values, eager, graphs, data, model):
        guarded(part.install)(mindspore)
