"""A loss that leaps far beyond anything in its recent past: one finding for the job.

A leap that ends in an overflow is that overflow's first symptom, so we wait a while to see.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from otel_ascend.catalog import numerics
from otel_ascend.diagnose.onsets import Progress
from otel_ascend.diagnose.rule import Evidence, Rule
from otel_ascend.records import Ended, Fact, Finding, Floats, Origin

LEVEL_STEPS = 8  # whose median is the loss's level
LEAST_PAST, MOST_PAST = 16, 256
LASTING_STEPS = 4
WAIT_STEPS, WAIT_NS = 30, 120 * 10**9
STEPS_TO_CLEAR, STEPS_TO_ACCEPT = 10, 1000  # back at the old level; at a new one


class _Bar(NamedTuple):
    """What a rise must exceed, as a multiple of each of these."""

    noise: float  # the usual distance from the level
    reach: float  # the greatest earlier rise
    level: float
    progress: float  # how far the loss has come down: near zero, any ratio is noise


ONE_STEP = _Bar(noise=12, reach=3, level=1, progress=0.6)
LASTING = _Bar(noise=6, reach=1.5, level=0.3, progress=0.3)
LOG_NOISE = 4  # Some losses have a long tail, which shows only in their logarithm.
_ROW = np.dtype([("number", "i8"), ("loss", "f8"), ("samples", "f8"), ("seconds", "f8")])


@dataclass
class _Spike:
    step: int
    level: float
    peak: float
    noise: float
    steps: int = 0  # above the level
    cost_s: float = 0.0
    calm: int = 0

    @property
    def over(self) -> bool:
        return self.calm >= STEPS_TO_CLEAR or self.steps >= STEPS_TO_ACCEPT

    def follow(self, rows: NDArray[Any]) -> int:
        """Gives the number of rows that it lasted."""
        for at, (_, loss, _, seconds) in enumerate(rows[: 2 * STEPS_TO_ACCEPT].tolist()):
            if self.over:
                return at
            self.peak = max(self.peak, loss)
            if loss > self.level + max(3 * self.noise, LASTING.level * abs(self.level) / 2):
                self.steps, self.cost_s, self.calm = self.steps + 1, self.cost_s + seconds, 0
            else:
                self.calm += 1
        return len(rows)


class _Curve:
    def __init__(self) -> None:
        self.spike: _Spike | None = None  # the first that has not been reported as over
        self.restarts: deque[int] = deque(maxlen=1024)
        self._rows = np.zeros(0, _ROW)
        self._judged = 0
        self._start: float | None = None

    def add(self, rows: NDArray[Any]) -> None:
        while self.restarts and self.restarts[0] < rows["start_ns"][-1] + rows["duration_ns"][-1]:
            ends = rows["start_ns"] + rows["duration_ns"]
            cut = int(np.searchsorted(ends, self.restarts.popleft(), "right"))
            self._add(rows[:cut])
            self._rows, self._judged, self._start, rows = self._rows[:0], 0, None, rows[cut:]
        self._add(rows)

    def _add(self, rows: NDArray[Any]) -> None:
        rows = rows[np.isfinite(rows["loss"])]
        new = np.empty(len(rows), _ROW)
        new["number"], new["loss"], new["samples"] = rows["number"], rows["loss"], rows["samples"]
        new["seconds"] = rows["duration_ns"] / 1e9
        self._rows = np.concatenate((self._rows, new))
        self.judge(len(self._rows) - LASTING_STEPS + 1)

    def judge(self, until: int | None = None) -> None:
        rows = self._rows
        until = len(rows) if until is None else until
        first = max(self._judged, LEAST_PAST)
        if until <= first:
            return
        if self._start is None:
            self._start = float(np.median(rows["loss"][:3]))
        if self.spike:
            self.spike.follow(rows[first:until])
        else:
            for at in _leaps(rows["loss"], first, until):
                if spike := _spike_at(rows, at, self._start):
                    self.spike = spike
                    spike.follow(rows[at:until])
                    break
        drop = max(until - MOST_PAST, 0)
        self._rows, self._judged = rows[drop:].copy(), until - drop


def _leaps(loss: Floats, first: int, until: int) -> list[int]:
    """A quick sieve: the steps well above the range of those just before."""
    high = low = loss[first - LEAST_PAST : until - 1]
    if until - first == 1 and loss[first] <= high[-LEVEL_STEPS:].max():
        return []
    for span in (1, 2, 4):
        high, low = np.maximum(high[span:], high[:-span]), np.minimum(low[span:], low[:-span])
    high, low = high[LEAST_PAST - LEVEL_STEPS :], low[LEAST_PAST - LEVEL_STEPS :]
    margin = np.maximum((high - low) / 2, np.abs(high) * 0.1)
    return (first + np.flatnonzero(loss[first:until] > high + margin)).tolist()


def _spike_at(rows: NDArray[Any], at: int, start: float) -> _Spike | None:
    past, ahead = rows[max(at - MOST_PAST, 0) : at], rows[at : at + LASTING_STEPS]
    loss = past["loss"]
    level = sorted(loss[-LEVEL_STEPS:].tolist())[LEVEL_STEPS // 2]
    least = max(abs(level) * LASTING.level, (start - level) * LASTING.progress)
    if ahead["loss"].max() - level <= least:
        return None
    levels = np.sort(sliding_window_view(loss[:-1], LEVEL_STEPS))[:, LEVEL_STEPS // 2]
    rises = loss[LEVEL_STEPS:] - levels
    # Taken between neighbours, so that a falling loss does not count as noise.
    noise = float(np.median(np.abs(np.diff(loss[-4 * LEAST_PAST :]))))
    measures = _Bar(noise, float(rises.max()), abs(level), start - level)
    rise = (ahead["loss"] - level) * _weights(ahead["samples"], past["samples"])
    lasting = len(rise) == LASTING_STEPS and _clears(rise[1:].min(), LASTING, measures)
    lone = _clears(rise[0], ONE_STEP, measures) and _beyond_tail(level + rise[0], level, loss)
    if not (lone or (lasting and rise[0] > 3 * noise)) or _is_rescaled(ahead["loss"], level):
        return None
    return _Spike(int(ahead["number"][0]), level, level, noise)


def _clears(rise: float, bar: _Bar, measures: _Bar) -> bool:
    return all(rise > factor * measure for factor, measure in zip(bar, measures, strict=True))


def _weights(samples: Floats, usual: Floats) -> Floats:
    """An epoch's short last batch has a wilder mean, and a long batch a greater sum."""
    known = usual[usual > 0]
    ratio = np.where(samples > 0, samples, np.nan) / (np.median(known) if len(known) else np.nan)
    return np.asarray(np.nan_to_num(np.minimum(ratio, 1 / ratio), nan=1.0))


def _beyond_tail(value: float, level: float, past: Floats) -> bool:
    recent = past[-4 * LEAST_PAST :]
    if recent.min() < 0:
        return True
    floor = max(value * 1e-12, 1e-300)
    noise = np.median(np.abs(np.diff(np.log(np.maximum(recent, floor)))))
    return bool(np.log(value / max(level, floor)) > LOG_NOISE * noise)


def _is_rescaled(ahead: Floats, level: float) -> bool:
    """A scaler that we do not know doubles what the backward pass sees."""
    return level > 256 and bool((np.abs(ahead / level - 2) < 0.3).all())


class LossSpike(Rule):
    def __init__(self) -> None:
        self._progress = Progress()
        self._curves: dict[Origin, _Curve] = {}
        self._overflows: deque[int] = deque(maxlen=64)  # the steps at which they began
        self._overflowing: set[Origin] = set()
        self._seen_ns = 0
        self._raised: Finding | None = None

    def _curve(self, origin: Origin) -> _Curve:
        return self._curves.get(origin) or self._curves.setdefault(origin, _Curve())

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        self._progress.steps(origin, rows)
        self._curve(origin).add(rows)
        bad = np.isinf(rows["loss"])
        if bad.any():
            onsets = bad & ~np.append(origin in self._overflowing, bad[:-1])
            fresh = set(rows["number"][onsets][:8].tolist()).difference(self._overflows)
            self._overflows.extend(fresh)
        (self._overflowing.add if bad[-1] else self._overflowing.discard)(origin)

    def observe(self, record: Evidence) -> None:
        self._progress.observe(record)
        if isinstance(record, Fact) and record.name == numerics.NEW_OPTIMIZER_FACT:
            self._curve(record.origin).restarts.append(record.time_ns)
        elif isinstance(record, Ended) and (curve := self._curves.get(record.origin)):
            curve.judge()
            if not curve.spike:
                del self._curves[record.origin]

    def findings(self) -> Iterator[Finding]:
        spikes = {origin: c.spike for origin, c in self._curves.items() if c.spike}
        if not spikes:
            return
        progress, step = self._progress, min(spike.step for spike in spikes.values())
        firsts = {origin.rank: spike for origin, spike in spikes.items() if spike.step == step}
        spike = max(firsts.values(), key=lambda each: each.peak - each.level)
        self._seen_ns = self._seen_ns or progress.now_ns
        if self._raised is None:
            if any(step <= at <= step + max(WAIT_STEPS, spike.steps) for at in self._overflows):
                self._forget()
                return
            if not (
                progress.passed(step + WAIT_STEPS) or progress.now_ns - self._seen_ns > WAIT_NS
            ):
                return
        rank = self._raised.rank if self._raised else progress.culprit(firsts)
        self._raised = _finding(rank, firsts.get(rank, spike))
        yield self._raised
        if all(each.over for each in spikes.values()):
            self._forget()

    def _forget(self) -> None:
        self._raised, self._seen_ns = None, 0
        for curve in self._curves.values():
            curve.spike = None


def _finding(rank: int | None, spike: _Spike) -> Finding:
    step, steps = spike.step, f"{spike.steps:,} step{'s' * (spike.steps != 1)}"
    summary = f"the loss leapt from {spike.level:.4g} to {spike.peak:.4g} at step {step}"
    advice = f"Look at the data and the learning rate of step {step}, and clip gradients."
    if spike.calm:
        summary += f", and was back after {steps}"
    else:
        summary += f", and is still high after {steps}"
        advice += f" If it stays there, resume from a checkpoint before step {step}."
    summary = summary if rank is None else f"rank {rank}: {summary}"
    evidence = {"loss_before": spike.level, "loss_peak": spike.peak, "steps": spike.steps}
    return Finding("loss_spike", rank, step, None, summary, advice, evidence, spike.cost_s)
