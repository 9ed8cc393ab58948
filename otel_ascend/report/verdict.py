"""The findings of a whole job. Each agent saw one node, so ranks are compared again across all."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog.training import STAGE_FACT
from otel_ascend.diagnose.causes import Key, key_of, root_causes
from otel_ascend.diagnose.overflow import Overflow
from otel_ascend.diagnose.pace.rule import POINT_TO_POINT, Pace
from otel_ascend.diagnose.rule import Rule
from otel_ascend.otlp.summary import OriginTotals
from otel_ascend.records import Ended, Fact, Finding, Origin
from otel_ascend.report.recordings import Node

_REPLAYED_ROWS = 1_000_000  # the newest; what agents found before them stands as it is
_LEAST_STEPS = 200
_CHUNK_STEPS = 4096
_ONE_CULPRIT = ("hang", "crash", "overflow", "loss_spike")


def findings_of(nodes: Sequence[Node]) -> list[Finding]:
    found = []
    for launch in _launches(nodes):
        cases = [case for node in launch for case in node.summary.cases]
        if len(launch) > 1:  # one that has cleared was a wait for another node's checkpoint
            cases = [c for c in cases if key_of(c.finding) != ("hang", None) or not c.cleared_ns]
        recorded = [case.finding for case in sorted(cases, key=lambda case: case.raised_ns)]
        if len(launch) > 1:
            ranks = len(set().union(*(node.ranks for node in launch)))
            recorded = list(
                root_causes(_culprits(_across(launch, recorded, ranks)), ranks).values()
            )
        found += recorded
    return found


def _launches(nodes: Sequence[Node]) -> list[list[Node]]:
    """A launch ends where a rank comes again."""
    launches: list[list[Node]] = [[]]
    seen: set[int] = set()
    for node in nodes:
        if (ranks := node.ranks) & seen:
            launches.append([])
            seen = set()
        launches[-1].append(node)
        seen |= ranks
    return launches


def _newest_rows(node: Node, steps: int) -> Iterator[tuple[OriginTotals, NDArray[Any]]]:
    """Of each rank's last launch on the node."""
    origins = node.summary.origins
    latest = {each.rank: at for at, each in enumerate(origins) if each.rank is not None}
    wanted, parts = steps * len(latest), list[NDArray[Any]]()
    for rows in node.rows("steps", newest_first=True):
        if (wanted := wanted - len(rows)) < 0:
            parts.insert(0, rows[-wanted:].copy())
            break
        parts.insert(0, rows)
    if parts:
        rows = np.concatenate(parts)
        for at in latest.values():
            if len(own := rows[rows["origin"] == at]):
                yield origins[at], own


def _replay(lanes: Mapping[Origin, NDArray[Any]], rule: Rule) -> list[Finding]:
    found: dict[Key, Finding] = {}
    for first in range(0, max(map(len, lanes.values())), _CHUNK_STEPS):
        for origin, rows in lanes.items():
            if len(chunk := rows[first : first + _CHUNK_STEPS]):
                rule.steps(origin, chunk)
        found |= {key_of(finding): finding for finding in rule.findings()}
    for origin in lanes:
        rule.observe(Ended(origin, 0))
    rule.close()
    return list((found | {key_of(finding): finding for finding in rule.findings()}).values())


def _across(nodes: Sequence[Node], recorded: list[Finding], ranks: int) -> list[Finding]:
    steps = max(_REPLAYED_ROWS // max(ranks, 1), _LEAST_STEPS)
    pace, lanes = Pace(capture=nodes[0].manifest.source == "imported"), {}
    for totals, rows in (lane for node in nodes for lane in _newest_rows(node, steps)):
        lanes[origin := Origin(totals.instance, totals.rank, totals.attributes)] = rows
        if totals.pipelined or any(map(POINT_TO_POINT.match, totals.operators)):
            pace.observe(Fact(origin, STAGE_FACT, 0, {"stage": totals.stage}))
    if len(lanes) < 2:
        return recorded
    kinds = {finding.kind for finding in recorded}
    # An agent that saw no long wait had its reasons, such as CPU samples, which the table lacks.
    wanted = {"straggler"} | (kinds & {"communication_bound"})
    anew = [finding for finding in _replay(lanes, pace) if finding.kind in wanted]
    if "overflow" in kinds:
        anew += _replay(lanes, Overflow())
    since = max(int(rows["number"][0]) for rows in lanes.values())
    kept = [
        finding
        for finding in recorded
        if finding.kind != "communication_bound" or ((finding.step or 0) < since and not anew)
    ]
    known = set(map(key_of, kept))
    return kept + [finding for finding in anew if key_of(finding) not in known]


def _culprits(findings: list[Finding]) -> list[Finding]:
    """Of the nodes that stalled or failed together, the one on which it began."""
    by_kind = defaultdict(list)
    for finding in findings:
        by_kind[finding.kind].append(finding)
    if "hang" in by_kind:  # a collective's timeout ends the ranks that waited
        by_kind["crash"] = [each for each in by_kind["crash"] if not each.evidence.get("follower")]
    for kind in _ONE_CULPRIT:
        if alike := by_kind.get(kind):
            named = [finding for finding in alike if finding.rank is not None]
            by_kind[kind] = named if named and kind == "hang" else [min(alike, key=_precedence)]
    chosen = {id(finding) for alike in by_kind.values() for finding in alike}
    return [finding for finding in findings if id(finding) in chosen]


def _precedence(finding: Finding) -> tuple[Any, ...]:
    evidence = finding.evidence
    when = evidence.get("time_ns", 0) if finding.kind == "crash" else finding.step or 0
    return bool(evidence.get("follower")), when, finding.rank is None
