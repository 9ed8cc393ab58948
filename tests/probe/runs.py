"""Runs a file of scenarios (see jobs/scenarios.py), and gives each process's part of the result."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from otel_ascend.report.recordings import open_nodes
from tests.support import TORCH_PYTHON, environment, observe

JOBS = Path(__file__).with_name("jobs")
_LETTERS = {"data": "d", "forward": "f", "backward": "b", "optimizer": "o", "checkpoint": "c"}


def shape(signals, step):
    """A step's children in order: a letter for each phase, and other names in brackets."""
    names = (child.name.removeprefix("training.") for child in signals.children(step))
    return "".join(_LETTERS.get(name, f"[{name}]") for name in names)


def number(step):
    return step.attributes["training.step.number"]


def seconds(span):
    return (span.end - span.start) / 1e9


@dataclass
class Process:
    signals: object
    pid: int
    output: str

    def named(self, name):
        return [s for s in self.signals.named(name) if s.resource.get("process.pid") == self.pid]

    def points(self, name):
        ours = (p for p in self.signals.points if p.resource.get("process.pid") == self.pid)
        return [point for point in ours if point.name == name]

    def last(self, name):
        return self.points(name)[-1].value

    def phase_time(self, phase):
        points = self.points("training.phase.time")
        return [point.value for point in points if point.attributes["training.phase"] == phase][-1]

    @property
    def steps(self):
        return self.named("training.step")

    @property
    def shapes(self):
        return " ".join(shape(self.signals, step) for step in self.steps)

    @property
    def numbers(self):
        return [number(step) for step in self.steps]

    def column(self, name):
        """Its values in the step table."""
        for node in open_nodes(self.signals.folder):
            for index, origin in enumerate(node.summary.origins):
                if origin.attributes.get("process.pid") == str(self.pid):
                    rows = np.concatenate(list(node.rows("steps")))
                    return rows[rows["origin"] == index][name].tolist()
        return []

    def printed(self, word):
        lines = (line.partition(" ") for line in self.output.splitlines())
        return [float(value) for first, _, value in lines if first == word]


class Run:
    def __init__(self, folder, file, python=TORCH_PYTHON, flags=(), names=()):
        self._folder, self._command, self._only = folder, [python, JOBS / file], names
        flags = ("--trace", "all", *flags)
        self.done, self.signals = observe(
            folder, *self._command, folder / "seen", *names, flags=flags
        )
        self.names = sorted(path.stem for path in (folder / "seen").glob("*.status"))
        self.pids = [int(path.read_text()) for path in (folder / "seen").glob("*.pid")]

    def __call__(self, name, rank=0):
        files = self._folder / "seen"
        output = (files / f"{name}-{rank}.out").read_text()
        assert (files / f"{name}.status").read_text() == "0", output
        assert "otel-ascend:" not in output
        return Process(self.signals, int((files / f"{name}-{rank}.pid").read_text()), output)

    def unobserved(self):
        """What each scenario's first rank prints without us."""
        files = self._folder / "alone"
        subprocess.run([*self._command, files, *self._only], env=environment(), check=True)
        return {name: (files / f"{name}-0.out").read_text() for name in self.names}
