"""What a kind of finding implements. Rules are pickled with the agent and must stay bounded."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_ascend.records import Ended, Event, Fact, Finding, Floats, Origin, Pulse, Ranges, Samples
from otel_ascend.settings import Settings

Evidence = Samples | Event | Fact | Pulse | Ended


class KernelTimes(NamedTuple):
    types: list[tuple[str, bool]]  # of compute kernels, and whether they ran on the AI CPU
    seconds: Floats  # by step and type
    collectives: set[str]
    link_bytes: float  # of large transfers, where the source tells their speed
    link_s: float


class Rule:
    def kernels(self, origin: Origin, times: KernelTimes) -> None:
        """Takes the kernels, if any, of the steps that follow at once."""

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        """Takes completed steps, as `records.STEP_ROW`: one or thousands at a time."""

    def observe(self, record: Evidence) -> None:
        """Takes every other record that says something of the job."""

    def follow(self, settings: Settings) -> None:
        """Takes the settings when they change while the job runs."""

    def close(self) -> None:
        """Nothing more comes, and `findings` is asked one last time."""

    def spans(self) -> Iterable[Ranges]:
        """Spans that show a finding in the backend. Each is given once, after `findings`."""
        return ()

    def findings(self) -> Iterable[Finding]:
        """What holds now. A kind and rank is raised when first given and cleared when left out."""
        raise NotImplementedError


def idle_part(seconds: Floats, idle: Floats) -> Floats:
    """Of a wait on the host, what the device lost by it: all, where the device is not seen."""
    known: Floats = np.fmax(seconds, 0.0)
    return np.fmin(known, idle)
