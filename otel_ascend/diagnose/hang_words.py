"""Words a hang."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from otel_ascend.catalog import core, stalls
from otel_ascend.diagnose import stall_signs as signs
from otel_ascend.diagnose.hang_blame import Stills, in_collective, waits
from otel_ascend.diagnose.stall_signs import Exit, Still, at, name_ranks, place_of, stack_text
from otel_ascend.probe.stacks import Frame
from otel_ascend.records import Finding, Origin, phase_column

_MAX_GROUPS = 8
_NO_STACK = " For its stack, install py-spy beside otel-ascend and allow it to trace the job."
_ADVICE = {
    signs.STOPPED: "Resume it with `kill -CONT {pid}`, and find out what stopped it.",
    signs.IN_DISK: "It is waiting in the kernel: check the file system, and dmesg for the driver.",
    signs.HOLDS_GIL: "Native code there neither returns nor lets go of the GIL. "
    "`gdb -p {pid}` shows where it is.",
    "running": "It is using a core and getting nowhere: check that the loop there can end.",
    "sleeping": "See what that line waits for, such as a lock, a file or a server, and give it a "
    "timeout. If the pause is meant, raise hang_after.",
}


def grouped_stacks(stills: Stills) -> str:
    """The rarest first: it is mostly the one to read."""
    groups = defaultdict(list)
    for origin, still in stills.items():
        groups[stack_text(still.frames)].append(origin.rank)
    rarest = sorted(groups.items(), key=lambda group: len(group[1]))[:_MAX_GROUPS]
    return "\n".join(f"{name_ranks(ranks)}:\n{stack}" for stack, ranks in rarest if stack)


def _evidence(stills: Stills, still: Still) -> dict[str, Any]:
    evidence: dict[str, Any] = {
        "still_s": round(still.seconds, 1),
        "usual_step_s": round(still.usual_step_s, 6),
        "collectives": still.position.collectives,
        stalls.PROCESS_STATE: still.state,
    }
    if still.position.phase:
        evidence[core.PHASE] = phase_column(still.position.phase)
    if stacks := grouped_stacks(stills):
        evidence[stalls.STACKS] = stacks
    return evidence


def _waiters(stills: Stills, blamed: Sequence[Origin]) -> str:
    others = [origin for origin in stills if origin not in blamed]
    if not others:
        return ""
    ranks, where = name_ranks([o.rank for o in others]), place_of(stills[others[0]].frames)
    return f"; {ranks} wait{'s' * (len(others) == 1)} for it{at(where)}"


def blaming(stills: Stills, suspects: Sequence[Origin], worker: Frame | None) -> Finding:
    origin, still = suspects[0], stills[suspects[0]]
    where, step = place_of(still.frames), still.position.step
    doing, advice = still.state, _ADVICE[still.state].format(pid=origin.attributes.get(core.PID))
    others = [stills[other] for other in stills.keys() - set(suspects)]
    if worker:
        where, doing = signs.line_of(worker), "waiting for a loader worker that is stuck"
    elif others and in_collective(still) and still.state != signs.STOPPED:
        doing = "in another collective than its peers"
        advice = (
            "Every rank must call the same collectives in the same order. Look for one under a "
            "condition that differs by rank, and for ranks with fewer batches."
        )
        step = min(each.position.number for each in (still, *others))
    elif waits(still) and still.state != signs.STOPPED:
        doing, advice = "waiting for its device", "Check the device with npu-smi, and CANN's logs."
    elif others and step:  # They have begun the step that it holds up.
        step = min(step, max(still.position.number, *(each.position.number for each in others)))
    if not still.frames and still.state in (signs.STOPPED, signs.HOLDS_GIL):
        advice += _NO_STACK
    summary = (
        f"rank {origin.rank} has made no progress for {still.seconds:,.0f} s {still.position}: "
        f"it is {doing.replace(signs.IN_DISK, 'in disk sleep')}{at(where)}"
    )
    if suspects[1:]:
        summary += f"; also stuck: {name_ranks([other.rank for other in suspects[1:]])}"
    summary += _waiters(stills, suspects)
    evidence = _evidence(stills, still)
    return Finding("hang", origin.rank, step, where, summary, advice, evidence, still.seconds)


def blaming_absent(stills: Stills, origin: Origin, end: Exit) -> Finding:
    still = min(stills.values(), key=lambda each: each.seconds)
    summary = (
        f"rank {origin.rank} exited {end.position}{_waiters(stills, ())}, "
        f"for {still.seconds:,.0f} s so far"
    )
    advice = "Give every rank the same number of batches, and let all decide together when to stop."
    evidence = _evidence(stills, still) | {stalls.PROCESS_STATE: "exited"}
    step, where = end.position.step, place_of(end.frames)
    return Finding("hang", origin.rank, step, where, summary, advice, evidence, still.seconds)


def blaming_none(stills: Mapping[Origin, Still], whole_job: bool) -> Finding:
    still = min(stills.values(), key=lambda each: (each.position.number, each.seconds))
    where, ranks = place_of(still.frames), name_ranks([origin.rank for origin in stills])
    waiting = f"{ranks} {'has' if len(stills) == 1 else 'have'} waited {still.seconds:,.0f} s"
    if whole_job:
        summary = f"{waiting} {still.position}{at(where)}, and none is behind the others"
        advice = (
            "Check the devices and their links, and that all ranks pass the same shapes and group "
            "to the collective."
        )
    else:
        summary = f"{waiting} for another node {still.position}{at(where)}"
        advice = "Run `otel-ascend report` over the recordings of all nodes, to name the rank."
    step = still.position.number if still.position.step else None
    return Finding(
        "hang", None, step, where, summary, advice, _evidence(stills, still), still.seconds
    )
