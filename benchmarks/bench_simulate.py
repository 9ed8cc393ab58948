"""A kernel's cost through `otel-ascend simulate`, beside the stock SDK, and the agent's memory.

The cost is the CPU time of the command and its agent, start-up included. The gRPC server runs in
this process and is not counted.
"""

import contextlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import stock_sdk

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.backend import Backend
from tests.support import CLI, cli, environment


class Sink(Backend):
    def _receive(self, request):
        request.body = b""  # a gigabyte of spans need not be kept
        return super()._receive(request)


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def simulate(ranks, steps, kernels, trace, env):
    """CPU seconds, and the peak memory of the agent."""
    sizes = ("--ranks", ranks, "--steps", steps, "--kernels", kernels, "--trace", trace)
    peak, before = 0, children_cpu()
    with tempfile.TemporaryDirectory() as out:
        command = [CLI, "simulate", *map(str, sizes), "--out", out]
        with psutil.Popen(command, env=environment(**env), stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with contextlib.suppress(psutil.Error, OSError, IndexError):
                    peak = max([peak, *map(peak_megabytes, process.children())])
                time.sleep(0.05)
        seconds = children_cpu() - before
        report = json.loads(cli("report", out, "--json").stdout)
    assert (process.returncode, report["dropped"]) == (0, 0)
    assert report["kernels"]["count"] == ranks * steps * kernels
    return seconds, peak


def main():
    stock = stock_sdk.kernel_cost()
    print(f"A kernel span by the stock SDK: {stock * 1e6:.1f} µs")
    print(f"{'Work':<18}{'Ranks x steps x kernels':<25}   CPU  µs each  vs SDK  Target  Agent MB")
    for work, trace, target, sizes in (
        ("Metrics only", "none", 100, (8, 2000, 2500)),
        ("Metrics only", "none", 100, (2, 400, 30_000)),
        ("Metrics only", "none", 100, (4, 20_000, 300)),
        ("Default traces", "auto", 100, (8, 2000, 2500)),
        ("Traced, to gRPC", "all", 25, (8, 200, 2500)),
        ("Traced, to gRPC", "all", 25, (2, 5000, 300)),
    ):
        with Sink("grpc") as backend:
            seconds, peak = simulate(*sizes, trace, backend.env)
        each = seconds / (sizes[0] * sizes[1] * sizes[2])
        print(
            f"{work:<18}{' x '.join(map(str, sizes)):<25}{seconds:5.1f}s{each * 1e6:9.3f}"
            f"{stock / each:7.0f}x{target:7}x{peak:10.0f}"
        )
    print("The agent's target is under 150 MB with 8 ranks.")


if __name__ == "__main__":
    main()
