"""Which stage of a data pipeline holds a rank back, in which function, and what to do about it."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from statistics import fmean
from typing import Any

from otel_ascend.catalog import host
from otel_ascend.records import Fact, Finding

# MindSpore's own rule: the machine has room, and an operator's workers have none.
MACHINE_HAS_ROOM, WORKER_IS_FULL = 0.9, 0.8
FREE_CORE = 0.5  # of a core that must be free for another worker to be of use
ENOUGH_SECONDS = 0.15  # of stacks, to name a function
_MOSTLY = 0.5


@dataclass
class Cause:
    stage: str | None = None
    workers: int | None = None
    option: str = "num_workers"
    threads: bool = False  # Its workers share the rank's GIL.
    use: float | None = None  # of a core, by each worker
    computes: bool | None = None
    where: str | None = None
    callers: Sequence[str] = ()
    share: float = 0.0  # of the stage's working time, spent there
    users_own: bool = False  # The stage is mostly at work, and in the user's code.
    machine_busy: float | None = None
    free_cores: float | None = None
    quota: float | None = None  # where that leaves less room than the machine does
    pending: bool = False  # Stacks are yet to come.

    @property
    def saturated(self) -> bool:
        has_room = self.machine_busy is not None and self.machine_busy < MACHINE_HAS_ROOM
        return has_room and bool(self.workers != 0 and (self.use or 0) > WORKER_IS_FULL)

    def finding(
        self,
        rank: int | None,
        step: int | None,
        symptom: str,
        evidence: Mapping[str, float],
        cost_s: float | None,
    ) -> Finding:
        known = {
            "stage": self.stage,
            "workers": self.workers,
            "activity": {True: "compute", False: "wait", None: None}[self.computes],
            "function_share": self.share or None,
            "worker_cpu": self.use,
            "machine_busy": self.machine_busy,
            "free_cores": self.free_cores,
        }
        facts = {k: round(v, 3) if isinstance(v, float) else v for k, v in known.items()}
        return Finding(
            "input_bound",
            rank,
            step,
            self.where or self.stage,
            f"{'The job' if rank is None else f'Rank {rank}'} {symptom}{self._explanation()}.",
            self._advice(),
            {**evidence, **{name: value for name, value in facts.items() if value is not None}},
            cost_s,
        )

    def _explanation(self) -> str:
        if self.stage is None:
            return ""
        crew = {None: "", 0: " (on the training thread)", 1: " (1 worker)"}
        stage = self.stage + crew.get(self.workers, f" ({self.workers} workers)")
        if self.where:
            called = f", called from {' < '.join(self.callers)}" if self.callers else ""
            doing = "computing" if self.computes else "waiting (I/O, a lock or sleep)"
            return f": {stage} spends {self.share:.0%} of its time {doing} at {self.where}{called}"
        if self.computes and self.use:
            return f": {stage} computes, with {self.use:.0%} of a core for each worker"
        return f": its batches are held up in {stage}"

    def _advice(self) -> str:
        place = self.where.rpartition(" in ")[2] if self.where else self.stage or "loading"
        if self.computes is False:
            remedy = f"shorten the wait in {place}: keep the data on a local disk, or cache it"
        else:
            remedy = f"make {place} cheaper, or do its work once, before training"
        if self.free_cores is None or self.stage is None:
            return f"{remedy[0].upper()}{remedy[1:]}."
        if self.free_cores < FREE_CORE:
            limit = f" within the container's CPU limit of {self.quota:g}" if self.quota else ""
            if self.computes is False:
                return f"No core is free{limit} for more workers, so {remedy}."
            return f"No core is free{limit}. Give the job more CPU, or {remedy}."
        if self.threads and self.computes:
            more = f"Set python_multiprocessing=True and raise {self.option}"
        else:
            more = f"Raise {self.option}"
        now = "" if self.workers is None else f" from {self.workers}"
        return f"{more}{now} ({self.free_cores:.1f} cores are free), or {remedy}."


class Clues:
    """What one rank and the sampler have lately said of its pipeline."""

    FACTS = (host.STATE_FACT, host.PROFILE_FACT, host.LOAD_FACT)

    def __init__(self) -> None:
        self.asynchronous = False
        self.workers = 0
        self._stages: Mapping[str, Any] = {}
        self._profiles: deque[tuple[int, Mapping[str, Any]]] = deque(maxlen=24)
        self._loads: deque[tuple[int, Mapping[str, Any]]] = deque(maxlen=8)

    def add(self, fact: Fact) -> None:
        if fact.name == host.STATE_FACT:
            self.asynchronous, self._stages = fact.data["asynchronous"], fact.data["stages"]
            self.workers = max((stage["workers"] for stage in self._stages.values()), default=0)
        else:
            kept = self._profiles if fact.name == host.PROFILE_FACT else self._loads
            kept.append((fact.time_ns, fact.data))

    def cause(self, since_ns: int, until_ns: int) -> Cause:
        profiles = _within(self._profiles, since_ns, math.inf)
        loads = _within(self._loads, since_ns, until_ns)
        by_stage = defaultdict(list)
        for profile in profiles:
            by_stage[profile["stage"]].append(profile)

        def use(stage: str) -> float:
            return fmean([load["stages"].get(stage, 0.0) for load in loads] or [0.0])

        def at_work(stage: str) -> float:
            seen = _sum(by_stage[stage], "seconds")
            return _sum(by_stage[stage], "busy") / seen if seen else use(stage)

        cause = Cause()
        if loads:
            cause.machine_busy = min(max(fmean(load["machine_busy"] for load in loads), 0.0), 1.0)
            cause.free_cores = fmean(load["free_cores"] for load in loads)
            cause.quota = loads[-1]["quota"]
        if self._stages:
            cause.stage = name = max(self._stages, key=at_work)
            stage = self._stages[name]
            cause.workers, cause.option = stage["workers"], stage["option"]
            cause.threads = stage["threads"]
            cause.use = use(name) if loads and cause.workers else None
            cause.computes = True if use(name) > _MOSTLY else None
            _locate(cause, by_stage[name])
            fresh = [data["busy"] for time_ns, data in self._profiles if time_ns >= since_ns]
            cause.pending = not loads or sum(fresh) < ENOUGH_SECONDS
        return cause


def _within(
    kept: Sequence[tuple[int, Mapping[str, Any]]], start: float, end: float
) -> list[Mapping[str, Any]]:
    """Those of that time or, lacking any, the latest."""
    return [data for at, data in kept if start <= at <= end] or [data for _, data in kept][-2:]


def _sum(profiles: Sequence[Mapping[str, Any]], key: str) -> float:
    return math.fsum(profile[key] for profile in profiles)


def _locate(cause: Cause, profiles: Sequence[Mapping[str, Any]]) -> None:
    """Takes the function with the most time, and its line with the most."""
    functions: dict[tuple[str, str], Counter[tuple[int, tuple[str, ...]]]] = defaultdict(Counter)
    own = 0.0
    for profile in profiles:
        for file, line, function, callers, is_own, seconds in profile["places"]:
            functions[file, function][line, tuple(callers)] += seconds
            own += seconds * is_own
    if not functions:
        return
    (file, function), lines = max(functions.items(), key=lambda item: item[1].total())
    (line, cause.callers), _ = lines.most_common(1)[0]
    busy = _sum(profiles, "busy")
    cause.where = f"{PurePosixPath(file).name}:{line} in {function}"
    cause.share = min(lines.total() / busy, 1.0)
    cause.users_own = own >= _MOSTLY * _sum(profiles, "seconds")
    cause.computes = _sum(profiles, "running") >= _MOSTLY * busy


def captured(rank: int | None, capture: Mapping[str, Any]) -> Finding | None:
    """Judges MindSpore's files. They have no steps, so its own rule is enough."""
    stages, busy, batches = capture["stages"], capture.get("machine_busy"), capture.get("batches")
    cause = Cause(option="num_parallel_workers", machine_busy=busy)
    if busy is not None:
        cause.free_cores = (1 - busy) * capture["cores"] if busy < MACHINE_HAS_ROOM else 0.0

    def choose(name: str | None) -> None:
        stage = stages.get(name, {})
        cause.stage, cause.workers, cause.use = name, stage.get("workers"), stage.get("use")
        cause.computes = None if cause.use is None else cause.use > _MOSTLY

    choose(max(stages, key=lambda name: stages[name].get("use", 0), default=None))
    starved = batches is not None and _is_starved(batches)
    if not cause.saturated:
        if not starved:
            return None
        # From the source on, the first operator that cannot fill its queue.
        empty = (name for name, stage in stages.items() if (stage.get("empty") or 0) > _MOSTLY)
        choose(next(empty, cause.stage if cause.computes else None))
    if not (batches and starved):
        return cause.finding(rank, None, "has a data pipeline at its limit", {}, None)
    symptom = (
        f"found no batch ready {batches['empty']:.0%} of the time, and waited"
        f" {batches['wait'] * 1e3:,.0f} ms for each"
    )
    evidence = {"wait_s_per_step": batches["wait"], "empty_share": batches["empty"]}
    return cause.finding(rank, None, symptom, evidence, batches["waited"])


def _is_starved(batches: Mapping[str, float]) -> bool:
    long_enough = batches["count"] >= 20 and batches["wait"] >= 0.004
    return long_enough and batches["empty"] > _MOSTLY and batches["waited"] > batches["elapsed"] / 4
