"""Times `otel-ascend import` beside the stock SDK, `json.load` and msprof-analyze, in CPU seconds.

The 1 GB trace needs 3 GB of disk, and `json.load` about 7 GB of memory; `--scale` shrinks both.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from captures import KERNELS_PER_STEP, write_kernel_details, write_rank, write_trace
from stock_sdk import kernel_cost

CLI = Path(sys.executable).with_name("otel-ascend")
TRACE_STEPS_PER_GB = 85


def cost(*command):
    """CPU seconds, the system's share of them, and peak megabytes of a command and its children."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OTEL_")}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(process.args)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_stime, usage.ru_maxrss / 1024


def import_cost(path, kernels):
    out = path.with_name("recording")
    spent = cost(CLI, "import", "--out", out, path)
    report = subprocess.run([CLI, "report", "--json", out], capture_output=True, check=True)
    if json.loads(report.stdout)["kernels"]["count"] != kernels:
        sys.exit(f"the recording of {path} lacks kernels")
    shutil.rmtree(out)
    return spent


def show(work, spent, peer="", target=""):
    print(
        f"{work:<34}{spent[0]:>7.2f}{spent[1]:>8.2f}{spent[2]:>6.0f}  {peer:<38}{target}",
        flush=True,
    )


def kernel_rows(folder, scale):
    path = folder / "kernel_details.csv"
    for steps in (round(40 * scale) or 1, round(400 * scale)):
        write_kernel_details(path, steps)
        rows = steps * KERNELS_PER_STEP
        spent = import_cost(path, rows)
        sdk = kernel_cost() * rows
        target = "10x" if rows >= 10**6 else ""
        show(
            f"{rows:,} kernel rows", spent, f"stock SDK {sdk:.1f} s: {sdk / spent[0]:.1f}x", target
        )
    path.unlink()


def trace(folder, scale):
    path = folder / "trace_view.json"
    for share in (0.1, 1):
        steps = round(TRACE_STEPS_PER_GB * share * scale) or 1
        write_trace(path, steps)
        spent = import_cost(path, steps * KERNELS_PER_STEP)
        code = "import json, os, sys; events = json.load(open(sys.argv[1])); os._exit(0)"
        parse, *_ = cost(sys.executable, "-c", code, path)
        size = path.stat().st_size / 1e6
        peer = f"json.load {parse:.1f} s: {parse / spent[0]:.1f}x"
        show(f"{size:,.0f} MB trace_view.json", spent, peer, "2x, 500 MB" if size > 900 else "")
    path.unlink()


def cluster(folder, peer, ranks=8, steps=2):
    job = folder / "job"
    for rank in range(ranks):
        write_rank(job, rank, steps)
    spent = import_cost(job, ranks * steps * KERNELS_PER_STEP)
    text = "msprof-analyze not found; see --help"
    if peer:
        theirs, *_ = cost(peer, "cluster", "-d", job, "-o", folder / "analysis", "-m", "all")
        if not list(folder.glob("analysis/*/cluster_step_trace_time.csv")):
            sys.exit("msprof-analyze gave no breakdown")
        text = f"msprof-analyze {theirs:.1f} s: {theirs / spent[0]:.1f}x"
    show(f"{ranks} ranks, full text export", spent, text, "2x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the large inputs' size")
    parser.add_argument(
        "--msprof-analyze",
        default=shutil.which(
            "msprof-analyze", path=Path(__file__).parent.parent / ".venv-peer/bin"
        ),
        help="the command of PyPI's msprof-analyze; default: the one that `make bench` installs",
    )
    arguments = parser.parse_args()
    print(f"{'import of':<34}{'CPU s':>7}{'system':>8}{'MB':>6}  {'peer':<38}target")
    with tempfile.TemporaryDirectory() as name:
        kernel_rows(Path(name), arguments.scale)
        trace(Path(name), arguments.scale)
        cluster(Path(name), arguments.msprof_analyze)


if __name__ == "__main__":
    main()
