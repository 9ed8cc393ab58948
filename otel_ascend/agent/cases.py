"""Follows findings from the moment a rule first gives them until it no longer does."""

from collections.abc import Iterable, Iterator

from otel_ascend.catalog import core
from otel_ascend.otlp.summary import Case
from otel_ascend.records import Event, Finding, Origin, Value


class Cases:
    """One case for each kind and rank: a cause that returns reopens its case."""

    def __init__(self, cases: list[Case]) -> None:
        self._cases = cases

    def review(self, findings: Iterable[Finding], now_ns: int) -> Iterator[tuple[Case, bool]]:
        """The cases that were raised or cleared, and whether each is new."""
        holding = {(finding.kind, finding.rank): finding for finding in findings}
        for case in self._cases:
            finding = holding.pop((case.finding.kind, case.finding.rank), None)
            was_open = case.cleared_ns is None
            case.finding = finding or case.finding
            if was_open != (finding is not None):
                case.cleared_ns = now_ns if was_open else None
                yield case, False
        for finding in holding.values():
            self._cases.append(Case(finding, now_ns))
            yield self._cases[-1], True


def event_of(case: Case, origin: Origin, now_ns: int) -> Event:
    finding, is_open = case.finding, case.cleared_ns is None
    optional = {
        core.RANK: finding.rank,
        core.STEP_NUMBER: finding.step,
        core.FINDING_WHERE: finding.where,
    }
    attributes: dict[str, Value] = {
        core.FINDING_KIND: finding.kind,
        core.FINDING_STATE: "raised" if is_open else "cleared",
        core.FINDING_ADVICE: finding.advice,
        **{name: value for name, value in optional.items() if value is not None},
    }
    severity = "WARN" if is_open else "INFO"
    return Event(origin, core.FINDING, now_ns, finding.summary, attributes, severity)  # type: ignore[arg-type]
