"""Starting MindSpore takes seconds, so one job trains in many ways and says when each ran."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from otel_ascend.otlp.tables import read_rows
from tests.support import MINDSPORE_PYTHON, observe

JOBS = Path(__file__).with_name("jobs")


def printed(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def run(folder, job, *arguments):
    """The finished command, its signals, and each way's steps and evaluations by its name."""
    command = (MINDSPORE_PYTHON, JOBS / job, *arguments)
    done, signals = observe(folder, *command, flags=["--trace", "all"], cwd=folder)
    [manifest] = signals.folder.rglob("manifest.json")
    rows = np.concatenate(list(read_rows(manifest.parent, "steps")))
    ways = {}
    for way in printed(done.stdout):

        def within(name, way=way):
            return [span for span in signals.named(name) if way["start"] < span.start < way["end"]]

        steps = within("training.step")
        phases = [
            [span.name.removeprefix("training.") for span in signals.children(s)] for s in steps
        ]
        ways[way["name"]] = SimpleNamespace(
            **way,
            steps=steps,
            phases=[" ".join(names) for names in phases],
            evaluations=within("training.evaluation"),
            rows=rows[(way["start"] < rows["start_ns"]) & (rows["start_ns"] < way["end"])],
        )
    return done, signals, ways
