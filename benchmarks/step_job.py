"""The job that bench_step.py runs: `step_job.py LOOP STEPS`. It prints one line of JSON.

Microseconds are lost in the noise between processes, so it takes the hooks out and puts them back
between short blocks of steps, and compares neighbouring blocks.
"""

import json
import os
import statistics
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BLOCK, WARM_UP = 40, 8


class Stopwatch:
    """Told of the end of each step."""

    def __init__(self):
        self.steps, self.blocks, self.start = 0, [], 0.0
        self.hooks = sys.modules["otel_ascend.probe.hooks"].replaced

    def tick(self):
        self.steps += 1
        if self.steps % BLOCK == WARM_UP:
            self.start = time.thread_time()
        elif self.steps % BLOCK == 0:
            self.blocks.append((time.thread_time() - self.start) / (BLOCK - WARM_UP))
            self.switch(on=len(self.blocks) % 2 == 0)

    def switch(self, on):
        for owner, name, original, ours in self.hooks if on else reversed(self.hooks):
            setattr(owner, name, ours if on else original)

    def result(self):
        on, off = self.blocks[2::2], self.blocks[3::2]
        added = statistics.median(a - b for a, b in zip(on, off, strict=False))
        return {"added": added, "bare": statistics.median(off)}


def loader(steps):
    return DataLoader(TensorDataset(torch.ones(steps, 4), torch.ones(steps, 1)), batch_size=1)


def plain(steps, tick, modules=0):
    model = nn.Sequential(nn.Linear(4, 1), *(nn.Identity() for _ in range(modules)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, y in loader(steps):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        tick()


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


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


if __name__ == "__main__":
    loop, steps = globals()[sys.argv[1]], int(sys.argv[2])
    if "--steady" in sys.argv:  # says when it is warm and when it is done, and waits each time
        for count in (200, steps):
            loop(count, int)
            print(json.dumps({"resident": resident_bytes()}), flush=True)
            sys.stdin.readline()
    else:
        stopwatch = Stopwatch()
        loop(steps, stopwatch.tick)
        print(json.dumps(stopwatch.result()))
