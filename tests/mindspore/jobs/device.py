"""MindSpore's own loops as they run on a device, which this job claims to have.

A CPU has no queue to sink data into, so `Sink` stands in for the dataset helper.
"""

import json
import sys
import time

import mindspore as ms
import numpy as np
from mindspore import nn
from mindspore.train import LossMonitor, Model

ms.get_context = {"device_target": "Ascend"}.get  # MindSpore itself asks `ms.context`
reads, item = [], ms.Tensor.item


def spy(tensor):
    if "otel_ascend" in sys._getframe(1).f_code.co_filename:
        reads.append(name)
    return item(tensor)


ms.Tensor.item = spy
rows = np.ones((24, 8), np.float32)


class Sink:
    def __iter__(self):
        sinks = 2 if ms.context.get_context("mode") == ms.GRAPH_MODE else 6
        return iter([(ms.Tensor(rows[:4]), ms.Tensor(rows[:4, :1]))] * sinks)

    def sink_size(self):
        return 3

    def stop_send(self): ...

    continue_send = release = stop_send


class Sinking(Model):
    def _exec_preprocess(self, **_):
        return Sink(), self._train_network

    def _train_process(self, epochs, data, callbacks, state, *_):
        self._train_dataset_sink_process(epochs, data, callbacks, state, -1, 0, (None, 1, False))


def parts():
    net = nn.Dense(8, 1)
    data = ms.dataset.NumpySlicesDataset((rows, rows[:, :1]), ["x", "y"]).batch(4)
    return net, nn.SGD(net.trainable_params(), 0.01), data


def sink(mode, callbacks=None):
    ms.set_context(mode=mode)
    net, optimizer, data = parts()
    Sinking(net, nn.MSELoss(), optimizer).train(1, data, callbacks, dataset_sink_mode=True)


def custom():
    net, optimizer, data = parts()
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer)
    for x, y in data:
        step(x, y)


for name, train in {
    "custom": custom,
    "eager_sink": lambda: sink(ms.PYNATIVE_MODE),
    "graph_sink": lambda: sink(ms.GRAPH_MODE),
    "monitored": lambda: sink(ms.GRAPH_MODE, LossMonitor()),
}.items():
    start = time.time_ns()
    train()
    print(json.dumps({"name": name, "start": start, "end": time.time_ns(), "reads": reads}))
    reads.clear()
