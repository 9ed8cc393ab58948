"""One rank of a PyTorch job on gloo: job.py healthy|straggler|hang. It ends with its input.

It touches everything that a dashboard shows, and mostly sleeps.
"""

import importlib
import os
import select
import sys
import time

import torch
import torch.distributed as dist

fault = sys.argv[1] if os.environ["RANK"] == "1" else None
if sys.argv[1] == "healthy":
    importlib.import_module("torch_npu")  # the stand-in, for its allocator


class Tokens(torch.utils.data.Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return {"input_ids": torch.full((4,), index % 8)}


class Model(torch.nn.Embedding):
    def forward(self, input_ids):
        time.sleep(0.6 if fault == "straggler" else 0.3)
        return super().forward(input_ids).square().mean()


torch.multiprocessing.set_start_method("fork")
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(Model(8, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)  # so high that it skips a few updates
for step, batch in enumerate(torch.utils.data.DataLoader(Tokens(), batch_size=2, num_workers=1)):
    if fault == "hang" and step == 20:
        time.sleep(3600)
    optimizer.zero_grad()
    scaler.scale(100 * model(**batch)).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    told_to_end = torch.tensor(len(select.select([sys.stdin], [], [], 0)[0]))
    dist.all_reduce(told_to_end)
    if told_to_end:
        break
dist.destroy_process_group()
