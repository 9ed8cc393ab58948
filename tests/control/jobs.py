"""Jobs that the test steers while they run."""

import contextlib
import subprocess
import textwrap

from tests.support import CLI, environment, recorded, script, wait_until

# `allowed` holds the last step that the job may take, and `taken` the last that it took.
PACED = """
import os, time
from pathlib import Path

def paced(pause=0.0):
    number = 0
    while True:
        allowed = Path("allowed").read_text()
        if allowed == "stop":
            return
        if number < int(allowed):
            number += 1
            yield number
            Path(f"taken{os.getpid()}").write_text(str(number))
            os.replace(f"taken{os.getpid()}", "taken")
        time.sleep(pause or 0.002)
"""
PLAIN = """
import otel_ascend
from paced import paced

for number in paced():
    with otel_ascend.step():
        with otel_ascend.span("fetch", domain="Request"):
            with otel_ascend.span("evict", domain="KVCache"):
                pass
        with otel_ascend.span("plain"):
            pass
"""


class Job:
    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"
        self.allow(0)

    def allow(self, steps):
        (self.folder / "allowed.new").write_text(str(steps))
        (self.folder / "allowed.new").replace(self.folder / "allowed")

    def taken(self):
        return int(path.read_text()) if (path := self.folder / "taken").exists() else 0

    def run_to(self, steps):
        self.allow(steps)
        wait_until(lambda: self.taken() >= steps or self.process.poll() is not None)
        assert self.taken() >= steps, self.said()

    def said(self):
        return (self.folder / "stderr").read_text()

    def edit(self, name, content, answer):
        """Saves a file, and gives the line in which the agent answers."""
        before = len(self.said())
        (self.folder / name).write_text(textwrap.dedent(content))
        lines = lambda: [x for x in self.said()[before:].splitlines() if answer in x]  # noqa: E731
        return wait_until(lines)[0]

    def await_agent(self, steps):
        """Until the agent has read that many steps, and so knows where the job rests."""
        summaries = lambda: [p.read_text() for p in self.out.glob("*/summary.json")]  # noqa: E731
        wait_until(lambda: any(f'"last_step":{steps},' in text for text in summaries()))

    def finish(self):
        self.allow("stop")
        assert self.process.wait(120) == 0, self.said()
        assert "failed" not in self.said()
        return recorded(self.out)


@contextlib.contextmanager
def running(folder, source, *command, flags=(), env=None):
    script(folder, PACED, "paced.py")
    job = Job(folder)
    with (folder / "stderr").open("w") as stderr, (folder / "stdout").open("w") as stdout:
        job.process = subprocess.Popen(
            [CLI, "run", "--out", job.out, *flags, "--", *command, script(folder, source)],
            cwd=folder,
            env=environment(**env or {}),
            stderr=stderr,
            stdout=stdout,
        )
    try:
        yield job
    finally:
        job.process.terminate()
        job.process.wait()


def traced(signals, rank=None):
    return [s.attributes["training.step.number"] for s in signals.named("training.step", rank)]


def trace_of(signals, number, rank=None):
    [root] = [
        span
        for span in signals.named("training.step", rank)
        if span.attributes["training.step.number"] == number
    ]
    return [span for span in signals.spans if span.trace == root.trace and span is not root]
