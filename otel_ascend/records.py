"""What every source yields, live, simulated or imported. Times are nanoseconds since the epoch.

Ranges and kernels of a step come before the `Steps` record that closes it.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog import Metric
from otel_ascend.catalog.core import STEP_PHASES
from otel_ascend.catalog.training import STEP_VALUES

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Value: TypeAlias = str | bool | int | float | tuple[str, ...] | tuple[int, ...]
Pairs: TypeAlias = tuple[tuple[str, Value], ...]

NO_STEP = -1
ABSENT = -1  # In an integer column; a float column uses NaN.


@dataclass(frozen=True)
class Origin:
    """Whom a record is about: one rank of one launch or, with no rank, the machine."""

    instance: str
    rank: int | None = field(default=None, compare=False)
    attributes: Mapping[str, Value] = field(default_factory=dict, compare=False)
    # "traces" or "metrics", where the job's own SDK exports those of its steps.
    own: tuple[str, ...] = field(default=(), compare=False)


class Label(NamedTuple):
    """What ranges have in common. A name in `catalog.core.PHASES` makes them phases."""

    name: str
    attributes: Pairs = ()


class Operator(NamedTuple):
    """What kernels have in common. An empty type or name is unknown."""

    type: str
    name: str = ""
    communication: bool = False
    attributes: Pairs = ()


L = TypeVar("L", Label, Operator)
B = TypeVar("B", bound="Batch[Any]")


@dataclass(frozen=True, eq=False)
class Batch(Generic[L]):
    """Timed rows in columns. `label` indexes `labels`; `step` holds step keys or NO_STEP.

    `columns` maps an attribute's name to its int64 or float64 value for each row.
    """

    origin: Origin
    labels: Sequence[L]
    label: Ints
    step: Ints
    start_ns: Ints
    end_ns: Ints
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.label)

    def take(self: B, rows: NDArray[Any] | slice) -> B:
        return replace(
            self,
            label=self.label[rows],
            step=self.step[rows],
            start_ns=self.start_ns[rows],
            end_ns=self.end_ns[rows],
            columns={name: column[rows] for name, column in self.columns.items()},
        )

    def compact(self: B) -> B:
        """The same rows, with only the labels that they use."""
        used = np.bincount(self.label, minlength=len(self.labels)) > 0
        if used.all():
            return self
        labels = [self.labels[index] for index in np.flatnonzero(used).tolist()]
        return replace(self, labels=labels, label=(np.cumsum(used) - 1)[self.label])


class Ranges(Batch[Label]):
    """Host work: phases, users' spans, host operators. They nest by time on each `thread.id`."""


class OperatorTable(Sequence[Operator]):
    """Labels that are too many to keep, or to go through, as objects."""

    @abstractmethod
    def at(self, index: int) -> Operator: ...

    @abstractmethod
    def types(self, label: Ints) -> tuple[list[Operator], Ints]:
        """The operators without their names, and the place of each label among those."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self.at, range(len(self))[index]))
        return self.at(index)


class Kernels(Batch[Operator]):
    """Device work: compute kernels and collectives, never copies or events."""

    def by_type(self) -> "Kernels":
        """The same rows, for those who need no names."""
        if not isinstance(self.labels, OperatorTable):
            return self
        labels, label = self.labels.types(self.label)
        return Kernels(
            self.origin, labels, label, self.step, self.start_ns, self.end_ns, self.columns
        )


def concatenate(batches: Sequence[B]) -> B:
    """Joins batches of one kind and origin, whatever their labels and columns."""
    first = batches[0]
    if len(batches) == 1:
        return first
    if all(batch.labels is first.labels for batch in batches):
        labels, label = first.labels, [batch.label for batch in batches]
    else:
        merged: dict[Any, int] = {}
        label = []
        for batch in map(Batch.compact, batches):
            places = [merged.setdefault(item, len(merged)) for item in batch.labels]
            label.append(np.array(places, np.int64)[batch.label])
        labels = list(merged)
    kinds = {name: column.dtype.kind for b in batches for name, column in b.columns.items()}

    def filled(batch: B, name: str) -> NDArray[Any]:
        if name in batch.columns:
            return batch.columns[name]
        return np.full(len(batch), np.nan if kinds[name] == "f" else ABSENT)

    return replace(
        first,
        labels=labels,
        label=np.concatenate(label),
        step=np.concatenate([batch.step for batch in batches]),
        start_ns=np.concatenate([batch.start_ns for batch in batches]),
        end_ns=np.concatenate([batch.end_ns for batch in batches]),
        columns={name: np.concatenate([filled(b, name) for b in batches]) for name in kinds},
    )


@dataclass(frozen=True, eq=False)
class Steps:
    """Closes steps. Keys only ever rise for an origin; the numbers that users see may repeat.

    `values` holds columns named in `catalog.training.STEP_VALUES`, with NaN for unknown and
    infinity for any value that was not finite. A source that knows the steps' device time better
    than their kernels tell gives `computing_ns`, `communication_ns` and `idle_ns` there too.
    With a `failure` the steps did not complete: they are traced but not counted.
    """

    origin: Origin
    key: Ints
    number: Ints
    start_ns: Ints
    end_ns: Ints
    values: Mapping[str, Floats] = field(default_factory=dict)
    failure: str | None = None

    def __len__(self) -> int:
        return len(self.key)

    def take(self, rows: NDArray[Any] | slice) -> "Steps":
        return replace(
            self,
            key=self.key[rows],
            number=self.number[rows],
            start_ns=self.start_ns[rows],
            end_ns=self.end_ns[rows],
            values={name: column[rows] for name, column in self.values.items()},
        )


class Samples(NamedTuple):
    """Readings of one series, oldest first. A counter's readings are running totals."""

    origin: Origin
    metric: Metric
    attributes: Pairs
    time_ns: Sequence[int]
    values: Sequence[float]


class Event(NamedTuple):
    """Something that happened. Its step, unless already closed, is kept as a trace."""

    origin: Origin
    name: str
    time_ns: int
    body: str
    attributes: Mapping[str, Value]
    severity: Literal["INFO", "WARN", "ERROR"] = "INFO"
    step: int = NO_STEP


class Fact(NamedTuple):
    """Evidence for findings that is no signal itself, such as a stack. It never leaves the node."""

    origin: Origin
    name: str
    time_ns: int
    data: Mapping[str, Any]


class Pulse(NamedTuple):
    """Where a live rank is now. It comes about once a second, also when the rank is stuck."""

    origin: Origin
    time_ns: int
    number: int
    step_start_ns: int  # 0 outside a step
    phase: str | None
    phase_start_ns: int
    collectives: int = 0  # those that it has begun to wait for
    waiting_since_ns: int = 0  # 0 outside a collective


class Ended(NamedTuple):
    """Nothing more comes from this origin."""

    origin: Origin
    time_ns: int


class Dropped(NamedTuple):
    """A loss. `what` is a plural noun and `reason` a fixed phrase: both label a metric."""

    origin: Origin
    what: str
    reason: str
    amount: int


class Notice(NamedTuple):
    """A line for the user, said once and kept for the report."""

    text: str


Record: TypeAlias = (
    Steps | Ranges | Kernels | Samples | Event | Fact | Pulse | Ended | Dropped | Notice
)


@dataclass(frozen=True)
class Finding:
    """Something that is wrong. `step` is the number at which it began."""

    kind: str
    rank: int | None
    step: int | None
    where: str | None
    summary: str
    advice: str
    evidence: Mapping[str, float | int | str] = field(default_factory=dict)
    cost_s: float | None = None


def phase_column(phase: str) -> str:
    return phase.removeprefix("training.")


# A row of the step table. Phases and device states are seconds; NaN is unknown.
DEVICE_STATES = ("computing", "communication", "idle")
STEP_ROW = np.dtype(
    [("origin", "<u4"), ("number", "<i8"), ("start_ns", "<i8"), ("duration_ns", "<i8")]
    + [(name, "<f4") for name in (*map(phase_column, STEP_PHASES), *DEVICE_STATES, *STEP_VALUES)]
)
