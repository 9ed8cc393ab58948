"""An operator that GE cannot build, or code that is compiled again and again.

Graph breaks and a few recompiles are part of any compiled job, so they are events alone.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from otel_ascend.catalog import core, graph
from otel_ascend.diagnose.rule import Evidence, Rule
from otel_ascend.records import Event, Fact, Finding, Origin
from otel_ascend.units import duration, plural

LEAST_RECOMPILES = 5  # of one function, each in another step
_WITHIN_STEPS = 100
_MOST_PLACES = 256
_ADVICE = {
    "infer_shape": "Check that its input shapes and types fit each other.",
    "check_support": "No kernel takes these types or layouts: cast its inputs, or replace it.",
}


class GraphProblem(Rule):
    def __init__(self) -> None:
        self._failed: dict[int | None, tuple[Finding, int]] = {}  # the first, and how many
        self._recompiles: dict[tuple[int | None, str], deque[Mapping[str, Any]]] = {}
        self._reached: dict[int | None, int] = {}

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        self._reached[origin.rank] = int(rows["number"][-1])

    def observe(self, record: Evidence) -> None:
        rank = record.origin.rank
        if isinstance(record, Event) and graph.GRAPH_ID in record.attributes:
            first, count = self._failed.get(rank) or (_failed(rank, record.attributes), 0)
            self._failed[rank] = first, count + 1
        elif isinstance(record, Fact) and record.name == graph.COMPILED_FACT:
            data, key = record.data, (rank, record.data["where"])
            if data["reason"] and (key in self._recompiles or len(self._recompiles) < _MOST_PLACES):
                recent = self._recompiles.setdefault(key, deque(maxlen=_WITHIN_STEPS))
                if not recent or recent[-1]["step"] != data["step"]:
                    recent.append(data)

    def findings(self) -> Iterator[Finding]:
        for (rank, where), recent in list(self._recompiles.items()):
            if recent[-1]["step"] < self._reached.get(rank, 0) - _WITHIN_STEPS:
                del self._recompiles[rank, where]
            elif len(recent) >= LEAST_RECOMPILES:
                yield _recompiling(rank, where, recent)
        for first, count in self._failed.values():
            more = f" {plural(count - 1, 'more operator')} failed too." if count > 1 else ""
            yield replace(first, summary=first.summary + more, evidence={"operators": count})


def _failed(rank: int | None, attributes: Mapping[str, Any]) -> Finding:
    name, stage = attributes.get(core.OP_NAME), attributes[graph.STAGE]
    summary = (
        f"{name} ({attributes.get(core.OP_TYPE)}) in graph {attributes[graph.GRAPH_ID]} failed at"
        f" {stage}: {attributes.get(graph.REASON, 'no reason is given')}"
    )
    advice = _ADVICE.get(stage, "Replace the operator, or look it up in CANN's log.")
    if inputs := attributes.get(graph.INPUTS):
        advice += f" Its inputs: {'; '.join(inputs)}."
    return Finding("graph_problem", rank, attributes.get(core.STEP_NUMBER), name, summary, advice)


def _recompiling(rank: int | None, where: str, recent: deque[Mapping[str, Any]]) -> Finding:
    cost_s, step = sum(each["seconds"] for each in recent), recent[0]["step"]
    return Finding(
        "graph_problem",
        rank,
        step,
        where,
        f"rank {rank}: {where or 'a graph'} was compiled again in {len(recent)} steps since step"
        f" {step}, which took {duration(cost_s)}: {recent[-1]['reason']}.",
        "Pass numbers that change as tensors, and pad inputs to a few shapes or compile for"
        " dynamic ones.",
        {"recompiles": len(recent)},
        cost_s,
    )
