"""PyTorch jobs that overflow, or only look as if they did."""

import sys
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[2] / "probe/jobs"))
from scenarios import main, scenario

BAD_STEP = 4


class Block(nn.Module):
    trouble = None

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        x = self.linear(x)
        return self.trouble(x) if self.trouble else x


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))

    def forward(self, x):
        return self.blocks(x)


def huge(x):
    return (x.abs() + 2) * torch.finfo(x.dtype).max


def train(trouble=None, dtype=torch.float32, wrap=lambda model: model, steps=7, scaler=None):
    model = Model().to(dtype)
    optimizer, call = torch.optim.SGD(model.parameters(), 0.01), wrap(model)
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    for step in range(1, steps + 1):
        model.blocks[2].trouble = trouble if step == BAD_STEP else None
        optimizer.zero_grad()
        loss = call(torch.randn(8, 4).to(dtype)).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        print("loss", loss.item())


@scenario
def float32():
    train(huge)


@scenario
def float16():
    train(huge, torch.float16)


@scenario
def bfloat16():
    train(huge, torch.bfloat16)


@scenario
def backward():
    train(lambda x: (x - x.detach()).sqrt() + x)


@scenario
def compiled():
    def wrap(model):
        model.blocks = torch.compile(model.blocks, backend="eager", fullgraph=True)
        model.blocks.__class__.__getitem__ = lambda self, at: self._orig_mod[at]
        return model

    train(huge, wrap=wrap)


@scenario(ranks=2)
def distributed():
    train(huge if torch.distributed.get_rank() else None, wrap=nn.parallel.DistributedDataParallel)


class Mask(nn.Module):
    def forward(self, scores):
        return scores.masked_fill(torch.ones(8, 4).triu(1).bool(), -torch.inf)


class Scratch(nn.Module):
    def forward(self, x):
        return torch.full_like(x, torch.nan).detach()  # as `torch.empty` may give


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.mask, self.scratch, self.softmax = Mask(), Scratch(), nn.Softmax(-1)

    def forward(self, x):
        self.scratch(x).copy_(x.detach())
        return self.softmax(self.mask(x))


def with_attention(model):
    model.blocks[0] = Attention()
    model.blocks[1].trouble = Attention()
    return model


@scenario
def look_alikes():
    train(wrap=with_attention)


@scenario
def overflow_among_look_alikes():
    train(huge, wrap=with_attention)


@scenario
def scaler_finds_its_scale():
    train(
        steps=12,
        scaler=torch.amp.GradScaler("cpu", 2.0**127, backoff_factor=2.0**-40),
        wrap=lambda model: lambda x: model(x) * 4,
    )


@scenario
def scaler_skips_in_float16():
    scaler = torch.amp.GradScaler("cpu", 2.0**30)
    train(steps=5, scaler=scaler, wrap=torch.autocast("cpu", torch.float16))
    print("scale", scaler.get_scale())


class Annotated(torch.Tensor):
    pass


def learn_by(differentiate):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(1, 7):
        model.blocks[2].trouble = huge if step == BAD_STEP else None
        differentiate(model(torch.randn(8, 4)).square().mean())
        optimizer.step()


@scenario
def listed():
    learn_by(lambda loss: torch.autograd.backward([loss]))


@scenario
def given_a_gradient():
    learn_by(lambda loss: loss.backward(torch.ones_like(loss)))


@scenario
def subclassed():
    learn_by(lambda loss: loss.as_subclass(Annotated).backward())


@scenario
def exits_first():
    learn_by(lambda loss: loss.backward() if loss.isfinite() else sys.exit(0))


@scenario
def fails():
    train(lambda x: x @ torch.ones(3, 3))


main()
