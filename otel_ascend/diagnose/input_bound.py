"""A rank whose device goes short of work while it waits for batches.

Steps say whether and since when; `input_cause` says where and what to do.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog import hardware, host
from otel_ascend.diagnose.input_cause import Cause, Clues, captured
from otel_ascend.diagnose.rule import Evidence, Rule, idle_part
from otel_ascend.records import Ended, Fact, Finding, Origin, Pairs, Samples

WARM_UP_STEPS = 10
BLOCK_STEPS = 8  # or one for each worker: their batches come in waves
BLOCKS_TO_RAISE, BLOCKS_TO_CLEAR = 4, 3
SLOW_START = 0.5  # seconds for a first batch, beyond which workers come up one by one
PATIENCE_NS = 5 * 10**9  # for the workers' stacks
MIN_COST = 0.25  # seconds

# The least share of step time, and the least seconds a step. A toy model waits a millisecond or
# two for any loader at all, so the less evidence there is of a cause, the longer the wait must be.
SATURATED_STAGE = (0.10, 0.002)
KNOWN_FUNCTION = (0.25, 0.004)
NO_CAUSE_SEEN = (0.25, 0.015)
GROSS_SHARE = 0.5

_AI_CORES = (hardware.UNIT, "general")
_COUNTED = np.dtype([("number", "i8"), ("start_ns", "i8"), ("seconds", "f8"), ("lost", "f8")])


@dataclass
class _Episode:
    step: int
    start_ns: int
    recent: deque[tuple[int, float, float]]  # each bad block's steps, seconds and lost seconds
    cost: float = 0.0
    good_blocks: int = 0
    proven_ns: int = 0


class _Rank:
    def __init__(self, rank: int | None) -> None:
        self.rank = rank
        self.clues = Clues()
        self.epochs: deque[tuple[int, int]] = deque(maxlen=4096)  # time and workers
        self.finding: Finding | None = None
        self.over = False  # The finding is given once more, in case it never was.
        self._to_skip = WARM_UP_STEPS
        self._first: int | None = None  # step number, until a block is good
        self._counted = np.zeros(0, _COUNTED)
        self._episode: _Episode | None = None
        self._device_unseen = False
        self._now_ns = 0

    def add(self, rows: NDArray[Any], device_busy: float | None) -> None:
        if not self._now_ns:
            self._first = int(rows["number"][0])
        self._now_ns = int(rows["start_ns"][-1] + rows["duration_ns"][-1])
        rows = rows[self._steady(rows)]
        new = np.empty(len(rows), _COUNTED)
        new["number"], new["start_ns"] = rows["number"], rows["start_ns"]
        new["seconds"] = rows["duration_ns"] / 1e9
        # Waiting costs nothing while the device still has work.
        new["lost"] = idle_part(rows["data"], rows["idle"])
        # Workers that cannot keep ahead set the pace on any device. Without them we must ask it.
        if self.clues.asynchronous and not self.clues.workers and np.isnan(rows["idle"]).all():
            self._device_unseen = device_busy is None
            new["lost"] = np.minimum(new["lost"], new["seconds"] * (1 - (device_busy or 0)))
        counted = np.concatenate((self._counted, new))
        size = max(BLOCK_STEPS, self.clues.workers)
        whole = len(counted) // size * size
        self._counted = counted[whole:].copy()
        if whole:
            self._follow(counted[:whole].reshape(-1, size))

    def _steady(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        """Leaves out warm-up, and the steps that wait for an epoch's first batches."""
        steady = np.arange(len(rows)) >= self._to_skip
        reach = self._to_skip
        while self.epochs and self.epochs[0][0] <= self._now_ns:
            time_ns, workers = self.epochs.popleft()
            first = max(int(np.searchsorted(rows["start_ns"], time_ns, "right")) - 1, 0)
            first += time_ns > rows["start_ns"][first] + rows["duration_ns"][first]
            slow = first < len(rows) and rows["data"][first] > SLOW_START
            reach = max(reach, end := first + (max(workers, 1) if slow else 1))
            steady[first:end] = False
        self._to_skip = max(reach - len(rows), 0)
        return steady

    def _follow(self, blocks: NDArray[Any]) -> None:
        size = blocks.shape[1]
        seconds, lost = blocks["seconds"].sum(1), blocks["lost"].sum(1)
        bad = (lost >= SATURATED_STAGE[0] * seconds) & (lost >= SATURATED_STAGE[1] * size)
        for at in range(len(blocks)) if self._episode or bad.any() else ():
            episode = self._episode
            if bad[at]:
                if episode is None:
                    onset = blocks[at][np.argmax(blocks[at]["lost"] >= lost[at] / size / 2)]
                    step = onset["number"] if self._first is None else self._first
                    episode = _Episode(int(step), int(onset["start_ns"]), deque(maxlen=16))
                    self._episode = episode
                episode.recent.append((size, float(seconds[at]), float(lost[at])))
                episode.cost, episode.good_blocks = episode.cost + float(lost[at]), 0
            elif episode:
                episode.good_blocks += 1
                if episode.good_blocks >= (BLOCKS_TO_CLEAR if episode.proven_ns else 1):
                    self.judge(patient=False)
                    self._episode, self.over = None, True
            self._first = None
        self._first = None

    def judge(self, patient: bool = True, ended: bool = False) -> None:
        episode = self._episode
        if episode is None:
            return
        steps, seconds, lost = map(sum, zip(*episode.recent, strict=True))
        share = lost / seconds
        needed = BLOCKS_TO_RAISE - (share >= GROSS_SHARE) * (1 + ended)
        if len(episode.recent) < needed or episode.cost < MIN_COST:
            return
        cause = self.clues.cause(episode.start_ns, self._now_ns)
        if self.finding is None or self.over:
            if not self._is_loss(cause, share, lost / steps):
                return
            episode.proven_ns = episode.proven_ns or self._now_ns
            if patient and cause.pending and self._now_ns - episode.proven_ns < PATIENCE_NS:
                return
        self.over = False
        self.finding = cause.finding(
            self.rank,
            episode.step,
            f"waits for data for {share:.0%} of its step time ({lost / steps * 1e3:,.0f} ms a"
            f" step) since step {episode.step}",
            {"wait_share": round(share, 3), "wait_s_per_step": round(lost / steps, 6)},
            episode.cost,
        )

    def _is_loss(self, cause: Cause, share: float, wait: float) -> bool:
        least_share, least_wait = NO_CAUSE_SEEN
        if cause.users_own:
            least_share, least_wait = SATURATED_STAGE if cause.saturated else KNOWN_FUNCTION
        elif cause.saturated:
            least_share = SATURATED_STAGE[0]
        return share >= (GROSS_SHARE if self._device_unseen else least_share) and wait >= least_wait


class InputBound(Rule):
    def __init__(self) -> None:
        self._ranks: dict[Origin, _Rank] = {}
        self._final: dict[int | None, Finding] = {}
        self._device_busy: dict[Pairs, float] = {}

    def _rank(self, origin: Origin) -> _Rank:
        return self._ranks.get(origin) or self._ranks.setdefault(origin, _Rank(origin.rank))

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        if origin not in self._ranks:
            self._final.pop(origin.rank, None)  # The rank has been restarted.
        self._rank(origin).add(rows, max(self._device_busy.values(), default=None))

    def observe(self, record: Evidence) -> None:
        if isinstance(record, Samples):
            if record.metric.name == hardware.UTILIZATION.name and _AI_CORES in record.attributes:
                self._device_busy[record.attributes] = max(record.values, default=0.0)
        elif isinstance(record, Fact) and record.name == host.CAPTURE_FACT:
            if finding := captured(record.origin.rank, record.data):
                self._final[record.origin.rank] = finding
        elif isinstance(record, Fact) and record.name == host.EPOCH_FACT:
            self._rank(record.origin).epochs.append((record.time_ns, record.data["workers"]))
        elif isinstance(record, Fact) and record.name in Clues.FACTS:
            self._rank(record.origin).clues.add(record)
        elif isinstance(record, Ended) and (rank := self._ranks.pop(record.origin, None)):
            rank.judge(patient=False, ended=True)
            if rank.finding:
                self._final[rank.rank] = rank.finding

    def findings(self) -> Iterator[Finding]:
        yield from self._final.values()
        for rank in self._ranks.values():
            rank.judge()
            if rank.finding:
                yield rank.finding
            if rank.over:
                rank.finding = None
