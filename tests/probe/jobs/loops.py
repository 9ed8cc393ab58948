"""The ways in which people write a PyTorch loop. None knows of otel-ascend."""

import copy
import gc
import itertools
import os
import pickle
import subprocess
import sys
import threading
import time

import torch
import torch._dynamo.testing
import torch.distributed.checkpoint
import torch.distributed.fsdp
from scenarios import main, scenario
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

mse = nn.functional.mse_loss


def net():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.125)


def setup(model=None):
    model = model or net()
    return model, sgd(model)


def batches(count, size=2, **options):
    rows = int(count * size)
    return DataLoader(TensorDataset(torch.randn(rows, 4), torch.randn(rows, 1)), size, **options)


def tensors(count):
    return [(torch.randn(2, 4), torch.randn(2, 1)) for _ in range(count)]


def learn(model, optimizer, x, y, criterion=mse):
    optimizer.zero_grad()
    loss = criterion(model(x), y)
    loss.backward()
    optimizer.step()
    print("loss", loss.item())


def train(model, optimizer, data, criterion=mse):
    for x, y in data:
        learn(model, optimizer, x, y, criterion)


def evaluate(model, data, switch=True, mode=torch.no_grad):
    model.train(not switch)
    with mode():
        for x, y in data:
            nn.MSELoss()(model(x), y)
            time.sleep(0.01)
    model.train()


# Steps


@scenario
def plain():
    model, optimizer = setup()
    data = batches(2.5, shuffle=True)
    for _ in range(2):
        train(model, optimizer, data)


@scenario
def no_loader():
    train(*setup(), tensors(4))


@scenario
def criterion_module():
    train(*setup(), batches(4), nn.MSELoss())


@scenario
def accumulation():
    model, optimizer = setup()
    total = 0
    for index, (x, y) in enumerate(batches(8), 1):
        loss = mse(model(x), y) / 2
        loss.backward()
        total += loss.item()
        if index % 2 == 0:
            optimizer.step()
            optimizer.zero_grad()
            print("loss", total)
            total = 0


@scenario
def accumulation_across_epochs():
    model, optimizer = setup()
    data = batches(3)
    for index, (x, y) in enumerate((batch for _ in range(2) for batch in data), 1):
        mse(model(x), y).backward()
        if index % 2 == 0:
            optimizer.step()


@scenario
def two_optimizers():
    model = net()
    optimizers = sgd(model[0]), torch.optim.Adam(model[2].parameters())
    for x, y in tensors(4):
        mse(model(x), y).backward()
        for optimizer in optimizers:
            optimizer.step()


def adversaries(data, generator_every=1):
    (generator, g), (critic, c) = setup(nn.Linear(4, 4)), setup()
    for index, (x, _) in enumerate(data):
        fake = generator(x)
        (critic(fake.detach()) - critic(x)).mean().backward()
        c.step()
        if index % generator_every == 0:
            (-critic(fake)).mean().backward()
            g.step()


@scenario
def gan():
    adversaries(batches(4))


@scenario
def gan_no_loader():
    adversaries(tensors(4))


@scenario
def gan_with_a_rare_generator():
    adversaries(tensors(4), generator_every=3)


@scenario
def idle_optimizer():
    model, optimizer = setup()
    unused = sgd(net())
    train(model, optimizer, tensors(4))
    del unused


@scenario
def two_stages():
    train(*setup(), tensors(2))
    train(*setup(), tensors(2))


@scenario
def wrapped_optimizer():
    class Lookahead(torch.optim.Optimizer):
        def __init__(self, inner):
            self.inner = inner
            super().__init__(inner.param_groups, inner.defaults)

        def step(self):
            self.inner.step()

    model, optimizer = setup()
    train(model, Lookahead(optimizer), batches(4))


@scenario
def closure():
    model = net()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2, max_eval=9)
    for x, y in batches(4):

        def loss(x=x, y=y):
            optimizer.zero_grad()
            value = mse(model(x), y)
            value.backward()
            return value

        print("loss", optimizer.step(loss).item())


def scaled(optimizer_of):
    model = net()
    optimizer = optimizer_of(model)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for index, (x, y) in enumerate(batches(4)):
        optimizer.zero_grad()
        loss = mse(model(x), y)
        scaler.scale(loss).backward()
        if index in (0, 2):
            model[0].weight.grad[0, 0] = float("inf")
        scaler.step(optimizer)
        scaler.update()
        print("loss", loss.item())


@scenario
def scaler_skips():
    scaled(sgd)


@scenario
def fused_scaler_skips():
    scaled(lambda model: torch.optim.Adam(model.parameters(), fused=True))


@scenario
def teacher():
    (model, optimizer), teacher = setup(), net().eval()
    for x, _ in batches(4):
        with torch.no_grad():
            y = teacher(x)
        learn(model, optimizer, x, y)


@scenario
def recomputation():
    model, optimizer = setup()
    for reentrant, (x, y) in zip([True, False] * 2, batches(4), strict=True):
        mse(checkpoint(model, x.requires_grad_(), use_reentrant=reentrant), y).backward()
        optimizer.step()


@scenario
def look_at_a_batch_first():
    data = batches(4)
    model = net()
    model(next(iter(data))[0])
    train(model, sgd(model), data)


@scenario
def stream():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter((torch.randn(4), torch.randn(1)) for _ in range(4))

    model, optimizer = setup()
    for _ in range(2):
        train(model, optimizer, DataLoader(Stream(), 2))


@scenario
def loader_of_another_library():
    class Iterator(torch.utils.data.dataloader._BaseDataLoaderIter):
        def _next_data(self):
            self._next_index()
            return tensors(1)[0]

    train(*setup(), Iterator(batches(4)))


@scenario
def endless_loader():
    train(*setup(), itertools.islice(itertools.chain.from_iterable([batches(3)] * 9), 4))


@scenario
def in_a_thread():
    thread = threading.Thread(target=lambda: train(*setup(), batches(4)))
    thread.start()
    thread.join()


@scenario
def caught_error():
    model, optimizer = setup()
    for index, (x, y) in enumerate(batches(5)):
        try:
            learn(model, optimizer, x[:, : 3 if index == 2 else 4], y)
        except RuntimeError as error:
            print(error)


# Evaluation and checkpoints


def epochs(data, **how):
    model, optimizer = setup()
    for _ in range(2):
        train(model, optimizer, data(2))
        evaluate(model, data(3), **how)


@scenario
def evaluation():
    epochs(batches)


@scenario
def evaluation_no_loader():
    epochs(tensors)


@scenario
def evaluation_in_inference_mode():
    epochs(batches, mode=torch.inference_mode)


@scenario
def evaluation_with_gradients():
    epochs(batches, mode=torch.enable_grad)


@scenario
def evaluation_in_training_mode():
    epochs(batches, switch=False)


@scenario
def evaluation_in_training_mode_no_loader():
    epochs(tensors, switch=False)


@scenario
def evaluation_within_an_epoch():
    model, optimizer = setup()
    for index, (x, y) in enumerate(batches(4)):
        learn(model, optimizer, x, y)
        if index % 2:
            evaluate(model, batches(3))


@scenario
def evaluation_between_micro_batches():
    model, optimizer = setup()
    for index, (x, y) in enumerate(batches(4), 1):
        loss = mse(model(x), y)
        loss.backward()
        print("loss", loss.item())
        if index == 1:
            evaluate(model, batches(3))
        if index % 2 == 0:
            optimizer.step()


def predict(model, x):
    with torch.no_grad():
        labels = model.eval()(x)
    model.train()
    return labels


@scenario
def pseudo_labels():
    model, optimizer = setup()
    for index, (x, y) in enumerate(batches(3)):
        learn(model, optimizer, x, predict(model, x) + 1 if index else y)


@scenario
def prediction_before_the_update():
    model, optimizer = setup()
    for x, y in batches(3):
        mse(model(x), y).backward()
        predict(model, x)
        optimizer.step()


@scenario
def updates_in_backward():
    model = net()
    for weight in model.parameters():
        optimizer = torch.optim.SGD([weight], lr=0.125)
        weight.register_post_accumulate_grad_hook(lambda _, own=optimizer: own.step())
    for x, y in batches(3):
        mse(model(x), y).backward()


@scenario
def evaluation_first():
    model, optimizer = setup()
    for _ in range(2):
        evaluate(model, batches(3))
        train(model, optimizer, batches(2))


@scenario
def evaluation_of_an_average():
    model, optimizer = setup()
    for _ in range(2):
        train(model, optimizer, batches(2))
        evaluate(copy.deepcopy(model), batches(3))


@scenario
def master_weights():
    model = net()
    masters = [parameter.detach().clone() for parameter in model.parameters()]
    optimizer = torch.optim.SGD(masters, lr=0.125)
    for _ in range(2):
        train(model, optimizer, batches(2))
        evaluate(model, batches(3))


@scenario
def sharded_checkpoint():
    model, optimizer = setup()
    train(model, optimizer, batches(2))
    torch.distributed.checkpoint.save(model.state_dict(), checkpoint_id="sharded", no_dist=True)


@scenario
def checkpoints():
    model, optimizer = setup()
    for index, (x, y) in enumerate(batches(4), 1):
        learn(model, optimizer, x, y)
        if index == 2:
            evaluate(model, batches(3))
        if index != 3:
            torch.save({"model": model, "optimizer": optimizer.state_dict()}, "checkpoint.pt")
    print(torch.load("checkpoint.pt", weights_only=False)["model"][0].bias.tolist())


# Values


@scenario
def values():
    model, optimizer = setup(nn.Embedding(9, 1))
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    gc.disable()
    rows = [{"input_ids": torch.arange(5), "mask": torch.ones(5)}] * 8
    for index, batch in enumerate(DataLoader(rows, 3)):
        model(batch["input_ids"]).sum().backward()
        print("norm", nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        optimizer.step()
        schedule.step()
        if index == 1:
            gc.collect()


@scenario
def slow_phases():
    class Slow(nn.Linear):
        def forward(self, x):
            time.sleep(0.04)
            result = super().forward(x)
            result.register_hook(lambda _: time.sleep(0.06))
            return result

    model, optimizer = setup(Slow(4, 1))
    optimizer.register_step_pre_hook(lambda *_: time.sleep(0.08))
    collate = torch.utils.data.default_collate
    train(model, optimizer, batches(2, collate_fn=lambda rows: time.sleep(0.02) or collate(rows)))


# Processes


@scenario
def workers_and_children():
    class Augmented(TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return nn.Dropout(0.0)(x), y

    model, optimizer = setup()
    data = DataLoader(Augmented(*batches(2).dataset.tensors), 2, num_workers=2)
    train(model, optimizer, data)
    subprocess.run([sys.executable, "-c", "print('a child')"], check=True)
    if (child := os.fork()) == 0:
        train(*setup(), tensors(3))
        os._exit(0)
    os.waitpid(child, 0)
    train(model, optimizer, data)


@scenario(ranks=2)
def ddp():
    model, optimizer = setup(nn.parallel.DistributedDataParallel(net()))
    for index, (x, y) in enumerate(batches(8)):
        if index % 2:
            learn(model, optimizer, x, y)
        else:
            with model.no_sync():
                mse(model(x), y).backward()


def sharded(model, clip):
    optimizer = sgd(model)
    for _ in range(2):
        for x, y in batches(2):
            mse(model(x), y).backward()
            print("norm", clip().item())
            optimizer.step()
        evaluate(model, batches(3))


@scenario(ranks=2)
def fsdp1():
    model = torch.distributed.fsdp.FullyShardedDataParallel(net(), device_id=torch.device("cpu"))
    sharded(model, lambda: model.clip_grad_norm_(1.0))


@scenario(ranks=2)
def fsdp2():
    model, mesh = net(), torch.distributed.device_mesh.init_device_mesh("cpu", (2,))
    for part in (model[0], model):
        torch.distributed.fsdp.fully_shard(part, mesh=mesh)
    sharded(model, lambda: nn.utils.clip_grad_norm_(model.parameters(), 1.0).full_tensor())


# The job's own view


def compiling(run):
    counter = torch._dynamo.testing.CompileCounter()
    run(lambda target, **options: torch.compile(target, backend=counter, **options), counter)
    counters = torch._dynamo.utils.counters
    print("graphs", counter.frame_count, "operators", counter.op_count)
    print("breaks", sum(counters["graph_break"].values()), "frames", dict(counters["frames"]))


@scenario
def compiled_model():
    compiling(lambda compile, _: train(*setup(compile(net(), fullgraph=True)), batches(4)))


@scenario
def compiled_in_place():
    def run(_, counter):
        class Model(nn.Linear):
            def forward(self, x):
                return super().forward(x).relu()

        model = Model(4, 1)
        model.compile(backend=counter, fullgraph=True)
        train(*setup(model), batches(4))

    compiling(run)


@scenario
def compiled_loss():
    def run(compile, _):
        model, optimizer = setup()
        loss = compile(lambda x, y: mse(model(x), y), fullgraph=True)
        for x, y in batches(4):
            loss(x, y).backward()
            optimizer.step()

    compiling(run)


@scenario
def compiled_step():
    def run(compile, _):
        model = net()
        optimizer = torch.optim.Adam(model.parameters())

        @compile
        def step(x, y):
            optimizer.zero_grad()
            loss = mse(model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            return loss

        for x, y in batches(4):
            print("loss", step(x, y).item())

    compiling(run)


@scenario
def compiled_optimizer():
    def run(compile, _):
        model, optimizer = setup()
        update = compile(lambda: optimizer.step())
        for x, y in batches(4):
            mse(model(x), y).backward()
            update()

    compiling(run)


@scenario
def compiled_with_evaluation():
    def run(compile, _):
        model, optimizer = setup(compile(net(), fullgraph=True))
        for _ in range(2):
            train(model, optimizer, batches(2))
            evaluate(model, batches(3))

    compiling(run)


@scenario
def compiled_evaluation():
    def run(compile, _):
        model, optimizer = setup()
        score = compile(lambda x, y: mse(model(x), y))
        for _ in range(2):
            train(model, optimizer, batches(2))
            with torch.no_grad():
                for x, y in batches(3):
                    score(x, y)
                    time.sleep(0.01)

    compiling(run)


@scenario
def other_tracers():
    model, x = net(), torch.ones(2, 4)
    print(torch.fx.symbolic_trace(model).code)
    print(torch.export.export(model, (x,)).graph)
    print(torch.func.vmap(torch.func.grad(lambda row: model(row).sum()))(x).tolist())
    print(pickle.loads(pickle.dumps([torch.save, nn.utils.clip_grad_norm_]))[0] is torch.save)
    train(*setup(model), batches(4))


@scenario
def warned():
    model, optimizer = setup()
    torch.optim.lr_scheduler.StepLR(optimizer, 1).step()
    nn.utils.clip_grad_norm_((parameter for parameter in ()), 1.0)
    mse(nn.Softmax()(model(torch.ones(2, 4))), torch.ones(2)).backward(create_graph=True)
    optimizer.step()


main()
