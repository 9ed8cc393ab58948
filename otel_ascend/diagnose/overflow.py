"""Values that are no longer finite, and a loss scale that collapses: one finding for the job.

Gradients carry an overflow to every rank within the step, so the rank to name is the one whose
own forward pass went first.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog import core, numerics
from otel_ascend.diagnose.loss_scale import Collapse, ScaleWatch
from otel_ascend.diagnose.onsets import Progress
from otel_ascend.diagnose.rule import Evidence, Rule
from otel_ascend.records import Ended, Event, Fact, Finding, Origin

STEPS_TO_CLEAR = 20
_LOOK_REACH = 100  # steps after an overflow in which a look still speaks of it
_FIND_IT = "Rerun with --dump overflow to name the module and keep its inputs."
_MEND_IT = "Look at its inputs; compute it in float32, or clamp its divisors and exponents."
_ROLL_BACK = "The job no longer learns: stop it and resume from a checkpoint before step {}."


def overflowed(loss: NDArray[Any], norm: NDArray[Any], scale: NDArray[Any]) -> NDArray[np.bool_]:
    """Under a gradient scaler, gradients that are not finite are how it finds its scale."""
    return np.asarray(np.isinf(loss) | (np.isinf(norm) & np.isnan(scale)))


# Within a step, what shows first comes first.
_FORWARD, _LOSS, _BACKWARD, _NORM, _INHERITED = range(5)


class _Onset(NamedTuple):
    step: int
    order: int
    module: str | None = None


@dataclass
class _Episode:
    seen_ns: int
    onsets: dict[int | None, _Onset] = field(default_factory=dict)
    last_step: int = -1
    costs: dict[int | None, float] = field(default_factory=dict)
    counts: dict[int | None, int] = field(default_factory=dict)
    raised: bool = False
    rank: int | None = None

    def add(self, rank: int | None, onset: _Onset) -> None:
        known = self.onsets.setdefault(rank, onset)
        if onset[:2] < known[:2] or (onset.step == known.step and onset.module):
            self.onsets[rank] = known if known.module and known.step == onset.step else onset
        self.last_step = max(self.last_step, onset.step)


class Overflow(Rule):
    def __init__(self) -> None:
        self._progress = Progress()
        self._episode: _Episode | None = None
        self._scales: dict[Origin, ScaleWatch] = {}
        self._collapsed: Finding | None = None
        self._looks: dict[int | None, dict[int, dict[str, Any]]] = {}  # by rank and step
        self._earlier: dict[int | None, Finding] = {}

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        self._progress.steps(origin, rows)
        if origin in self._scales or not np.isnan(rows["skipped"]).all():
            self._scales.setdefault(origin, ScaleWatch()).add(rows)
        bad = overflowed(rows["loss"], rows["gradient_norm"], rows["loss_scale"])
        if bad.any():
            rows, rank = rows[bad], origin.rank
            order = _LOSS if np.isinf(rows["loss"][0]) else _NORM
            episode = self._begin(rank, _Onset(int(rows["number"][0]), order))
            episode.last_step = max(episode.last_step, int(rows["number"][-1]))
            episode.costs[rank] = episode.costs.get(rank, 0) + int(rows["duration_ns"].sum()) / 1e9
            episode.counts[rank] = episode.counts.get(rank, 0) + len(rows)

    def observe(self, record: Evidence) -> None:
        self._progress.observe(record)
        rank = record.origin.rank
        if isinstance(record, Event) and record.name == numerics.OVERFLOW:
            self._progress.meet(record.origin)
            self._begin(rank, _onset_of(record.attributes))
        elif isinstance(record, Fact) and record.name == numerics.LOOK_FACT:
            looks = self._looks.setdefault(rank, {})
            looks.setdefault(record.data["step"], {}).update(record.data)
            if len(looks) > _LOOK_REACH:
                del looks[next(iter(looks))]
        elif (
            isinstance(record, Ended) and not self._scales.get(record.origin, ScaleWatch()).collapse
        ):
            self._scales.pop(record.origin, None)

    def _begin(self, rank: int | None, onset: _Onset) -> _Episode:
        self._episode = self._episode or _Episode(self._progress.now_ns)
        self._episode.add(rank, onset)
        return self._episode

    def findings(self) -> Iterator[Finding]:
        collapse = self._collapse()
        if (episode := self._episode) is None or (collapse and not episode.raised):
            yield from filter(None, [collapse])
            return
        self._collapsed = None  # it is this overflow's symptom
        step = min(onset.step for onset in episode.onsets.values())
        if not (episode.raised or self._progress.heard_all(step, episode.seen_ns)):
            return
        finding = self._finding(episode, step)
        if earlier := self._earlier.get(finding.rank):  # one case holds both, and the first matters
            again = f"{earlier.summary}; again at step {step}"
            finding = replace(earlier, summary=again, advice=finding.advice)
        yield finding
        if self._has_recovered(episode):
            self._earlier.setdefault(finding.rank, finding)
            self._episode = None

    def _has_recovered(self, episode: _Episode) -> bool:
        progress = self._progress
        return not progress.over and progress.passed(episode.last_step + STEPS_TO_CLEAR)

    def _finding(self, episode: _Episode, step: int) -> Finding:
        firsts = {
            rank: onset._replace(order=_INHERITED)
            if self._look(rank, step).get("weight")
            else onset
            for rank, onset in episode.onsets.items()
            if onset.step == step
        }
        onset = min(firsts.values(), key=lambda each: each.order)
        ranks = [rank for rank, each in firsts.items() if each.order == onset.order]
        if not episode.raised:
            own = onset.order != _INHERITED and self._look(ranks[0], step).get("sound")
            episode.rank = self._progress.culprit(ranks, proven=bool(own or onset.module))
            episode.raised = True
        witness = episode.rank if episode.rank in firsts else ranks[0]
        steps = episode.counts.get(witness, 1)
        summary, advice, where = self._explain(witness, firsts[witness], steps)
        if episode.rank is not None:
            summary = f"rank {episode.rank}: {summary}"
        elif self._progress.partial:
            summary = f"on all of this node's ranks {summary}"
            advice += " It may have begun on another node: `report` over all nodes tells."
        elif len(ranks) > 1:
            summary = f"on all ranks {summary}"
        evidence = {"overflowed_steps": steps, "ranks": len(episode.onsets)}
        cost_s = episode.costs.get(witness)
        return Finding("overflow", episode.rank, step, where, summary, advice, evidence, cost_s)

    def _look(self, rank: int | None, step: int) -> Mapping[str, Any]:
        return self._looks.get(rank, {}).get(step, {})

    def _seen_from(self, rank: int | None, step: int, key: str) -> Mapping[str, Any]:
        """The first look, from a step on, that found a thing."""
        looks = self._looks.get(rank, {})
        near = (looks[at] for at in sorted(looks) if step <= at <= step + _LOOK_REACH)
        return next((look for look in near if look.get(key)), {})

    def _explain(self, rank: int | None, onset: _Onset, steps: int) -> tuple[str, str, str | None]:
        step, where = onset.step, onset.module
        spoilt = self._seen_from(rank, step, "weight")
        if where and onset.order == _INHERITED and not spoilt:
            summary = f"{where} is the first in step {step} to show values that are not finite"
        elif where:
            direction = "backward" if onset.order == _BACKWARD else "forward"
            summary = f"{where} overflowed in the {direction} pass of step {step}"
        else:
            what = "gradient norm" if onset.order == _NORM else "loss"
            summary = f"the {what} stopped being finite at step {step}"
            again = self._seen_from(rank, step, "module")
            if again and again["step"] < spoilt.get("step", np.inf):
                where = again["module"]
                summary += f"; in step {again['step']} it began in {where} ({again['pass']})"
        advice = _MEND_IT if where else _FIND_IT
        if spoilt.get("step") == step:
            summary += f"; the weights were already spoilt ({spoilt['weight']})"
            advice = (
                "An earlier update did it: check the learning rate and clip gradients. " + advice
            )
        elif spoilt:
            summary += f"; the weights were spoilt by step {spoilt['step']} ({spoilt['weight']})"
        if spoilt or steps > STEPS_TO_CLEAR:
            advice = f"{_ROLL_BACK.format(step - (spoilt.get('step') == step))} {advice}"
        return summary, advice, where

    def _collapse(self) -> Finding | None:
        """Ranks skip together, since they share their gradients."""
        fallen = {o: watch.collapse for o, watch in self._scales.items() if watch.collapse}
        if not fallen:
            self._collapsed = None
            return None
        origin, collapse = min(fallen.items(), key=lambda item: item[1].step)
        if self._collapsed:
            rank = self._collapsed.rank
        elif self._progress.passed(collapse.step + collapse.skips) or len(fallen) > 1:
            named = [o.rank for o in fallen if self._seen_from(o.rank, collapse.step, "module")]
            rank = self._progress.culprit(named or [o.rank for o in self._scales])
        else:
            return None
        look = self._seen_from(origin.rank if rank is None else rank, collapse.step, "module")
        self._collapsed = _collapse_finding(rank, collapse, look)
        for watch in self._scales.values():
            if watch.over:
                watch.forget()
        return self._collapsed


def _onset_of(attributes: Mapping[str, Any]) -> _Onset:
    step, module = int(attributes.get(core.STEP_NUMBER, 0)), attributes.get(numerics.MODULE)
    if attributes.get(numerics.SPOILT):
        return _Onset(step, _INHERITED)
    if attributes.get(numerics.INHERITED):
        return _Onset(step, _INHERITED, module)
    if module:
        return _Onset(
            step, _BACKWARD if attributes.get(numerics.PASS) == "backward" else _FORWARD, module
        )
    return _Onset(step, _NORM if attributes.get(numerics.OVERFLOWED) == "gradient_norm" else _LOSS)


def _collapse_finding(rank: int | None, collapse: Collapse, look: Mapping[str, Any]) -> Finding:
    step, before, scale, skips, cost_s = collapse
    moved = f"fell from {before:g} to {scale:g}" if scale < before else f"is stuck at {scale:g}"
    summary = f"the loss scale {moved}: {skips} updates were skipped since step {step}"
    if where := look.get("module"):
        summary += f"; it overflows in {where} ({look['pass']})"
    advice = (
        "Gradients overflow whatever the scale, so the job learns little or nothing. "
        + (_MEND_IT if where else _FIND_IT)
        + " bfloat16 needs no scale."
    )
    evidence = {"scale_before": before, "scale": scale, "skipped_steps": skips}
    summary = summary if rank is None else f"rank {rank}: {summary}"
    return Finding("overflow", rank, step, where, summary, advice, evidence, cost_s)
