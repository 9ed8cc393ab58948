"""The job that bench_step.py runs: `step_job.py STEPS LOOP...`. It prints lines of JSON."""

import json
import os
import sys
import time

import torch
from stopwatch import BLOCK, Stopwatch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def loader(steps):
    return DataLoader(TensorDataset(torch.ones(steps, 4), torch.ones(steps, 1)), batch_size=1)


def train(model, optimizer, data, tick):
    for x, y in data:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        tick()


def plain(steps, tick, modules=0):
    model = nn.Sequential(nn.Linear(4, 1), *(nn.Identity() for _ in range(modules)))
    train(model, torch.optim.SGD(model.parameters(), lr=0.01), loader(steps), tick)


def many_modules(steps, tick):
    plain(steps, tick, modules=200)


def accelerate(steps, tick):
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model, optimizer = accelerator.prepare(model, optimizer)
    batches = accelerator.prepare(loader(BLOCK))  # an epoch a block, as a generator keeps its hook
    for _ in range(steps // BLOCK):
        for x, y in batches:
            optimizer.zero_grad()
            accelerator.backward(nn.functional.mse_loss(model(x), y))
            optimizer.step()
            tick()


def trainer(steps, tick):
    import transformers

    class Model(nn.Linear):
        def forward(self, x, labels):
            return {"loss": nn.functional.mse_loss(super().forward(x), labels)}

    class Ticks(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            tick()

    arguments = transformers.TrainingArguments(
        "trainer",
        max_steps=steps,
        per_device_train_batch_size=1,
        use_cpu=True,
        disable_tqdm=True,
        save_strategy="no",
        logging_strategy="no",
    )
    rows = [{"x": torch.ones(4), "labels": torch.ones(1)}] * BLOCK
    transformers.Trainer(Model(4, 1), arguments, train_dataset=rows, callbacks=[Ticks()]).train()


def lightning(steps, tick):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 1)

        def training_step(self, batch, _):
            return nn.functional.mse_loss(self.layer(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

        def on_train_batch_end(self, *_):
            tick()

    lightning.Trainer(max_steps=steps, barebones=True).fit(Model(), loader(steps))


def by_hand(steps):
    """The plain loop with the stock SDK's five spans and histograms in place of our hooks."""
    from stock_sdk import hand_written

    class Switch(Stopwatch):
        on = True

        def switch(self, on):
            self.on = on
            kept.clear()

    stopwatch, (timed_step, kept) = Switch(), hand_written()
    Stopwatch.switch(stopwatch, on=False)
    model, batches = nn.Sequential(nn.Linear(4, 1)), iter(loader(steps))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    phases = (
        lambda _: next(batches),
        lambda batch: optimizer.zero_grad() or nn.functional.mse_loss(model(batch[0]), batch[1]),
        lambda loss: loss.backward(),
        lambda _: optimizer.step(),
    )
    for number in range(steps):
        if stopwatch.on:
            timed_step(number, phases)
        else:
            result = None
            for phase in phases:
                result = phase(result)
        stopwatch.tick()
    Stopwatch.switch(stopwatch, on=True)
    return stopwatch


def steady(steps):
    """Says when it is warm and when it is done, and waits for a line each time."""
    model = nn.Linear(4, 1)
    optimizer, data = torch.optim.SGD(model.parameters(), lr=0.01), loader(200)
    for epochs in (1, steps // 200):
        for _ in range(epochs):
            train(model, optimizer, data, int)
        with open("/proc/self/statm") as file:
            resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        others = time.process_time() - time.thread_time()
        print(json.dumps({"resident": resident, "other_threads": others}), flush=True)
        sys.stdin.readline()


def main(steps, names):
    for name in names:
        if name == "steady":
            return steady(steps)
        if name == "by_hand":
            stopwatch = by_hand(steps)
        else:
            stopwatch = Stopwatch()
            globals()[name](steps, stopwatch.tick)
            stopwatch.switch(on=True)
        print(json.dumps({"loop": name, **stopwatch.result()}), flush=True)
    return None


main(int(sys.argv[1]), sys.argv[2:])
