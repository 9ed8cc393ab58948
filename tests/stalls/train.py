"""A small job. `train.py FAULT [STYLE]` plants the fault on the last rank, at step 20."""

import ctypes
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

FAULT, STYLE = [*sys.argv[1:], "ddp"][:2]
PAUSE = float(os.environ.get("PAUSE", 600))
STEPS, AT = 40, 20


def is_chosen():
    return int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1


def read_shard():
    time.sleep(PAUSE)


def hold_gil():
    ctypes.PyDLL(None).sleep(int(PAUSE))


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)


def fail():
    raise ValueError(f"cannot parse the sample {os.environ.get('SAMPLE')} of this shard")


def segfault():
    ctypes.string_at(0)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def quit_early():
    os._exit(0)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS * 2

    def __getitem__(self, index):
        if STYLE == "worker" and is_chosen() and index == (AT - 1) * 2:
            globals()[FAULT]()
        return torch.ones(4)


def main():
    model = torch.nn.Linear(4, 1)
    if "RANK" in os.environ:
        place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        dist.init_process_group("gloo", os.environ.get("MEET_AT"), **place)
        if STYLE != "manual":
            model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loader = torch.utils.data.DataLoader(Samples(), 2, num_workers=int(STYLE == "worker"))
    for step, batch in enumerate(loader, 1):
        planted = is_chosen() and step == AT
        if planted and STYLE != "worker" and FAULT != "skip":
            globals()[FAULT]()
        if FAULT == "skip" and step == AT and not planted:
            dist.barrier()
        model(batch).mean().backward()
        for parameter in model.parameters() if STYLE == "manual" else ():
            dist.all_reduce(parameter.grad)
        optimizer.step()
        optimizer.zero_grad()


def as_rank(rank=None):
    if rank is not None:
        os.environ.update(RANK=str(rank), WORLD_SIZE=os.environ["FORK"])
    try:
        main()
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


if "FORK" in os.environ:  # Ranks that share one import of PyTorch start several times sooner.
    import torch._dynamo

    torch.multiprocessing.start_processes(as_rank, (), int(os.environ["FORK"]), start_method="fork")
else:
    as_rank()
