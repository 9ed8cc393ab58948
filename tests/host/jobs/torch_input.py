"""Trains for 60 steps from a dataset with the trouble that its first argument names."""

import os
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset

trouble, workers = sys.argv[1], int(sys.argv[2])
rank = int(os.environ.get("RANK", 0))


def decode_image():
    total = 0
    for value in range(300_000):
        total += value * value


def read_shard():
    time.sleep(0.03)


class Images(Dataset):
    def __len__(self):
        return 4 * 20

    def __getitem__(self, index):
        if trouble == "compute":
            decode_image()
        elif trouble == "wait" or (trouble == "rank1" and rank == 1):
            read_shard()
        elif trouble == "epoch_starts" and index == 0:
            time.sleep(0.4)
        return torch.ones(4)


if __name__ == "__main__":  # Python's default way to start workers imports this file
    model = torch.nn.Linear(4, 1)
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(3):
        for batch in DataLoader(Images(), batch_size=4, num_workers=workers):
            optimizer.zero_grad()
            model(batch).sum().backward()
            time.sleep(0.02 if trouble == "epoch_starts" else 0.005)
            optimizer.step()
