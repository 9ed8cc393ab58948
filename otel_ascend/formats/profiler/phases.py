"""A step's phases, from the host operators by which PyTorch gives them away."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from otel_ascend.catalog import core
from otel_ascend.formats.profiler.profile import NOBODY, Host
from otel_ascend.formats.profiler.schedule import Marks
from otel_ascend.formats.spool import Spool
from otel_ascend.records import ABSENT, NO_STEP, Ints, Label, Ranges

_PREFIXES = {
    core.DATA: "enumerate(DataLoader)#",
    core.OPTIMIZER: "Optimizer.step#",
    core.BACKWARD: "autograd::engine::evaluate_function",
    core.FORWARD: "aten::",  # only those that lead up to a backward pass
}
_DATA, _OPTIMIZER, _BACKWARD, _FORWARD = range(4)


class _Run(NamedTuple):
    """Operators of one role that follow each other within a step."""

    role: int
    step: int
    start_ns: int
    end_ns: int
    thread: int


def _role(label: Label) -> int:
    roles = (r for r, prefix in enumerate(_PREFIXES.values()) if label.name.startswith(prefix))
    return next(roles, ABSENT)


def _pieces(host: Host, marks: Marks, roles: Ints) -> Iterator[_Run]:
    reached = 0
    for window in host.ranges:
        ranges = window.take(roles[window.label] != ABSENT)
        ranges = ranges.take(np.lexsort((-ranges.end_ns, ranges.start_ns)))
        covered = np.maximum.accumulate(np.append(reached, ranges.end_ns))
        ranges, reached = ranges.take(ranges.start_ns >= covered[:-1]), covered[-1]
        if not ranges:
            continue
        role, step = roles[ranges.label], marks.key_at(ranges.start_ns)
        thread = ranges.columns[core.THREAD_ID]
        first = np.flatnonzero(np.diff([role, step, thread], prepend=-2).any(axis=0))
        end = np.maximum.reduceat(ranges.end_ns, first)
        columns = (role[first], step[first], ranges.start_ns[first], end, thread[first])
        yield from map(_Run._make, np.stack(columns, axis=1).tolist())


def _runs(pieces: list[_Run]) -> Iterator[_Run]:
    """Other threads, such as the one that pins memory, do not break a run."""
    threads = [piece.thread for piece in pieces if piece.role in (_OPTIMIZER, _DATA)]
    threads = threads or [piece.thread for piece in pieces if piece.role == _FORWARD] or [ABSENT]
    main = max(set(threads), key=threads.count)
    own = (piece for piece in pieces if piece.role == _BACKWARD or piece.thread == main)
    for _, group in itertools.groupby(own, lambda piece: (piece.role, piece.step)):
        first, *rest = group
        yield first._replace(end_ns=(rest or [first])[-1].end_ns, thread=main)


def phases_of(host: Host, marks: Marks) -> Spool[Ranges]:
    roles = np.array([_role(label) for label in host.labels], np.int64)
    runs = list(_runs(list(_pieces(host, marks, roles)))) if marks.all else []
    phases = [
        run
        for run, following in itertools.zip_longest(runs, runs[1:])
        if run.step != NO_STEP
        and (run.role != _FORWARD or (following and following[:2] == (_BACKWARD, run.step)))
    ]
    role, step, start, end, thread = np.array(phases, np.int64).reshape(-1, 5).T
    spool: Spool[Ranges] = Spool()
    labels = [Label(name) for name in _PREFIXES]
    spool.add(Ranges(NOBODY, labels, role, step, start, end, {core.THREAD_ID: thread}))
    return spool
