"""What live kernels cost: 8 ranks launch 50,000 a second each through the stand-in MSPTI.

The stand-in plays runtime and device, and its own work is not ours. So the same job also runs
with a subscriber that throws every buffer away, and the difference is charged to probe and shim.
Only the steady state counts: each rank warms up for a second, and the agent is timed with them.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import stock_sdk

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.bridge.install import build_cann
from tests.support import CLI, cli, environment

RANKS, RATE, SECONDS = 8, 50_000, 8
JOB = """
import contextlib, os, sys, time, cann, otel_ascend
rate, per_step, distinct, seconds = map(int, sys.argv[1:5])
observed = "OTEL_ASCEND_SESSION" in os.environ
step = otel_ascend.step if observed else contextlib.nullcontext
if not observed:
    cann.subscribe()
names = cann.name_table([f"Op{n % 60}x_{n:032x}_high_performance_2100" for n in range(distinct)])
launch, period = cann.kernels, per_step / rate

def train(steps):
    began = time.monotonic()
    for number in range(1, steps + 1):
        with step():
            launch(names, distinct, per_step, 10**9 // rate * 9 // 10)
            time.sleep(max(0, began + number * period - time.monotonic()))

train(1)
os.write(1, b"ready\\n")
os.read(0, 1)
train(rate // per_step)
os.write(1, b"warm\\n")
cpu, wall = time.process_time(), time.monotonic()
train(seconds * rate // per_step)
os.write(1, f"{time.process_time() - cpu} {time.monotonic() - wall}\\n".encode())
"""
LAUNCHER = f'exec 3<&0; for r in $(seq 0 {RANKS - 1}); do RANK=$r "$@" <&3 & done; wait'


def agent_of(process):
    return next((p for p in process.children() if "cli.agent" in " ".join(p.cmdline())), None)


def play(prefix, per_step, names, env):
    """Shares of one core for the ranks and the agent, kernels a second, and the agent's peak MB."""
    job = [sys.executable, "-c", JOB, *map(str, (RATE, per_step, names, SECONDS))]
    command = [*prefix, "sh", "-c", LAUNCHER, "sh", *job]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with psutil.Popen(command, env=environment(**env), text=True, **pipes) as process:

        def lines():
            return [process.stdout.readline() for _ in range(RANKS)]

        lines()
        process.stdin.close()
        lines()
        agent, agent_share, megabytes = prefix and agent_of(process), 0, 0
        began, before = time.monotonic(), sum(agent.cpu_times()[:2]) if agent else 0
        cpu, wall = zip(*(map(float, line.split()) for line in lines()), strict=True)
        if agent:
            agent_share = (sum(agent.cpu_times()[:2]) - before) / (time.monotonic() - began)
            status = Path(f"/proc/{agent.pid}/status").read_text()
            megabytes = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    return sum(cpu) / SECONDS, agent_share, RATE * SECONDS / max(wall), megabytes


def main():
    stock = stock_sdk.kernel_cost() * RANKS * RATE
    print(f"{RANKS} ranks x {RATE:,} kernels/s. As spans by the stock SDK: {stock:.0%} of a core.")
    print("Kernels a step   Names  Reached/s  Stand-in  Probe+shim  Agent  Ours  Dropped  Agent MB")
    with tempfile.TemporaryDirectory() as folder:
        env = build_cann(Path(folder, "cann"))
        for per_step, names in ((500, 100), (5000, 1000), (25_000, 25_000)):
            out = Path(folder, f"out{per_step}")
            run = [CLI, "run", "--device-trace", "kernels", "--out", out, "--"]
            bare, _, _, _ = play([], per_step, names, env)
            ranks, agent, rate, megabytes = play(run, per_step, names, env)
            report = json.loads(cli("report", out, "--json").stdout)
            launched = RANKS * (per_step + (SECONDS + 1) * RATE)
            assert report["kernels"]["count"] + report["dropped"] == launched
            print(
                f"{per_step:14,}{names:8,}{rate:11,.0f}{bare:10.1%}{ranks - bare:12.1%}"
                f"{agent:7.1%}{ranks - bare + agent:6.1%}{report['dropped']:9}{megabytes:10.0f}"
            )
    print("Targets: ours under 20% of one core, none dropped, the agent under 150 MB.")


if __name__ == "__main__":
    main()
