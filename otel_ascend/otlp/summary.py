"""A node's totals. They stay exact however much of the recording has left at the size cap."""

import msgspec

from otel_ascend.records import Finding

SUMMARY_FILE = "summary.json"
DURATION_BUCKETS_PER_E = 200  # neighbours differ by 0.5%


class OperatorTotal(msgspec.Struct):
    communication: bool
    count: int = 0
    time_ns: int = 0


class OriginTotals(msgspec.Struct):
    """One rank of one launch, or the node. The tables' `origin` column is its place in the list."""

    instance: str
    rank: int | None
    attributes: dict[str, str] = {}
    steps: int = 0
    step_ns: int = 0
    first_step: int | None = None
    last_step: int | None = None
    first_ns: int = 0
    last_ns: int = 0
    durations: dict[int, int] = {}  # steps by round(ln(nanoseconds) * DURATION_BUCKETS_PER_E)
    shortest_ns: int | None = None
    longest_ns: int | None = None
    phase_ns: dict[str, int] = {}  # inside steps
    outside_ns: dict[str, int] = {}  # phases between steps, such as evaluation
    device_ns: dict[str, int] = {}
    operators: dict[str, OperatorTotal] = {}
    values: dict[str, float] = {}  # the sum of a counter, the last finite value of a gauge
    pipelined: bool = False
    stage: int | None = None  # of a model pipeline, where known

    def training_ns(self) -> int:
        return self.step_ns - self.phase_ns.get("checkpoint", 0)


class Series(msgspec.Struct, frozen=True):
    """The sample table's `series` column is its place in the list."""

    origin: int
    metric: str
    attributes: dict[str, str]


class Loss(msgspec.Struct):
    what: str
    reason: str
    count: int


class Case(msgspec.Struct):
    finding: Finding
    raised_ns: int
    cleared_ns: int | None = None


class Summary(msgspec.Struct):
    origins: list[OriginTotals] = []
    series: list[Series] = []
    cases: list[Case] = []
    losses: list[Loss] = []
    notices: list[str] = []
    aged_out: dict[str, int] = {}  # delivered, then removed at the size cap
    finished: bool = False
