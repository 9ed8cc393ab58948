"""Trains on a real GPU that is kept busy, and prints the steps in which the host waited for it.

Each step first queues a long sleep. If that is over when the step ends, somebody waited.
"""

import math
from pathlib import Path

import torch
from scenarios import main, scenario
from torch import nn
from torch.utils.data import DataLoader

STEPS = 30
SLEEP_CYCLES = 400_000_000  # about 0.2 s
CATCH_UP_EVERY = 3  # steps, lest the launch queue fill and block


def network():
    return nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 1)).cuda()


def run(step, spoilt=None):
    rows = torch.randn(STEPS, 8, 64)
    if spoilt:
        rows[spoilt - 1] = math.inf
    waited, losses = [], []
    for number, batch in enumerate(DataLoader(rows.flatten(0, 1), 8, pin_memory=True), 1):
        torch.cuda._sleep(SLEEP_CYCLES)
        slept = torch.cuda.current_stream().record_event()
        losses.append(step(batch.cuda(non_blocking=True)).detach().clone())
        if slept.query():
            waited.append(number)
        if number % CATCH_UP_EVERY == 0:
            torch.cuda.synchronize()
    print("waited", waited)
    for loss in losses:
        print("loss", loss.item())


def stepper(model, dtype=None, scaling=False, clipping=True, **options):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, **options)
    scaler = torch.amp.GradScaler(init_scale=8.0, enabled=scaling)

    def step(batch):
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype, enabled=dtype is not None, cache_enabled=False):
            loss = model(batch).abs().mean()
        scaler.scale(loss).backward()
        if clipping:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        return loss

    return step


@scenario
def plain():
    run(stepper(network()))


@scenario
def bfloat16():
    run(stepper(network(), torch.bfloat16))


@scenario
def scaled():
    run(stepper(network(), torch.float16, scaling=True), spoilt=11)


@scenario
def overflow():
    run(stepper(network()), spoilt=11)


@scenario
def data_parallel():
    torch.distributed.init_process_group(
        "nccl", Path("nccl").absolute().as_uri(), rank=0, world_size=1
    )
    run(stepper(nn.parallel.DistributedDataParallel(network())))
    torch.distributed.destroy_process_group()


@scenario
def compiled():
    run(stepper(torch.compile(network())))


@scenario
def captured():
    step, given = stepper(network(), capturable=True), torch.randn(8, 64).cuda()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step(given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = step(given)
    run(lambda batch: (given.copy_(batch), graph.replay(), loss)[-1])


main()
