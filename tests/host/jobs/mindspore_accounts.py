"""Trains from operators of each kind, and prints the kernel's account of their workers."""

import json
import multiprocessing
import time

import mindspore as ms
import mindspore.dataset as ds
import numpy as np
from mindspore import nn

spent = {}
in_pool = multiprocessing.Value("d")


def burn(seconds):
    """Gives all the CPU time of its thread so far."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))
    return time.thread_time()


class Rows:
    def __len__(self):
        return 100

    def __getitem__(self, index):
        spent["GeneratorOp"] = burn(0.004)
        return np.ones(4, np.float32), np.ones(1, np.float32)


def augment(x):
    spent["MapOp"] = burn(0.005)
    return x


def decode(x):
    end = time.thread_time() + 0.025
    while time.thread_time() < end:
        sum(range(2000))
    in_pool.value = time.process_time()
    return x


ms.set_device("CPU")
data = ds.GeneratorDataset(Rows(), ["x", "y"], shuffle=False)
data = data.map(augment, "x", num_parallel_workers=1)
data = data.map(decode, "x", num_parallel_workers=1, python_multiprocessing=True)
data = data.map(ds.transforms.TypeCast(ms.float32), "x", num_parallel_workers=1).batch(2)
net = nn.Dense(4, 1)
ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.01)).train(2, data)
print(json.dumps(spent | {"MapOp#2": in_pool.value}))
