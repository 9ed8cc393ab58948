"""CPU time that the probe adds to a MindSpore step on the training thread, beside the stock SDK."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import stock_sdk

HERE = Path(__file__).resolve().parent
LOOPS = {
    "custom": "custom loop, eager",
    "jit": "custom loop, jit",
    "model": "Model.train, eager",
    "model_graph": "Model.train, graph",
}


def measure(python, loop, steps):
    with tempfile.TemporaryDirectory() as out:
        run = [sys.executable, "-m", "otel_ascend", "run", "--out", out, "--"]
        job = [python, HERE / "mindspore_job.py", loop, str(steps)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [*run, *job], env=environment, cwd=out, capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=HERE.parent / ".venv-mindspore/bin/python")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    options = parser.parse_args()
    print(f"{'A step, CPU µs':<20}{'bare':>8}{'added':>8}{'SDK':>8}{'SDK / added':>13}")
    for loop in options.loops:
        cost, sdk = measure(options.python, loop, options.steps), stock_sdk.step_cost()
        columns = "".join(f"{value * 1e6:>8.1f}" for value in (cost["bare"], cost["added"], sdk))
        ratio = f"{sdk / cost['added']:.0f}" if cost["added"] > 0 else "in the noise"
        print(f"{LOOPS[loop]:<20}{columns}{ratio:>13}", flush=True)
    print("Target: at most 1/20 of five hand-written SDK spans and histograms.")


if __name__ == "__main__":
    main()
