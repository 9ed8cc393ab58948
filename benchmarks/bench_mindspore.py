"""CPU time that the probe adds to a MindSpore step on the training thread, beside the stock SDK."""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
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
        job = [python, HERE / "mindspore_job.py", loop, str(steps), sysconfig.get_path("purelib")]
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
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    options = parser.parse_args()
    titles = ("bare", "added", "SDK in loop", "ratio", "SDK alone", "ratio")
    print(f"{'A step, CPU µs':<20}" + "".join(f"{title:>12}" for title in titles))
    for loop in options.loops:
        cost = measure(options.python, loop, options.steps)
        row = [cost["bare"] * 1e6, cost["added"] * 1e6]
        for sdk in (cost["sdk"], stock_sdk.step_cost()):
            row += [sdk * 1e6, sdk / cost["added"]]
        print(f"{LOOPS[loop]:<20}" + "".join(f"{value:>12.1f}" for value in row), flush=True)
    print("Target: at most 1/20 of five hand-written SDK spans and histograms.")


if __name__ == "__main__":
    main()
