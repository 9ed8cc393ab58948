"""Records made by hand, and a pipeline to put them through."""

import numpy as np

from otel_ascend.agent import launch
from otel_ascend.agent.pipeline import Pipeline
from otel_ascend.records import Origin, Steps
from otel_ascend.settings import Settings
from tests.support import recorded

EPOCH = 1_750_000_000 * 10**9
MS = 10**6
RANK = Origin("launch-rank-0", 0)


def batch(kind, rows, origin=RANK, **columns):
    """Each row is a label, a step key, and a start and end in nanoseconds from EPOCH."""
    labels = list(dict.fromkeys(row[0] for row in rows))
    place = {label: index for index, label in enumerate(labels)}
    label, step, start, end = np.array([(place[row[0]], *row[1:]) for row in rows]).T
    columns = {name: np.array(values) for name, values in columns.items()}
    return kind(origin, labels, label, step, start + EPOCH, end + EPOCH, columns)


def steps(durations, first=1, start=0, origin=RANK, **values):
    key = np.arange(len(durations)) + first
    end = EPOCH + start + np.cumsum(durations)
    values = {name: np.array(column, float) for name, column in values.items()}
    return Steps(origin, key, key, end - durations, end, values)


def pipeline(folder, source="simulated", **settings):
    chosen = Settings(out=str(folder), **settings)
    return Pipeline(chosen, launch.begin(chosen, source))


def through(folder, records, settle=True, **settings):
    made = pipeline(folder, **settings)
    for record in records:
        made.feed(record)
        if settle:
            made.settle()
    made.close()
    return recorded(folder)
