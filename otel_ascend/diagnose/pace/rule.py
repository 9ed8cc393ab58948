"""Runs the checks over blocks of steps, and follows their signs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog import hardware, host
from otel_ascend.catalog.imported import CLOCK
from otel_ascend.catalog.training import STAGE_FACT, WORLD_SIZE
from otel_ascend.diagnose.pace.ai_cpu import AI_CPU
from otel_ascend.diagnose.pace.block import MAX_OPERATORS, Block
from otel_ascend.diagnose.pace.communication_bound import COMMUNICATION_BOUND
from otel_ascend.diagnose.pace.cpu_contention import CPU_CONTENTION
from otel_ascend.diagnose.pace.episode import Episode
from otel_ascend.diagnose.pace.lanes import Lane, blocks_of, captured_together
from otel_ascend.diagnose.pace.launch_bound import LAUNCH_BOUND
from otel_ascend.diagnose.pace.scene import Past, Scene
from otel_ascend.diagnose.pace.slowdown import SLOWDOWN
from otel_ascend.diagnose.pace.straggler import STRAGGLER
from otel_ascend.diagnose.rule import Evidence, KernelTimes, Rule
from otel_ascend.records import Ended, Fact, Finding, Floats, Origin, Samples

CHECKS = (STRAGGLER, COMMUNICATION_BOUND, LAUNCH_BOUND, SLOWDOWN, AI_CPU, CPU_CONTENTION)
WARM_UP_STEPS = 5
POINT_TO_POINT = re.compile(r"(hcom_|Hccl)(send|rec(ei)?v|batchSendRecv)", re.IGNORECASE)
_NETWORK = (hardware.HW_TYPE, "network")
_LINK_ERRORS = 100


class Pace(Rule):
    """A `capture` has a few steps that someone chose, and may bring one rank after another."""

    def __init__(self, capture: bool = False) -> None:
        self._capture = capture
        self._scene = Scene()
        self._lanes: dict[Origin, Lane] = {}
        self._members: list[Origin] = []
        self._episodes: dict[tuple[int, int | None], Episode] = {}
        self._past: list[Finding] = []  # to be given once more, in case they never were
        self._last: list[Finding] = []  # of ranks that have ended
        self._before: Block | None = None
        self._operators: Floats | None = None
        self._periods: dict[str, list[float]] = defaultdict(list)
        self._quota = 0.0
        self._link_errors: dict[tuple[int, Any], float] = {}
        self._traffic: dict[Origin, Counter[str]] = defaultdict(Counter)
        self._stages: dict[Origin, int | None] = {}

    def kernels(self, origin: Origin, times: KernelTimes) -> None:
        scene = self._scene
        self._operators = np.zeros((len(times.seconds), MAX_OPERATORS))
        for at in np.argsort(-times.seconds.sum(0)).tolist():
            if len(scene.operators) < MAX_OPERATORS:
                scene.operators.setdefault(times.types[at], len(scene.operators))
            if (column := scene.operators.get(times.types[at])) is not None:
                self._operators[:, column] = times.seconds[:, at]
        if any(map(POINT_TO_POINT.match, times.collectives)):
            self._stages.setdefault(origin, None)
        if times.link_s:
            self._traffic[origin].update({"bytes": times.link_bytes, "s": times.link_s})

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        operators, self._operators = self._operators, None
        if origin.rank is None:
            return
        if origin not in self._lanes:
            self._admit(origin)
        self._lanes[origin].add(rows, operators)

    def _admit(self, origin: Origin) -> None:
        earlier = [known for known in self._lanes if known.rank == origin.rank]
        if earlier and not self._capture:
            if self._lanes[earlier[0]].ended:  # a restart
                self._conclude()
                self._past, self._last = self._past + self._last, []
            self._lanes.pop(earlier[0], None)
        self._lanes[origin] = Lane(0 if self._capture else WARM_UP_STEPS)
        self._scene.world_size = int(str(origin.attributes.get(WORLD_SIZE, 0)))

    def observe(self, record: Evidence) -> None:
        lane = self._lanes.get(record.origin)
        if isinstance(record, Samples) and len(record.values):
            self._read(record, lane)
        elif isinstance(record, Fact) and record.name == STAGE_FACT:
            if self._stages.get(record.origin) is None:
                self._stages[record.origin] = record.data["stage"]
        elif isinstance(record, Ended) and lane and not self._capture:
            lane.ended = True

    def _read(self, samples: Samples, lane: Lane | None) -> None:
        scene, rank, latest = self._scene, samples.origin.rank, samples.values[-1]
        match samples.metric.name:
            case host.CPU_WAIT_TIME.name if lane:
                if lane.starved and samples.time_ns[0] < lane.starved[-1][0]:  # the clock went back
                    lane.starved.clear()
                lane.starved.extend(zip(samples.time_ns, samples.values, strict=True))
            case host.CPU_COUNT.name:
                scene.cores = latest
            case host.CONTAINER_CPU_LIMIT.name:
                self._quota = latest
            case host.PERIODS.name | host.THROTTLED_PERIODS.name:
                self._periods[samples.metric.name] = [
                    *self._periods[samples.metric.name][-3:],
                    latest,
                ]
                ran, out = (
                    self._periods[m.name] or [0] for m in (host.PERIODS, host.THROTTLED_PERIODS)
                )
                scene.quota = self._quota if out[-1] - out[0] > (ran[-1] - ran[0]) / 2 else None
            case hardware.ERRORS.name if rank is not None and _NETWORK in samples.attributes:
                if latest - self._link_errors.get((rank, samples.attributes), 0) >= _LINK_ERRORS:
                    self._link_errors[rank, samples.attributes] = latest
                    kind = dict(samples.attributes)[hardware.ERROR_TYPE]
                    scene.bad_links[rank] = f"it has had {latest:,.0f} {kind} errors"

    def close(self) -> None:
        for lanes in captured_together(self._lanes) if self._capture else [self._lanes]:
            self._lanes = lanes
            self._conclude()
            if self._capture:
                self._scene.bad_links.clear()

    def findings(self) -> Iterator[Finding]:
        if not self._capture:
            if all(lane.ended for lane in self._lanes.values()):
                self._conclude()
            else:
                self._judge(None)
                for origin, lane in list(self._lanes.items()):
                    if lane.ended and len(lane.held()) < 6:
                        self._judge(1)
                        del self._lanes[origin]
        past, self._past = self._past, []
        yield from past + self._last
        yield from (episode.finding for episode in self._episodes.values() if episode.finding)

    def _judge(self, least_last: int | None) -> None:
        members = sorted(self._lanes, key=lambda origin: origin.rank or 0)
        if members != self._members:
            self._close_episodes()
            self._members, self._scene.past, self._before = members, Past(), None
            self._scene.ranks = [origin.rank or 0 for origin in members]
            self._scene.totals_only = any(x.attributes.get(CLOCK) == "estimated" for x in members)
        staged = (origin for origin in members if origin in self._stages)
        self._scene.stages = {origin.rank or 0: self._stages[origin] for origin in staged}
        self._compare_links()
        for block in blocks_of([self._lanes[origin] for origin in members], least_last):
            self._follow(block)

    def _compare_links(self) -> None:
        traffic = ((x.rank or 0, self._traffic[x]) for x in self._members if x in self._traffic)
        speeds = {rank: sums["bytes"] / sums["s"] for rank, sums in traffic}
        if len(speeds) > 1:
            usual, rank = (
                sorted(speeds.values())[len(speeds) // 2],
                min(speeds, key=speeds.__getitem__),
            )
            if speeds[rank] < usual / 2:
                self._scene.bad_links[rank] = (
                    f"it carries {speeds[rank] / 1e9:.1f} GB/s, its peers' {usual / 1e9:.1f}"
                )

    def _follow(self, block: Block) -> None:
        scene = self._scene
        signs = {
            (index, sign.rank): sign
            for index, check in enumerate(CHECKS)
            for sign in check.signs(block, scene)
        }
        for key in signs.keys() - self._episodes.keys():
            self._episodes[key] = Episode(CHECKS[key[0]], key[1], self._before)
        for key, episode in list(self._episodes.items()):
            episode.add(block, signs.get(key), scene)
            if episode.is_over:
                self._past += [episode.finding] if episode.finding else []
                del self._episodes[key]
        scene.past.learn(block)
        self._before = block

    def _conclude(self) -> None:
        if self._lanes:
            for lane in self._lanes.values():
                lane.ended = True
            self._judge(1 if self._capture else 3)
            self._close_episodes()
            self._lanes = {}

    def _close_episodes(self) -> None:
        for episode in self._episodes.values():
            if episode.finding or (self._capture and episode.is_plain()):
                episode.explain(self._scene)
                self._last += [episode.finding] if episode.finding else []
        self._episodes = {}
