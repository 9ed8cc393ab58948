"""The job that bench_mindspore.py runs: `mindspore_job.py LOOP STEPS`. It prints JSON."""

import json
import sys

import mindspore as ms
import numpy as np
from mindspore import nn
from stopwatch import Stopwatch

net, loss_of = nn.Dense(4, 1, has_bias=False), nn.MSELoss()
optimizer = nn.SGD(net.trainable_params(), 0.01)
gradients = ms.value_and_grad(nn.WithLossCell(net, loss_of), None, optimizer.parameters)


def dataset(steps):
    rows = np.ones((steps, 4), np.float32)
    return ms.dataset.NumpySlicesDataset((rows, rows[:, :1]), ["x", "y"], shuffle=False).batch(1)


def step(x, y):
    loss, grads = gradients(x, y)
    optimizer(grads)
    return loss


def custom(steps, tick, step=step):
    for x, y in dataset(steps).create_tuple_iterator(num_epochs=1):
        step(x, y).item()
        tick()


def jit(steps, tick):
    custom(steps, tick, ms.jit(step))


def model(steps, tick):
    class Ticks(ms.train.Callback):
        def on_train_step_end(self, _):
            tick()

    ms.Model(net, loss_of, optimizer).train(1, dataset(steps), Ticks())


def model_graph(steps, tick):
    ms.set_context(mode=ms.GRAPH_MODE)
    model(steps, tick)


stopwatch = Stopwatch()
globals()[sys.argv[1]](int(sys.argv[2]), stopwatch.tick)
print(json.dumps(stopwatch.result()))
