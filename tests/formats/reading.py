"""Runs the readers in this process, and lays out their records for comparison."""

import math
from types import SimpleNamespace

from otel_ascend.catalog import core
from otel_ascend.formats.importer import Import
from otel_ascend.records import NO_STEP, Fact, Kernels, Notice, Ranges, Samples, Steps


def _rows(batch, numbers):
    columns = {name: column.tolist() for name, column in batch.columns.items()}
    for row, index in enumerate(batch.label.tolist()):
        label, step = batch.labels[index], int(batch.step[row])
        cells = {name: column[row] for name, column in columns.items()}
        known = {name: cell for name, cell in cells.items() if not (math.isnan(cell) or cell < 0)}
        yield SimpleNamespace(
            **label._asdict() | {"attributes": dict(label.attributes) | known},
            rank=batch.origin.rank,
            step=None if step == NO_STEP else numbers.get((batch.origin, step)),
            start=int(batch.start_ns[row]),
            end=int(batch.end_ns[row]),
        )


class Read:
    def __init__(self, *paths):
        source = Import(paths)
        self.records = list(source.records())
        self.failures = {f.path.name: f.remark for f in source.files if f.outcome == "failed"}
        self.skipped = {f.path.name: f.remark for f in source.files if f.outcome == "skipped"}
        self.notices = " ".join(notice.text for notice in self.of(Notice))
        numbers, self.steps = {}, []
        for steps in self.of(Steps):
            for row, number in enumerate(steps.number.tolist()):
                numbers[steps.origin, int(steps.key[row])] = number
                times = int(steps.start_ns[row]), int(steps.end_ns[row])
                self.steps.append((steps.origin.rank, number, *times))
        kernels = (row for batch in self.of(Kernels) for row in _rows(batch, numbers))
        self.kernels = sorted(kernels, key=lambda row: (row.rank, row.start, row.name))
        self.ranges = [row for batch in self.of(Ranges) for row in _rows(batch, numbers)]
        self.stages = {
            fact.origin.rank: fact.data for fact in self.of(Fact) if fact.name == "pipeline_stage"
        }
        self.memory = {
            (samples.metric.name, samples.attributes[0][1]): max(samples.values)
            for samples in self.of(Samples)
            if samples.metric.name.startswith("ascend.memory")
        }

    def of(self, kind):
        return [record for record in self.records if isinstance(record, kind)]

    @property
    def times(self):
        return [(kernel.start, kernel.end) for kernel in self.kernels]

    @property
    def step_numbers(self):
        return [number for _, number, _, _ in self.steps]

    def each(self, attribute):
        return [kernel.attributes.get(attribute) for kernel in self.kernels]

    @property
    def devices(self):
        return {(kernel.rank, kernel.attributes.get(core.DEVICE_ID)) for kernel in self.kernels}
