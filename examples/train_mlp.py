"""A small PyTorch job that knows nothing of otel-ascend.

otel-ascend run -- python examples/train_mlp.py
otel-ascend run -- torchrun --nproc-per-node 2 examples/train_mlp.py
"""

import argparse
import os

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BATCH = 64

parser = argparse.ArgumentParser(description="Trains a classifier on random data.")
parser.add_argument("--steps", type=int, default=60)
steps = parser.parse_args().steps

torch.manual_seed(0)
rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
inputs = torch.randn(steps * BATCH * ranks, 64)
dataset = TensorDataset(inputs, inputs[:, :10].argmax(1))
loader = DataLoader(dataset, BATCH, sampler=DistributedSampler(dataset, ranks, rank))
model = nn.Sequential(
    nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
)
if ranks > 1:
    distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

for step, (x, y) in enumerate(loader, 1):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    if rank == 0 and step % 20 == 0:
        print(f"step {step}: loss {loss.item():.4f}")

if ranks > 1:
    distributed.destroy_process_group()
