"""One cause gives one finding: drops symptoms, and joins what most ranks have in common."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from otel_ascend.records import Finding

Key = tuple[str, int | None]

_SLOWNESS = ("straggler", "slowdown", "communication_bound", "launch_bound")
_SYMPTOMS = {
    "device_fault": (*_SLOWNESS, "slow_kernel", "overflow", "loss_spike"),
    "cpu_contention": _SLOWNESS,
    "gc_pause": (*_SLOWNESS, "input_bound"),
    "checkpoint_stall": _SLOWNESS,
    "graph_problem": (*_SLOWNESS, "memory_growth"),
    "memory_growth": ("slowdown", "gc_pause"),
    "input_bound": (*_SLOWNESS, "cpu_contention"),
    "slow_kernel": ("slowdown",),
    "launch_bound": ("slowdown",),
    "straggler": ("communication_bound", "slowdown"),
    "overflow": ("loss_spike", "slowdown"),
}
_SHARED = ("input_bound", "gc_pause", "checkpoint_stall", "memory_growth", "graph_problem")
_SAME_TIME = 40  # steps between two onsets


def key_of(finding: Finding) -> Key:
    return finding.kind, finding.rank


def _explains(cause: Finding, symptom: Finding) -> bool:
    if symptom.kind not in _SYMPTOMS.get(cause.kind, ()):
        return False
    if None not in (cause.rank, symptom.rank) and cause.rank != symptom.rank:
        return False
    if symptom.kind == "straggler":
        # What all ranks suffer from does not single one out.
        return cause.rank is not None
    # A leak tells on a job at any time, and its own onset is known only roughly.
    if cause.step is None or symptom.step is None or cause.kind == "memory_growth":
        return True
    return abs(cause.step - symptom.step) <= _SAME_TIME


def _joined(findings: list[Finding], ranks: int) -> Finding:
    worst = max(findings, key=lambda finding: finding.cost_s or 0)
    steps = [finding.step for finding in findings if finding.step is not None]
    share = f"All {ranks}" if len(findings) >= ranks else f"{len(findings)} of {ranks}"
    summary = f"{worst.summary} {share} ranks are alike."
    return replace(worst, rank=None, step=min(steps, default=None), summary=summary)


def _late_for_data(straggler: Finding, starving: Finding) -> Finding:
    return replace(
        straggler,
        where=starving.where or straggler.where,
        summary=f"{straggler.summary} {starving.summary}",
        advice=starving.advice,
        evidence={**starving.evidence, **straggler.evidence},
    )


def root_causes(findings: Iterable[Finding], ranks: int) -> dict[Key, Finding]:
    kept = {key_of(finding): finding for finding in findings}
    by_kind = defaultdict(list)
    for finding in kept.values():
        if finding.rank is not None:
            by_kind[finding.kind].append(finding)
    for kind in _SHARED:
        if len(alike := by_kind[kind]) > max(ranks / 2, 1):
            kept = {key: finding for key, finding in kept.items() if key[0] != kind}
            kept[kind, None] = _joined(alike, ranks)
    for straggler in by_kind["straggler"]:
        if straggler.evidence.get("cause") == "data" and ("input_bound", straggler.rank) in kept:
            starving = kept.pop(("input_bound", straggler.rank))
            kept[key_of(straggler)] = _late_for_data(straggler, starving)
    causes = defaultdict(list)
    for finding in kept.values():
        causes[finding.rank].append(finding)
    return {
        key: finding
        for key, finding in kept.items()
        for suspects in [kept.values() if key[1] is None else causes[None] + causes[key[1]]]
        if not any(_explains(cause, finding) for cause in suspects)
    }
