"""Among ranks that all stand still, finds those that the others wait for."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from otel_ascend.catalog import core
from otel_ascend.diagnose.stall_signs import HOLDS_GIL, STOPPED, Still
from otel_ascend.probe.pipeline.stacks import STANDARD, USER, file_kind
from otel_ascend.records import Origin

Stills = Mapping[Origin, Still]

_COMMUNICATION = ("/torch/distributed/", "/nn/parallel/distributed.py", "/mindspore/communication/")
_DEVICE_WAITS = {"item", "cpu", "tolist", "asnumpy", "synchronize", "sync", "_npu_synchronize"}
_COMPILERS = ("/convert_frame.py", "/compile_fx.py", "/cpp_extension.py", "/triton/compiler/")
_DEBUGGERS = ("/pdb.py", "/bdb.py", "/debugpy/", "/pydevd", "/pudb/", "/IPython/terminal/embed.py")


def _innermost_file(still: Still) -> str:
    return still.frames[0][0] if still.frames else ""


def in_collective(still: Still) -> bool:
    file = _innermost_file(still)
    by_stack = any(part in file for part in _COMMUNICATION) and "/checkpoint/" not in file
    return still.position.in_collective or by_stack


def waits(still: Still) -> bool:
    """For other ranks, or for a device that does."""
    return in_collective(still) or (still.on_device and not _DEVICE_WAITS.isdisjoint(still.names))


def waits_for_worker(still: Still) -> bool:
    return still.state != STOPPED and any(name == "_try_get_data" for *_, name in still.frames)


def compiles(still: Still) -> bool:
    return any(
        any(part in file for part in _COMPILERS) or ("/mindspore/" in file and "compile" in name)
        for file, _, name in still.frames
    )


def at_prompt(still: Still) -> bool:
    files = [frame[0] for frame in still.frames]
    console = any(file.endswith("/code.py") and file_kind(file) == STANDARD for file in files)
    debugger = any(part in file for file in files for part in _DEBUGGERS)
    return console or debugger or ("input" in still.names and not still.in_call)


def trains(still: Still) -> bool:
    """False for a script that is past its training loop."""
    if still.in_loop is None:
        return still.in_call or still.position.open or in_collective(still)
    return still.in_call or still.in_loop


def _stuck_on_host(still: Still) -> bool:
    if not still.on_device or still.position.phase == core.DATA or "sleep" in still.names:
        return True
    return bool(still.frames) and file_kind(_innermost_file(still)) == STANDARD


def _advance(still: Still) -> tuple[Any, ...]:
    lines = tuple(line for file, line, _ in still.frames[::-1] if file_kind(file) == USER)
    position = still.position
    return position.number, position.complete, still.phases, bool(position.phase), lines


def suspects(stills: Stills, whole_job: bool) -> list[Origin]:
    """The likeliest first. None if the cause may as well be on another node, or on the network."""
    order = sorted(
        stills, key=lambda o: (stills[o].position.collectives, _advance(stills[o]), o.rank or 0)
    )
    if stopped := [origin for origin in order if stills[origin].state == STOPPED]:
        return stopped
    free = [origin for origin in order if not waits(stills[origin])]
    if on_host := [origin for origin in free if _stuck_on_host(stills[origin])]:
        return on_host
    if whole_job and len(order) == 1:
        return order
    if whole_job and all(still.position.in_collective for still in stills.values()):
        return _out_of_line(stills, order)
    # On a device a waiter may be blocked in any call. It is never behind the rank it waits for.
    reach = {o: (s.position.collectives, _advance(s)[:-1]) for o, s in stills.items()}
    behind = [origin for origin in order if reach[origin] == reach[order[0]]]
    if not whole_job:  # there the stages of a pipeline differ by design
        return [o for o in behind if stills[o].state == HOLDS_GIL and len(behind) < len(order)]
    if len(behind) < len(order):
        return behind
    odd = [origin for origin in free if stills[origin].state == HOLDS_GIL] or free
    return odd if len(odd) < len(order) else []


def _out_of_line(stills: Stills, order: list[Origin]) -> list[Origin]:
    """All are in collectives, but not in the same one. Whoever skipped one is ahead."""
    groups = defaultdict(list)
    for origin in order:
        groups[_advance(stills[origin])].append(origin)
    if len(groups) == 1:
        counts = [stills[origin].position.collectives for origin in order]
        return order[: counts.count(counts[0])] if counts[0] < counts[-1] else []
    majority = max(groups.values(), key=len)
    if 2 * len(majority) > len(order):
        return [
            o for place in sorted(groups)[::-1] if groups[place] != majority for o in groups[place]
        ]
    return groups[max(groups)]
