"""Stacks as plain data, and what their bytecode says. No variable of the job is read."""

from __future__ import annotations

import bisect
import dis
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FrameType
from typing import NamedTuple

from otel_ascend.probe import wire
from otel_ascend.probe.pipeline.stacks import STANDARD, file_kind

# These change whenever a rank begins or ends a step, a phase or a collective.
PROGRESS_WORDS = slice(wire.WAITING_SINCE, wire.PHASE_START + 1)
MAX_FRAMES = 100
Frame = tuple[str, int, str]  # file, line and function

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_ALWAYS_JUMPS = ("JUMP_ABSOLUTE", "JUMP_FORWARD", "JUMP_BACKWARD")
# Their loops run the job, and are not the job's.
_HOSTS = ("/_pytest/", "/pluggy/", "/IPython/", "/ipykernel/", "/tornado/")


class Spot(NamedTuple):
    code: CodeType
    offset: int
    line: int


def spots(frame: FrameType | None) -> tuple[Spot, ...]:
    """Innermost first. They keep no frame, and so no tensor, alive."""
    found = []
    while frame is not None:
        found.append(Spot(frame.f_code, frame.f_lasti, frame.f_lineno or 0))
        frame = frame.f_back
    return tuple(found)


def frames(stack: Iterable[Spot]) -> list[Frame]:
    return without_ours([(spot.code.co_filename, spot.line, spot.code.co_name) for spot in stack])


def without_ours(found: list[Frame]) -> list[Frame]:
    return [frame for frame in found if "/otel_ascend/probe/" not in frame[0]][:MAX_FRAMES]


@functools.lru_cache(maxsize=64)
def names_called(spot: Spot) -> list[str]:
    """The names that a line has looked up so far: among them is the native function it is in."""
    starts = dict(dis.findlinestarts(spot.code))
    names, line = [], None
    for step in dis.get_instructions(spot.code):
        line = starts.get(step.offset, line)
        if line == spot.line and step.offset <= spot.offset and step.opcode in dis.hasname:
            names.append(step.argval)
    return names


def in_same_loop(stack: Iterable[Spot], others: Iterable[Iterable[Spot]]) -> bool | None:
    """Whether a stack is within a loop that one of the others is in. None if they are in none."""
    loops = [(spot.code, loop) for other in others for spot in other if (loop := _loop(spot))]
    if not loops:
        return None
    return any(spot.code == code and spot.offset in loop for spot in stack for code, loop in loops)


@functools.lru_cache(maxsize=256)
def _loop(spot: Spot) -> frozenset[int]:
    """The offsets of the outermost loop around a spot, or none."""
    file = spot.code.co_filename
    if file_kind(file) == STANDARD or any(host in file for host in _HOSTS):
        return frozenset()
    steps = list(dis.get_instructions(spot.code))
    offsets = [*(step.offset for step in steps), len(spot.code.co_code)]
    onward, backward = defaultdict(list), defaultdict(list)
    for source, target in _edges(steps):
        onward[source].append(target)
        backward[target].append(source)
    here = offsets[bisect.bisect_right(offsets, spot.offset) - 1]
    leading_here = _reached(here, backward)
    cycle = _reached(here, onward) & leading_here
    if not cycle:
        return frozenset()
    # By its extent, since a branch that never returns, such as `while True`, is in it too.
    exits = [s.argval - 1 for s in steps if s.opname == "FOR_ITER" and s.offset in cycle]
    inside = set(range(min(cycle), max(*cycle, *exits, here) + 1))
    # Exception handlers are laid out after all else.
    handlers = leading_here - _reached(offsets[0], onward) - {offsets[0]}
    for start, end in zip(offsets, offsets[1:]):
        if start in handlers:
            inside.update(range(start, end))
    return frozenset(inside)


def _edges(steps: list[dis.Instruction]) -> Iterator[tuple[int, int]]:
    for step, following in zip(steps, [*steps[1:], None]):
        if step.opcode in _JUMPS:
            yield step.offset, step.argval
        if following and not step.opname.startswith(_ENDS + _ALWAYS_JUMPS):
            yield step.offset, following.offset


def _reached(start: int, edges: Mapping[int, list[int]]) -> set[int]:
    reached: set[int] = set()
    ahead = [start]
    while ahead:
        new = set(edges.get(ahead.pop(), ())) - reached
        reached |= new
        ahead += new
    return reached
