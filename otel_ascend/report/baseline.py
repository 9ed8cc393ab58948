"""What got slower between two runs, by phase and by kernel."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from otel_ascend.errors import UserError
from otel_ascend.records import DEVICE_STATES
from otel_ascend.report.history import PHASES
from otel_ascend.report.recordings import Node

_MOST_ROWS = 1_000_000  # the newest


class Change(Struct):
    """Seconds in a step of one rank or, in a capture with no steps, in all."""

    name: str
    old_s: float
    new_s: float

    @property
    def growth(self) -> float:
        return self.new_s / self.old_s - 1 if self.old_s else np.inf


class Comparison(Struct):
    baseline: str
    total: Change
    phases: list[Change]  # the one that grew most first
    kernels: list[Change]


def _usual_step(nodes: Sequence[Node]) -> dict[str, float]:
    """From the steps around the median, so that start-up or a pause fails nobody's build."""
    parts = []
    for node in nodes:
        room = _MOST_ROWS // len(nodes)
        for rows in node.rows("steps", newest_first=True):
            parts.append(rows[-room:].copy())
            if (room := room - len(rows)) <= 0:
                break
    if not parts or not len(rows := np.concatenate(parts)):
        return {}
    median_ns = float(np.median(rows["duration_ns"]))
    distance = np.abs(rows["duration_ns"] - median_ns)
    rows = rows[distance <= np.quantile(distance, 0.25)]
    columns = {"step": rows["duration_ns"] / 1e9}
    if any((rows[name] > 0).any() for name in PHASES):  # a lone kernel table has none
        columns |= {name: rows[name] for name in PHASES}
        columns["other"] = np.maximum(columns["step"] - sum(rows[name] for name in PHASES), 0)
    columns["waiting for ranks"] = rows["collective_wait"]
    columns |= {f"device {name}": rows[name] for name in DEVICE_STATES}
    known = {name: column[np.isfinite(column)] for name, column in columns.items()}
    means = {name: float(column.mean(dtype=float)) for name, column in known.items() if len(column)}
    return means | {"step": median_ns / 1e9}


def _kernels(nodes: Sequence[Node], by_step: bool) -> dict[str, float]:
    origins = [origin for node in nodes for origin in node.summary.origins if origin.operators]
    times: Counter[str] = Counter()
    for origin in origins:
        times.update({name: total.time_ns for name, total in origin.operators.items()})
    count = max(sum(origin.steps if by_step else 1 for origin in origins), 1)
    return {name: time_ns / 1e9 / count for name, time_ns in times.items()}


def _changes(old: dict[str, float], new: dict[str, float]) -> list[Change]:
    changes = [Change(name, old.get(name, 0), new.get(name, 0)) for name in old | new]
    return sorted((x for x in changes if x.old_s or x.new_s), key=lambda x: x.old_s - x.new_s)


def compare(old: Sequence[Node], new: Sequence[Node]) -> Comparison:
    before, after = _usual_step(old), _usual_step(new)
    by_step = bool(before and after)
    old_kernels, new_kernels = _kernels(old, by_step), _kernels(new, by_step)
    kernels = _changes(old_kernels, new_kernels) if old_kernels and new_kernels else []
    if by_step:
        total = Change("step", before.pop("step"), after.pop("step"))
    elif kernels and not (before or after):
        total = Change("kernel time", sum(old_kernels.values()), sum(new_kernels.values()))
    else:
        raise UserError(f"the {'run' if before else 'baseline'} has no step to compare")
    shared = before.keys() & after.keys()
    phases = _changes(*({n: x for n, x in each.items() if n in shared} for each in (before, after)))
    return Comparison(old[-1].manifest.run_id, total, phases, kernels)
