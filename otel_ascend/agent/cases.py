"""Follows findings from the moment a rule first gives them until it no longer does."""

import functools
from collections.abc import Iterable, Iterator

from otel_ascend.catalog import Attribute, core
from otel_ascend.catalog.index import declared
from otel_ascend.diagnose.causes import Key, key_of, root_causes
from otel_ascend.otlp.summary import Case
from otel_ascend.records import Event, Finding, Origin, Value


@functools.cache
def _attributes() -> frozenset[str]:
    return frozenset(declared(Attribute))


class Cases:
    """One case for each kind and rank: a cause that returns reopens its case."""

    def __init__(self, cases: list[Case]) -> None:
        self._cases = cases
        self._symptoms: set[Key] = set()  # they stay so even if their cause clears first

    def review(
        self, findings: Iterable[Finding], ranks: int, now_ns: int
    ) -> Iterator[tuple[Case, bool]]:
        """The cases that were raised or cleared, and whether each is news."""
        given = {key_of(finding): finding for finding in findings}
        holding = root_causes(given.values(), ranks)
        self._symptoms = {key for key in given if key in self._symptoms or key not in holding}
        holding = {key: finding for key, finding in holding.items() if key not in self._symptoms}
        withdrawn = set()
        for case in list(self._cases):
            key, was_open = key_of(case.finding), case.cleared_ns is None
            finding = holding.pop(key, None)
            if was_open and key in self._symptoms:
                self._cases.remove(case)
                withdrawn.add(case.finding.kind)
            case.finding = finding or case.finding
            if was_open != (finding is not None):
                case.cleared_ns = now_ns if was_open else None
                yield case, False
        for finding in holding.values():
            self._cases.append(Case(finding, now_ns))
            yield self._cases[-1], finding.kind not in withdrawn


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
        # Other evidence, such as an exception's message, stays on the node.
        **{name: value for name, value in finding.evidence.items() if name in _attributes()},
    }
    severity = "WARN" if is_open else "INFO"
    return Event(origin, core.FINDING, now_ns, finding.summary, attributes, severity)  # type: ignore[arg-type]
