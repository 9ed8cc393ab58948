"""Ten million steps and a billion kernels through one agent, and then `report` on the result.

Also times `report` on 1,024 ranks. The kernels are simulated.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

CLI = str(Path(sys.executable).with_name("otel-ascend"))
MB = 1 << 20


def simulate(out, ranks, steps, kernels, *flags):
    sizes = ("--ranks", ranks, "--steps", steps, "--kernels", kernels)
    command = [CLI, "simulate", *map(str, sizes), "--out", out, *flags]
    return psutil.Popen(command, stderr=subprocess.DEVNULL)


def state(process, out):
    [agent] = process.children()
    summary = json.loads(next(out.rglob("summary.json")).read_bytes())
    disk = sum(path.stat().st_size for path in out.rglob("*.*"))
    steps = sum(origin["steps"] for origin in summary["origins"])
    return steps, agent.memory_info().rss // MB, agent.num_fds(), len(summary["series"]), disk // MB


def endure(out, steps):
    print(f"{'steps':>12}{'agent MB':>12}{'descriptors':>12}{'series':>12}{'disk MB':>12}")
    due = steps // 10
    with simulate(
        out, 8, steps // 8, 100, "--trace-every", "50", "--fault", "slow_device"
    ) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, ValueError, StopIteration):
                if (now := state(process, out))[0] >= due:
                    print("".join(f"{value:12,}" for value in now), flush=True)
                    due += steps // 10
            time.sleep(0.5)
    report = json.loads(subprocess.check_output([CLI, "report", out, "--json"]))
    found = [finding["kind"] for finding in report["findings"]]
    print(f"{report['steps'] * 8:,} steps, {report['kernels']['count']:,} kernels; {found}")


def time_reports(title, out):
    for flags in ([], ["--json"], ["--html", "page"], ["--perfetto", "trace"], ["--baseline", out]):
        began, quiet = (
            time.monotonic(),
            {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL},
        )
        process = subprocess.Popen([CLI, "report", out, *flags], cwd=out, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        name = f"{title}: report {flags[0] if flags else ''}"
        print(
            f"{name:44}{time.monotonic() - began:6.1f} s{usage.ru_maxrss // 1024:6} MB", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000_000, help="Of 8 ranks together.")
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder:
        endure(long := Path(folder, "long"), steps)
        time_reports("full size", long)
        simulate(wide := Path(folder, "wide"), 1024, 1000, 100, "--fault", "slow_device").wait()
        time_reports("1,024 ranks, 1M steps", wide)
    print("Target for report: under 10 s and 1 GB.")


if __name__ == "__main__":
    main()
