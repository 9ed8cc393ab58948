"""Runs each of a file's scenarios in a forked process, so that all share one slow import.

`FILE FOLDER [NAME...]` leaves NAME-RANK.out and NAME-RANK.pid in the folder.
"""

import multiprocessing
import os
import sys
from pathlib import Path

import torch

_scenarios = {}


def scenario(function=None, ranks=1):
    if function is None:
        return lambda function: scenario(function, ranks)
    _scenarios[function.__name__] = function, ranks
    return function


def _enter(function, rank, ranks):
    name = f"{function.__name__}-{rank}"
    Path(f"{name}.pid").write_text(str(os.getpid()))
    output = os.open(f"{name}.out", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    torch.manual_seed(rank)
    if ranks > 1:
        store = Path(f"{function.__name__}.store").absolute().as_uri()
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=ranks)
    function()
    if ranks > 1:
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def main():
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    fork = multiprocessing.get_context("fork")
    for name in sys.argv[2:] or _scenarios:
        function, ranks = _scenarios[name]
        group = [fork.Process(target=_enter, args=(function, r, ranks)) for r in range(ranks)]
        for process in group:
            process.start()
        for process in group:
            process.join()
        Path(f"{name}.status").write_text(str(max(abs(process.exitcode) for process in group)))
