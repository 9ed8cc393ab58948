"""A real PyTorch job with one planted fault or harmless habit, chosen by the variable CASE."""

import contextlib
import gc
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn

DEFAULTS = {"model": "mlp", "ranks": 1, "culprit": 0, "steps": 160, "onset": 70, "seed": 0}
case = SimpleNamespace(**DEFAULTS | {"amount": 1.0, "workers": 0} | json.loads(os.environ["CASE"]))
WIDTH, LENGTH, BATCH = 64, 24, 32
step_s = 0.02  # measured before the onset, so that a fault is sized to the machine
BURNER = """
import os, sys, time
parent, (busy, rest) = os.getppid(), map(float, sys.argv[1:])
while os.getppid() == parent:
    until = time.monotonic() + busy
    while time.monotonic() < until: pass
    time.sleep(rest)
"""


def planted(name, step=None, rank=None):
    return (
        case.name == name and (step is None or step >= case.onset) and rank in (None, case.culprit)
    )


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.extra_s = 0.0
        self.body = {
            "mlp": lambda: nn.Sequential(
                nn.Linear(WIDTH, 512), nn.GELU(), nn.Linear(512, 512), nn.Linear(512, WIDTH)
            ),
            "conv": lambda: nn.Sequential(
                nn.Conv1d(LENGTH, 160, 5, padding=2),
                nn.BatchNorm1d(160),
                nn.Conv1d(160, 160, 3, padding=1),
                nn.Conv1d(160, LENGTH, 1),
            ),
            "transformer": lambda: nn.TransformerEncoder(
                nn.TransformerEncoderLayer(WIDTH, 4, 256, 0.0, batch_first=True), 2
            ),
            "gru": lambda: nn.GRU(WIDTH, WIDTH, 2, batch_first=True),
        }[case.model]()
        self.head = nn.Linear(WIDTH, 4)

    def forward(self, inputs):
        spin(self.extra_s)
        hidden = self.body(inputs)
        return self.head((hidden[0] if case.model == "gru" else hidden).mean(1))


class Batches(torch.utils.data.Dataset):
    def __init__(self, rank):
        self.rank = rank

    def __len__(self):
        return case.steps

    def __getitem__(self, index):
        step, size = index + 1, BATCH
        if planted("slow_read", step) or planted("slow_shard", step, self.rank):
            time.sleep(0.04 * case.amount * max(case.workers, 1))
        if planted("slow_decode", step):
            spin(0.04 * case.amount)
        if planted("uneven_batches"):
            size = random.Random(case.seed * 7919 + step * 13 + self.rank).randint(12, 52)
        inputs = torch.randn(size, LENGTH, WIDTH)
        return inputs, inputs[:, :, :4].mean(1).argmax(1)


class SlowDisk:
    def __reduce__(self):
        time.sleep(0.45 * case.amount)
        return int, ()


def burn(count, busy, rest):
    for _ in range(count):
        subprocess.Popen([sys.executable, "-S", "-c", BURNER, str(busy), str(rest)])


def disturb_before(step, rank, net, hoard):
    mine = rank == case.culprit
    if planted("warm_up") and step <= 8:
        time.sleep(1.5 if step == 1 else 0.3 / step)
    if planted("noisy_machine") and step == 1 and rank == 0:
        burn(1, 0.3, 0.5)
        burn(1, 0.15, 0.9)
    if planted("contention") and step == case.onset and rank == 0:
        burn(3 * len(os.sched_getaffinity(0)), 0.5, 0)
    if planted("slow_rank", step, rank) or planted("slower", step):
        net.extra_s = step_s * case.amount
    if planted("leak", step, rank):
        hoard.append(torch.ones(int(case.amount * 1e6)))
    if planted("garbage", step, rank):
        if not hoard:
            hoard.extend([index] for index in range(400_000))
        if step % 4 == 0:
            gc.collect()
    if mine and step == case.onset:
        if planted("hang"):
            time.sleep(17)
        if planted("crash"):
            raise RuntimeError("planted")


def disturb_after(step, rank, net, folder):
    if planted("slow_link", step):
        dist.all_reduce(torch.empty(int(12e6 * case.amount)))
    if planted("slow_checkpoint", step, rank) and step % 15 == 0:
        torch.save([net.state_dict(), SlowDisk()], f"{folder}/model.pt")
    if planted("checkpoints") and rank == 0 and step % 25 == 0:
        torch.save(net.state_dict(), f"{folder}/model.pt")
    if planted("logging") and rank == 0 and step % 10 == 0:
        time.sleep(0.02)
    if planted("evaluation") and step % 30 == 0:
        net.eval()
        with torch.no_grad():
            for _ in range(40):
                net(torch.randn(BATCH, LENGTH, WIDTH))
        net.train()


def train(rank):
    global step_s
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(case.ranks))
    torch.set_num_threads(1)
    torch.manual_seed(case.seed + rank)
    model = net = Net()
    if case.ranks > 1:
        dist.init_process_group(
            "gloo", os.environ.get("RENDEZVOUS"), rank=rank, world_size=case.ranks
        )
        model = nn.parallel.DistributedDataParallel(net)
    each_step = contextlib.nullcontext
    if os.environ.get("PEER"):  # TraceML needs these edits to see a plain loop
        import traceml_ai

        traceml_ai.init(mode="auto")
        each_step = lambda: traceml_ai.trace_step(model)  # noqa: E731
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    loader = torch.utils.data.DataLoader(Batches(rank), None, num_workers=case.workers)
    hoard, times = [], []
    with tempfile.TemporaryDirectory() as folder:
        for step, (inputs, labels) in enumerate(loader, 1):
            with each_step():
                began = time.thread_time()
                disturb_before(step, rank, net, hoard)
                if planted("overflow", step, rank) and step == case.onset:
                    inputs[0, 0, 0] = float("inf")
                loss = nn.functional.cross_entropy(model(inputs), labels)
                if planted("spike", step, rank) and step < case.onset + 3:
                    loss = loss * 30
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                disturb_after(step, rank, net, folder)
            if step < case.onset:
                times.append(time.thread_time() - began)
                step_s = sorted(times)[len(times) // 2]
    if case.ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    if "RANK" in os.environ or case.ranks == 1:
        train(int(os.environ.get("RANK", 0)))
    else:
        with tempfile.TemporaryDirectory() as meeting:
            os.environ["RENDEZVOUS"] = f"file://{meeting}/store"
            torch.multiprocessing.start_processes(train, nprocs=case.ranks, start_method="fork")
