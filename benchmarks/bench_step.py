"""What observing adds to a PyTorch job: to a step, to its memory and to its start.

The stock SDK is timed twice. Within the loop it meets the same cold caches as our hooks do.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
import stock_sdk

ROOT = Path(__file__).parent.parent
JOB = [ROOT / ".venv-frameworks/bin/python", "-W", "ignore", ROOT / "benchmarks/step_job.py"]
RUN = [Path(sys.executable).with_name("otel-ascend"), "run", "--"]
LOOPS = ("by_hand", "plain", "many_modules", "accelerate", "trainer", "lightning")
STEPS, STEADY_STEPS = 4000, 20_000
CHILDREN = """
import os, subprocess, sys
def cost(environment):
    child = subprocess.Popen([sys.executable, "-c", "pass"], env=environment)
    return sum(os.wait4(child.pid, 0)[2][:2])
pairs = [(cost(None), cost({**os.environ, "PYTHONPATH": ""})) for _ in range(30)]
print(min(ours for ours, _ in pairs) - min(bare for _, bare in pairs))
"""


def start(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(list(map(str, command)), text=True, **pipes)


def on_the_training_thread():
    lines = start(*RUN, *JOB, STEPS, *LOOPS).communicate()[0].splitlines()
    return {row["loop"]: row for row in (json.loads(x) for x in lines if x.startswith('{"loop'))}


def steady(*launcher):
    """The job's memory, and the CPU time that a step takes outside the training thread."""
    run, spent = start(*launcher, *JOB, STEADY_STEPS, "steady"), []
    for _ in ("warm", "done"):
        state = json.loads(run.stdout.readline())
        time.sleep(1.5)  # for the agent to catch up
        family = psutil.Process(run.pid).children()
        agents = [child for child in family if "otel_ascend.cli.agent" in " ".join(child.cmdline())]
        spent.append(state["other_threads"] + sum(sum(a.cpu_times()[:2]) for a in agents))
        print(file=run.stdin, flush=True)
    run.communicate()
    return state["resident"], (spent[1] - spent[0]) / STEADY_STEPS


def time_to_start(*launcher):
    begin = time.monotonic()
    run = start(*launcher, JOB[0], "-c", "import time; print(time.monotonic())")
    return float(run.communicate()[0]) - begin


def main():
    alone, loops = stock_sdk.step_cost(), on_the_training_thread()
    within = loops.pop("by_hand")["added"]
    print(f"stock SDK: {alone * 1e6:.0f} us a step by itself, {within * 1e6:.0f} us in the loop")

    def show(title, cost, target):
        shares = f"1/{alone / max(cost, 1e-9):.0f} and 1/{within / max(cost, 1e-9):.0f}"
        print(f"{title:44} {cost * 1e6:6.1f} us  {shares} of those  (target 1/{target})")

    for name, row in loops.items():
        show(f"training thread, {name} ({row['bare'] * 1e6:.0f} us step)", row["added"], 20)
    # PyTorch's own memory differs by 5 MB between processes.
    resident, elsewhere = map(median, zip(*(steady(*RUN) for _ in range(3)), strict=True))
    bare_resident = median(steady()[0] for _ in range(3))
    show("probe and agent, plain", loops["plain"]["added"] + elsewhere, 5)
    print(f"{'memory in the job':44} {(resident - bare_resident) / 1e6:6.1f} MB  (target 5)")
    delay = min(time_to_start(*RUN) for _ in range(5)) - min(time_to_start() for _ in range(5))
    print(f"{'delay of the start, wall time':44} {delay * 1e3:6.1f} ms  (target 200)")
    child = float(start(*RUN, JOB[0], "-c", CHILDREN).communicate()[0])
    print(f"{'added to an unrelated Python child':44} {child * 1e3:6.1f} ms  (target 10)")


os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    main()
