"""What the agent finds out about a rank that stands still or has ended, and how we word places."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from otel_ascend.catalog import core
from otel_ascend.catalog.training import WORLD_SIZE
from otel_ascend.probe import wire
from otel_ascend.probe.pipeline.stacks import FRAMEWORK, LIBRARY, LOOP, STANDARD, USER, file_kind
from otel_ascend.probe.stacks import Frame
from otel_ascend.records import Origin, phase_column

FIRST_STEPS = 3
STOPPED, DEBUGGED, IN_DISK, HOLDS_GIL = "stopped", "traced", "disk sleep", "holding the GIL"
_PHASES = {code: name for name, code in wire.PHASE_CODES.items()}
_OWNNESS = {STANDARD: 0, LOOP: 1, FRAMEWORK: 1, LIBRARY: 2, USER: 3}


class Position(NamedTuple):
    """A probe's header, in plain terms."""

    number: int  # of the open step, or else of the next
    done: int  # steps that this process has completed
    open: bool
    complete: bool
    phase: str | None
    collectives: int
    in_collective: bool

    @classmethod
    def of(cls, header: Sequence[float]) -> "Position":
        key, is_open = int(header[wire.KEY]), bool(header[wire.STEP_START])
        # A closed step's key and COMPLETE_AT stay in the header until the next one opens.
        complete = bool(header[wire.COMPLETE_AT])
        return cls(
            number=max(key, 1) + int(header[wire.NUMBER_SHIFT]),
            done=max(key - 1 + complete, 0),
            open=is_open,
            complete=complete,
            phase=_PHASES.get(header[wire.PHASE]),
            collectives=int(header[wire.COLLECTIVES]),
            # A collective that raised leaves its time behind.
            in_collective=header[wire.WAITING_SINCE] > header[wire.PHASE_START],
        )

    @property
    def between_steps(self) -> bool:
        return self.complete and self.phase != core.CHECKPOINT

    @property
    def step(self) -> int | None:
        """The step that does not get done."""
        return self.number + self.between_steps if self.open or self.done else None

    def __str__(self) -> str:
        phase = phase_column(self.phase or "")
        if self.step is None:
            return "before its first step"
        if self.complete:
            return f"{f'in the {phase} ' if phase else ''}after step {self.number}"
        return f"in {f'the {phase} phase of ' if phase else ''}step {self.number}"


class Still(NamedTuple):
    """A live rank that shows no progress."""

    position: Position
    seconds: float
    usual_step_s: float
    longest_pause_s: float  # of those that it has come out of
    state: str
    busy: bool = False  # it, or a process that it waits for, seems to be working
    frames: Sequence[Frame] = ()  # innermost first
    names: Sequence[str] = ()  # called on the innermost line
    in_loop: bool | None = None  # the training loop
    in_call: bool = False  # one that the probe times
    phases: int = 0  # behind it in this step
    on_device: bool = False  # its host runs ahead, and may wait for the device in any call
    simulated: bool = False


class Exit(NamedTuple):
    """A rank whose Python is exiting or, with an `ended_ns`, whose process is gone."""

    position: Position
    time_ns: int
    ended_ns: int | None
    status: int | None  # negative for a signal
    asked: bool  # to stop
    oom_killed: bool = False  # something in its cgroup, just now
    errors: Sequence[Mapping[str, Any]] = ()  # the latest first
    frames: Sequence[Frame] = ()  # of a call of `sys.exit`
    simulated: bool = False


def world_size(origin: Origin) -> int:
    size = origin.attributes.get(WORLD_SIZE)
    return size if isinstance(size, int) else 1


def line_of(frame: Frame) -> str:
    file, line, function = frame
    return f"{PurePosixPath(file).name}:{line} in {function}"


def place_of(frames: Sequence[Frame]) -> str | None:
    """The innermost of the frames that are most the user's own."""
    if not frames:
        return None
    return line_of(max(frames, key=lambda frame: _OWNNESS[file_kind(frame[0])]))


def at(where: str | None) -> str:
    return f" at {where}" if where else ""


def stack_text(frames: Sequence[Frame]) -> str:
    return "\n".join(
        f'  File "{file}", line {line}, in {name}' for file, line, name in frames[::-1]
    )


def name_ranks(ranks: Sequence[int | None]) -> str:
    """As in `ranks 0-2, 5`."""
    runs: list[list[int]] = []
    for rank in sorted({rank or 0 for rank in ranks}):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    parts = [str(low) if low == high else f"{low}-{high}" for low, high in runs]
    listed = ", ".join(parts[:8]) + (" and more" if parts[8:] else "")
    return f"rank{'' if listed.isdecimal() else 's'} {listed}"
