"""Two ranks that print their losses and exit with 3. `train.py [TROUBLE]` adds to each step."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch._dynamo  # before the fork, so that the ranks share its slow import
import torch.distributed as dist

STEPS = 30
SESSION = os.environ.get("OTEL_ASCEND_SESSION")


def signal_agent(number):
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if SESSION.encode() in command.read_bytes():
                os.kill(int(command.parent.name), number)


def kill_agent(step):
    if step % 8 == 0:
        signal_agent(signal.SIGKILL)


def stop_agent(step):
    signal_agent(signal.SIGSTOP)


def crash_agent(step):
    if step == 5:
        Path(SESSION, "agent.orders").write_text("no agent can start from this")
        signal_agent(signal.SIGKILL)


def fill(step):
    if step == 5:
        with contextlib.suppress(OSError), open(os.environ["FILLER"], "wb", 0) as filler:
            while True:
                filler.write(bytes(4096))


def fork(step):
    for _ in range(34):
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)


def train(rank, store):
    torch.manual_seed(rank)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer, losses = torch.optim.Adam(model.parameters()), []
    batches = torch.utils.data.DataLoader(torch.randn(STEPS * 4, 8), 4, shuffle=True)
    for step, batch in enumerate(batches, 1):
        if rank == 0 and sys.argv[1:] and not sys.argv[1].startswith("-"):
            globals()[sys.argv[1]](step)
        optimizer.zero_grad()
        (loss := model(batch).square().mean()).backward()
        optimizer.step()
        losses.append(loss.item().hex())
        time.sleep(0.08)
    for turn in range(2):
        if turn == rank:
            print(rank, *losses, flush=True)
        dist.barrier()
    dist.destroy_process_group()


store = Path(f"store-{os.getpid()}").absolute()
torch.multiprocessing.start_processes(train, (store,), 2, start_method="fork")
sys.exit(3)
