"""Trains in many ways, one after another, and prints when each began and what it computed."""

import gc
import json
import os
import sys
import tempfile
import time

import mindspore as ms
import numpy as np
from mindspore import amp, nn
from mindspore.train import Callback, CheckpointConfig, Model, ModelCheckpoint

FOLDER = tempfile.TemporaryDirectory()
CHECKPOINT = os.path.join(FOLDER.name, "net.ckpt")
loss_of = nn.MSELoss()


def dataset(batches):
    rows = np.random.default_rng(0).normal(size=(batches * 4, 8)).astype(np.float32)
    return ms.dataset.NumpySlicesDataset((rows, rows[:, :1]), ["x", "y"], shuffle=False).batch(4)


def parts(rate=0.125):
    ms.set_seed(0)
    net = nn.Dense(8, 1)
    optimizer = nn.SGD(net.trainable_params(), learning_rate=rate)

    def forward(x, y):
        return loss_of(net(x), y)

    return net, optimizer, ms.value_and_grad(forward, None, optimizer.parameters)


class Losses(Callback):
    def __init__(self):
        self.seen = []

    def on_train_step_end(self, run_context):
        self.seen.append(float(run_context.original_args().net_outputs))


def model_train(**options):
    net, optimizer, _ = parts()
    losses = Losses()
    saver = ModelCheckpoint(directory=FOLDER.name, config=CheckpointConfig(save_checkpoint_steps=3))
    Model(net, loss_of, optimizer).train(2, dataset(3), [losses, saver], **options)
    return losses.seen


def model_sink():
    return model_train(dataset_sink_mode=True)


def model_fit():
    net, optimizer, _ = parts()
    losses = Losses()
    model = Model(net, loss_of, optimizer, metrics={"mae"})
    model.fit(2, dataset(3), dataset(2), callbacks=losses)
    return losses.seen


def model_evaluates_in_a_callback():
    net, optimizer, _ = parts()
    model, losses = Model(net, loss_of, optimizer, metrics={"mae"}), Losses()

    class Evaluate(Callback):
        def on_train_step_end(self, run_context):
            if run_context.original_args().cur_step_num == 2:
                model.eval(dataset(2))

    model.train(1, dataset(4), [losses, Evaluate()])
    return losses.seen


def run_epochs(net, step):
    losses, train, held_out = [], dataset(3), dataset(2)
    for _ in range(2):
        for x, y in train.create_tuple_iterator(num_epochs=1):
            losses.append(float(step(x, y)))
        for x, _ in held_out.create_tuple_iterator(num_epochs=1):
            net(x)
    return losses


def custom():
    net, optimizer, gradients = parts()

    def step(x, y):
        loss, grads = gradients(x, y)
        optimizer(grads)
        return loss

    return run_epochs(net, step)


def jit(**options):
    net, optimizer, gradients = parts()

    @ms.jit(**options)
    def step(x, y):
        loss, grads = gradients(x, y)
        optimizer(grads)
        return loss

    return run_epochs(net, step)


def set_train_in_graph():
    net, optimizer, gradients = parts()

    @ms.jit
    def step(x, y):
        net.set_train(True)
        loss, grads = gradients(x, y)
        optimizer(grads)
        return loss

    return run_epochs(net, step)


def graph_break():
    net, optimizer, gradients = parts()

    @ms.jit(capture_mode="bytecode")
    def step(x, y):
        loss, grads = gradients(x, y)
        os.getpid()
        if loss.asnumpy() > -1:
            optimizer(grads)
        return loss

    return run_epochs(net, step)


def experimental():
    net, _, gradients = parts()
    optimizer = ms.experimental.optim.SGD(net.trainable_params(), lr=0.125)

    def step(x, y):
        loss, grads = gradients(x, y)
        optimizer(grads)
        return loss

    return run_epochs(net, step)


def bytecode():
    return jit(capture_mode="bytecode", fullgraph=True)


def train_cell():
    net, optimizer, _ = parts()
    return run_epochs(net, nn.TrainOneStepCell(nn.WithLossCell(net, loss_of), optimizer))


def accumulation():
    _, optimizer, gradients = parts()
    losses, total = [], None
    for index, (x, y) in enumerate(dataset(6), 1):
        loss, grads = gradients(x, y)
        losses.append(float(loss))
        total = tuple(a + b for a, b in zip(total, grads)) if total else grads  # noqa: B905
        if index % 3 == 0:
            optimizer(total)
            total = None
    return losses


def no_dataset():
    net, optimizer, gradients = parts(rate=[0.5, 0.25, 0.125, 0.0625])
    x, y, losses = ms.ops.ones((4, 8)) / 8, ms.ops.ones((4, 1)), []
    for index in range(4):
        net.set_train()
        loss, grads = gradients(x, y)
        optimizer(grads)
        losses.append(float(loss))
        if index == 1:
            ms.save_checkpoint(net, CHECKPOINT)
            net.set_train(False)
            net(x)
    return losses


def two_optimizers():
    pairs, losses = (parts()[1:], parts()[1:]), []
    for x, y in dataset(4):
        for optimizer, gradients in pairs:
            loss, grads = gradients(x, y)
            optimizer(grads)
            losses.append(float(loss))
    return losses


def scaled():
    net, optimizer, _ = parts()
    scaler, losses = amp.StaticLossScaler(1024), []

    def forward(x, y):
        return scaler.scale(loss_of(net(x), y))

    for x, y in dataset(3):
        loss, grads = ms.value_and_grad(forward, None, optimizer.parameters)(x, y)
        optimizer(scaler.unscale(grads))
        losses.append(float(scaler.unscale(loss)))
    return losses


def skips_an_update():
    net, optimizer, _ = parts()
    scaler, losses = amp.DynamicLossScaler(1024, 2, 100), []

    def forward(x, y):
        return scaler.scale(loss_of(net(x), y))

    for index, (x, y) in enumerate(dataset(4)):
        y = y * 1e30 if index == 1 else y
        loss, grads = ms.value_and_grad(forward, None, optimizer.parameters)(x, y)
        losses.append(float(scaler.unscale(loss)))
        finite = amp.all_finite((loss, *grads))
        if finite:
            optimizer(scaler.unscale(grads))
        scaler.adjust(finite)
    return losses


def language():
    _, optimizer, gradients = parts()
    ids, losses = {"input_ids": np.ones((12, 8), np.float32)}, []
    for batch in ms.dataset.NumpySlicesDataset(ids).batch(4).create_dict_iterator(num_epochs=1):
        loss, grads = gradients(batch["input_ids"], batch["input_ids"][:, :1])
        optimizer(grads)
        losses.append(float(loss))
    return losses


def kernel_fails_once():
    """Its error is raised by whoever first waits for it, and only once."""

    class Failing(ms.experimental.optim.SGD):
        def construct(self, grads):
            super().construct(grads)
            # It comes last: MindSpore may segfault in a kernel that is queued behind a failed one.
            ms.ops.gather(y, ms.Tensor([row]), 0)

    net, _, gradients = parts()
    optimizer, losses = Failing(net.trainable_params(), lr=0.125), []
    for row, (x, y) in zip((0, 0, 99), dataset(3)):  # noqa: B905
        try:
            loss, grads = gradients(x, y)
            optimizer(grads)
            losses.append(float(loss))
        except RuntimeError as error:
            assert row == 99 and "Gather" in str(error)
    return losses


def model_of_a_training_cell():
    net, optimizer, _ = parts()
    losses = Losses()
    Model(nn.TrainOneStepCell(nn.WithLossCell(net, loss_of), optimizer)).train(
        1, dataset(3), losses
    )
    return losses.seen


def forward_raises_once():
    _, optimizer, gradients = parts()
    losses = []
    for index, (x, y) in enumerate(dataset(4)):
        try:
            loss, grads = gradients(x, y) if index != 1 else ms.grad(lambda x: 1 / 0)(x)
        except ZeroDivisionError:
            continue
        optimizer(grads)
        losses.append(float(loss))
    return losses


for name in sys.argv[1:]:
    ms.set_context(mode=ms.GRAPH_MODE if name.startswith("graph:") else ms.PYNATIVE_MODE)
    gc.collect()  # The scaler of an earlier way must not seem to be in use.
    time.sleep(0.11)  # after which a learning rate is read again
    start = time.time_ns()
    losses = globals()[name.removeprefix("graph:")]()
    print(json.dumps({"name": name, "start": start, "end": time.time_ns(), "losses": losses}))
