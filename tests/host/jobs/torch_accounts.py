"""Trains from one loader of each kind, and prints what the kernel accounts to its workers."""

import json
import multiprocessing.forkserver
import os
import subprocess
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset


class Burning(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        end = time.thread_time() + 0.004
        while time.thread_time() < end:
            sum(range(2000))
        return torch.ones(4)


class Forked(Burning): ...


class Spawned(Burning): ...


class Served(Burning): ...


class Persistent(Burning): ...


def reaped(pid):
    with open(f"/proc/{pid}/stat") as file:
        return sum(map(int, file.read().rpartition(")")[2].split()[13:15])) / 100


def train(dataset, epochs, reaper=None, **options):
    before = reaped(reaper or os.getpid())
    loader = DataLoader(dataset, batch_size=2, **options)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
    del loader
    kernel[f"DataLoader({type(dataset).__name__})"] = reaped(reaper or os.getpid()) - before


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    kernel = {}
    train(Forked(), 15, num_workers=2)
    subprocess.run([sys.executable, "-c", "sum(range(20_000_000))"])  # no worker
    train(Persistent(), 40, num_workers=2, persistent_workers=True)
    train(Spawned(), 1, num_workers=1, multiprocessing_context="spawn")
    multiprocessing.set_forkserver_preload(["torch"])
    multiprocessing.forkserver.ensure_running()
    server = multiprocessing.forkserver._forkserver._forkserver_pid
    train(Served(), 10, server, num_workers=2, multiprocessing_context="forkserver")
    print(json.dumps({"stages": kernel, "own": time.process_time()}))
