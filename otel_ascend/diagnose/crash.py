"""The first rank to fail. When one dies the others fail too, and often say so sooner."""

import signal
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from otel_ascend.catalog import stalls
from otel_ascend.diagnose.crash_cause import finding_of, followed, timed_out, was_stopped
from otel_ascend.diagnose.hang import Hang
from otel_ascend.diagnose.rule import Evidence, Rule
from otel_ascend.diagnose.stall_signs import Exit, name_ranks, world_size
from otel_ascend.records import Ended, Fact, Finding, Origin, Pulse

# How long we wait for the rest of the node to end, so that the verdict need not be changed.
_SETTLING_NS, _FOLLOWER_SETTLING_NS = 2 * 10**9, 35 * 10**9  # torchrun kills after 30 s


class Crash(Rule):
    def __init__(self, hang: Hang) -> None:
        self._hang = hang
        self._live: set[Origin] = set()
        self._exits: dict[Origin, Exit] = {}
        self._now_ns = 0
        self._finding: Finding | None = None
        self._failed_with: set[Origin] = set()
        self._past: list[Finding] = []  # given once more, in case they never were

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        if self._finding and origin not in self._failed_with:  # a restart has got going
            self._past.append(self._finding)
            self._finding = None
            self._exits = {o: end for o, end in self._exits.items() if o not in self._failed_with}

    def observe(self, record: Evidence) -> None:
        if isinstance(record, Pulse):
            self._now_ns = record.time_ns
            if record.origin not in self._live:
                self._begin(record.origin)
        elif isinstance(record, Fact) and record.name == stalls.EXIT_FACT:
            self._exits[record.origin] = record.data["exit"]
        elif isinstance(record, Ended):
            self._live.discard(record.origin)

    def _begin(self, origin: Origin) -> None:
        """The launch that a rank's new process replaces is over, and is judged by itself."""
        if any(old.rank == origin.rank and end.ended_ns for old, end in self._exits.items()):
            self._judge(patient=False)
            self._exits = {o: end for o, end in self._exits.items() if not end.ended_ns}
        self._live.add(origin)

    def findings(self) -> Iterator[Finding]:
        self._judge(patient=bool(self._live))
        past, self._past = self._past, []
        yield from past
        if self._finding:
            yield self._finding

    def _judge(self, patient: bool) -> None:
        failed = {o: end for o, end in self._exits.items() if end.status and not was_stopped(end)}
        followers = {o: end for o, end in failed.items() if followed(end) and world_size(o) > 1}
        first = {o: end for o, end in failed.items() if o not in followers}
        # With no status to go by, a SIGTERM looks the same. So it takes more to call it a crash.
        first |= {
            o: end
            for o, end in self._exits.items()
            if end.status is None
            and not end.asked
            and (followers or end.oom_killed or end.simulated)
        }
        if self._hang.holds:  # Timeouts, watchdogs and people end a job that hangs.
            first = {o: end for o, end in first.items() if not _was_put_down(end)}
            followers = {}
        if self._finding or not (candidates := first or followers):
            return
        origin, end = min(candidates.items(), key=lambda item: item[1].time_ns)
        waited = self._now_ns - end.time_ns
        if patient and 0 <= waited < (_SETTLING_NS if first else _FOLLOWER_SETTLING_NS):
            return
        finding = finding_of(origin.rank, end) if first else self._without_culprit(origin, end)
        if finding and first and followers:
            after = f"; {name_ranks([each.rank for each in followers])} failed as a result"
            finding = replace(finding, summary=finding.summary + after)
        self._finding, self._failed_with = finding, self._live | self._exits.keys()

    def _without_culprit(self, origin: Origin, end: Exit) -> Finding | None:
        """Only followers have failed. A rank that left before them may be why."""
        earlier = [
            (other, its)
            for other, its in self._exits.items()
            if not timed_out(end)
            and (its.ended_ns or its.time_ns) <= (end.ended_ns or self._now_ns)
        ]
        if any(was_stopped(its) for _, its in earlier):
            return None
        for other, its in earlier:
            if its.status == 0:
                summary = (
                    f"rank {other.rank} exited {its.position} while rank {origin.rank} needed it"
                )
                advice = (
                    "Give every rank the same number of batches, and let all ranks decide "
                    "together when to stop."
                )
                return replace(finding_of(other.rank, its), summary=summary, advice=advice)
        return finding_of(origin.rank, end, follower=True)


def _was_put_down(end: Exit) -> bool:
    violent = end.status in (None, -signal.SIGKILL, -signal.SIGABRT, -signal.SIGQUIT)
    return violent and not end.errors and not end.oom_killed
