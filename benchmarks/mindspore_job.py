"""The job that bench_mindspore.py runs: `mindspore_job.py LOOP STEPS SDK_FOLDER`. It prints JSON.

A MindSpore step varies by far more than the probe adds to it, so we read the thread's clock on
both sides of each hook. Every other block of steps has the clocks without the hooks between them.
"""

import json
import statistics
import sys
from time import perf_counter, thread_time

import mindspore as ms
import numpy as np
from mindspore import nn

BLOCK, WARM_UP = 20, 4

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


class Clocks:
    def __init__(self):
        self.steps, self.inside, self.start, self.hooked = 0, 0.0, 0.0, True
        self.blocks = []  # seconds a step: between the clocks, and in all

    def surround(self, owner, name, original, hook):
        def inner(*args, **kwargs):
            self.inside += thread_time()
            try:
                return original(*args, **kwargs)
            finally:
                self.inside -= thread_time()

        def outer(*args, **kwargs):
            self.inside -= thread_time()
            try:
                return (hook if self.hooked else inner)(*args, **kwargs)
            finally:
                self.inside += thread_time()

        hook.__closure__[hook.__code__.co_freevars.index("original")].cell_contents = inner
        setattr(owner, name, outer)

    def tick(self):
        self.steps += 1
        if self.steps == 1:
            for replaced in sys.modules["otel_ascend.probe.hooks"].replaced:
                if isinstance(replaced[0], type) and replaced[1] != "_train":
                    self.surround(*replaced)
        elif self.steps % BLOCK == WARM_UP:
            self.start = (self.inside, thread_time())
        elif self.steps % BLOCK == 0:
            self.blocks.append(np.subtract((self.inside, thread_time()), self.start))
            self.hooked = not self.hooked

    def result(self):
        blocks = np.array(self.blocks[2 : len(self.blocks) // 2 * 2]) / (BLOCK - WARM_UP)
        on, off = blocks[::2], blocks[1::2]
        return {"added": np.median(on[:, 0] - off[:, 0]), "bare": np.median(off[:, 1] - off[:, 0])}


def sdk_in_the_loop(loop, steps):
    """The yardstick where the hooks are: between steps, which leave the processor's caches cold."""
    sys.path.append(sys.argv[3])
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider

    tracer = TracerProvider().get_tracer("benchmark")
    meter = MeterProvider([InMemoryMetricReader()]).get_meter("benchmark")
    histograms, costs = {name: meter.create_histogram(name, "s") for name in "abcde"}, []

    def tick():
        begin = thread_time()
        for name, histogram in histograms.items():
            start = perf_counter()
            with tracer.start_as_current_span(name):
                pass
            histogram.record(perf_counter() - start)
        costs.append(thread_time() - begin)

    loop(steps, tick)
    return statistics.median(costs)


loop, clocks = globals()[sys.argv[1]], Clocks()
loop(int(sys.argv[2]), clocks.tick)
print(json.dumps(clocks.result() | {"sdk": sdk_in_the_loop(loop, 200)}))
