"""Scores the findings on seeded runs whose faults are known.

    score_findings.py real|simulated|traceml [--tuning] [--rounds N] [--only NAME,...]

Thresholds were set on `--tuning`, which has other seeds and models than the scored runs.
`traceml` runs the peer on the real jobs, from the environment that --peer names.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent
CLI = str(Path(sys.executable).with_name("otel-ascend"))
JOB = str(HERE / "scoring/job.py")
ALL, CULPRIT = "all ranks", "the culprit"

# Name, the right kind, whom it is about, and what the case fixes.
REAL_FAULTS = [
    ("slow_read", "input_bound", ALL, {"workers": 2, "steps": 120, "onset": 40}),
    ("slow_decode", "input_bound", ALL, {"ranks": 1, "steps": 120, "onset": 40}),
    ("slow_shard", "straggler", CULPRIT, {"ranks": 2, "steps": 120, "onset": 40}),
    ("slow_rank", "straggler", CULPRIT, {"ranks": 2, "amount": 0.6}),
    ("slow_rank", "straggler", CULPRIT, {"ranks": 2, "amount": 0.1, "steps": 420, "onset": 30}),
    ("hang", "hang", CULPRIT, {"ranks": 2, "steps": 60, "onset": 40}),
    ("crash", "crash", CULPRIT, {"ranks": 2}),
    ("overflow", "overflow", CULPRIT, {"steps": 100}),
    ("spike", "loss_spike", CULPRIT, {"steps": 120, "ranks": 1}),
    ("garbage", "gc_pause", CULPRIT, {"steps": 120}),
    ("slow_checkpoint", "checkpoint_stall", CULPRIT, {"steps": 130, "culprit": 0}),
    ("contention", "cpu_contention", ALL, {"steps": 200}),
    ("leak", "memory_growth", CULPRIT, {"steps": 420, "onset": 20}),
    ("slower", "slowdown", ALL, {"amount": 1.2}),
    ("slow_link", "communication_bound", ALL, {"ranks": 2, "steps": 130}),
]
HABITS = ["warm_up", "uneven_batches", "evaluation", "noisy_machine", "checkpoints", "logging"]
REAL_HEALTHY = [(name, None, ALL, {"steps": 260}) for name in HABITS] + [
    (name, None, ALL, {"steps": 260, "ranks": 2}) for name in ("uneven_batches", "noisy_machine")
]
SIMULATED_FAULTS = [
    *("slow_device", "slow_link", "launch_bound", "slow_kernel", "overflow"),
    *("hang", "crash", "ecc_errors", "overheating"),
]
SIMULATED_HEALTHY = ["warm_up", "uneven_batches", "noisy_host", "uneven_batches", "noisy_host"]
# The peer's other verdicts, such as COMPUTE_BOUND, describe a job and do not claim a fault.
PEER_KINDS = {"INPUT_BOUND": "input_bound", "STRAGGLER": "straggler", "CREEP": "memory_growth"}


def run(command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def findings_in(out):
    found = json.loads(run([CLI, "report", out, "--json"], check=True).stdout)["findings"]
    return [(finding["kind"], finding["rank"]) for finding in found]


def peer_findings(peer, case, environment, folder):
    command = [peer / "bin/traceml", "run", JOB, "--nproc-per-node", case["ranks"]]
    run([*command, "--logs-dir", folder], env=environment | {"PEER": "1"}, cwd=folder)
    for path in Path(folder).rglob("final_summary.json"):
        verdict = json.loads(path.read_text())["primary_diagnosis"]
        kinds = [kind for word, kind in PEER_KINDS.items() if word in verdict["kind"]]
        rank = ((verdict.get("evidence") or {}).get("worst") or {}).get("rank")
        return [(kind, rank if kind == "straggler" else None) for kind in kinds]
    return []


def real(arguments, seed, folder_of):
    models = ("mlp", "conv") if arguments.tuning else ("transformer", "gru")
    for index, (name, kind, whom, fixed) in enumerate(REAL_FAULTS + REAL_HEALTHY):
        dice = random.Random(seed * 100 + index)
        case = {
            "name": name,
            "seed": seed,
            "model": dice.choice(models),
            "ranks": dice.choice((1, 2)),
        }
        case |= {"onset": dice.randint(55, 75), "amount": dice.uniform(0.8, 1.5)} | fixed
        case.setdefault("culprit", dice.randrange(case["ranks"]))
        if folder := folder_of(name):
            environment = os.environ | {"CASE": json.dumps(case), "OMP_NUM_THREADS": "1"}
            if arguments.set == "traceml":
                found = peer_findings(arguments.peer.absolute(), case, environment, folder)
            else:
                python = HERE.parent / ".venv-torch/bin/python"
                run([CLI, "run", "--out", folder, "--", python, JOB], env=environment)
                found = findings_in(folder)
            ranks = [case["culprit"]] if whom is CULPRIT else [None]
            yield case, kind, ranks + [0, None] * (case["ranks"] == 1), found


def simulated(arguments, seed, folder_of):
    for index, name in enumerate(SIMULATED_FAULTS + SIMULATED_HEALTHY):
        dice = random.Random(seed * 100 + index)
        ranks, kernels = dice.choice((2, 4, 8, 16, 64)), dice.choice((200, 600, 1200))
        steps = dice.randint(60, 160)
        if name in SIMULATED_FAULTS and (seed + index) % 20 == 0:
            ranks, kernels, steps = 1024, 200, 60
        if not (folder := folder_of(name)):
            continue
        case = {"name": name, "seed": seed, "ranks": ranks, "steps": steps, "kernels": kernels}
        if name in SIMULATED_FAULTS:
            sizes = ["--ranks", ranks, "--steps", steps, "--kernels", kernels, "--seed", seed]
            run([CLI, "simulate", *sizes, "--fault", name, "--trace", "none", "--out", folder])
            truth = json.loads(Path(folder, "ground_truth.json").read_text())
            yield case, truth["kind"], [truth["rank"]], findings_in(folder)
        else:
            script = HERE / "scoring/awkward_simulation.py"
            run([sys.executable, script, name, ranks, steps, seed, folder], check=True)
            yield case, None, [], findings_in(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=("real", "simulated", "traceml"))
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--rounds", type=int, help="Default: 3 of real jobs, 10 of simulated.")
    parser.add_argument("--only", type=lambda text: text.split(","))
    parser.add_argument("--peer", type=Path, default=HERE.parent / ".venv-peer")
    parser.add_argument("--keep", help="A folder for the recordings.")
    arguments = parser.parse_args()
    runs, rounds = (simulated, 10) if arguments.set == "simulated" else (real, 3)
    score = Counter()
    with tempfile.TemporaryDirectory() as scratch:

        def folder_of(name):
            wanted = name in (arguments.only or [name])
            return wanted and tempfile.mkdtemp(prefix=f"{name}-", dir=arguments.keep or scratch)

        for seed in range(arguments.rounds or rounds):
            for case, kind, ranks, found in runs(
                arguments, seed + 2000 * (not arguments.tuning), folder_of
            ):
                hit = any(each == kind and rank in ranks for each, rank in found)
                right = hit if kind else not found
                score.update(faulty=bool(kind), hits=hit, findings=len(found))
                score.update(healthy=not kind, alarms=bool(found and not kind))
                mark = "ok  " if right and len(found) <= 1 else "MISS"
                print(mark, json.dumps(case), found, flush=True)
    print(
        f"Right kind and rank in {score['hits']} of {score['faulty']} faulty runs; "
        f"precision {score['hits']}/{score['findings']}; "
        f"findings in {score['alarms']} of {score['healthy']} healthy runs"
    )


if __name__ == "__main__":
    main()
