"""A MindSpore job whose third block overflows in the third batch: `cells.py eager|graph`."""

import sys

import mindspore
import numpy as np
from mindspore import dataset, nn


class Square(nn.Cell):
    def construct(self, x):
        return x * x


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.blocks = nn.SequentialCell(nn.Dense(4, 4, "ones"), nn.ReLU(), Square())

    def construct(self, x):
        return self.blocks(x)


if sys.argv[1] == "graph":
    mindspore.set_context(mode=mindspore.GRAPH_MODE)
inputs = np.full((10, 4), 0.1, np.float32)
inputs[4:6] = 1e30
batches = dataset.NumpySlicesDataset((inputs, np.zeros_like(inputs)), shuffle=False).batch(2)
net = Net()
mindspore.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.01)).train(1, batches)
