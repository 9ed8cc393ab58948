"""What each way of starting costs: the commands on tiny inputs, and a job's first instruction."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLI = str(Path(sys.executable).with_name("otel-ascend"))
INSTRUMENT = str(Path(sys.executable).with_name("opentelemetry-instrument"))
STEPS = """
import time, otel_ascend
{}
for _ in range(3):
    began = time.thread_time()
    for _ in range(2000):
        with otel_ascend.step():
            pass
    cost = (time.thread_time() - began) / 2000
    time.sleep(0.5)
print(cost)
"""


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def wall(*command):
    times = []
    for _ in range(5):
        began = time.monotonic()
        run(*command)
        times.append(time.monotonic() - began)
    return min(times)


def main():
    for words in (
        ["--help"],
        ["run", "--help"],
        ["run", "--", "true"],
        ["simulate", "--steps", "5", "--run-id", "small", "--out", "small"],
        ["report", "small"],
        ["report", "small", "--html", "page"],
    ):
        print(f"{' '.join(words[:4]):32}{wall(CLI, *words):6.2f} s")
    for title, launcher, start in (
        ("run", [CLI, "run", "--"], ""),
        ("opentelemetry-instrument", [INSTRUMENT], ""),
        ("instrument()", [], "otel_ascend.instrument()"),
    ):
        cost = float(run(*launcher, sys.executable, "-c", STEPS.format(start)))
        print(f"a step() under {title:26}{cost * 1e6:5.1f} us")


os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    main()
