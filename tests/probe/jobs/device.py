"""Trains on a stand-in for a device that runs behind its host, and notes who waits for it.

Every tensor claims to be on the device, except pinned ones. A copy to pinned memory lands, and
its event ends, only `LAG` steps later.
"""

import sys

import torch
from scenarios import main, scenario
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

LAG = 2
now, copies, waits = 0, [], []
empty, copy = torch.empty, torch.Tensor.copy_


def note_wait(name):
    frame = sys._getframe(2)
    while "/torch/" in frame.f_code.co_filename:
        frame = frame.f_back
    if "/otel_ascend/" in frame.f_code.co_filename and frame.f_code.co_name not in PASSING_ON:
        waits.append(f"{name} in {frame.f_code.co_name}")


PASSING_ON = ("_update",)  # the scaler under it waits, as it does without us


def waiting(name, original):
    def call(self=None, *args, **kwargs):
        if not getattr(self, "pinned", False):
            note_wait(name)
        return original(self, *args, **kwargs)

    return call


class Scalars(TorchDispatchMode):
    """Sees every way of turning a tensor into a number."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default):
            note_wait(str(operator))
        return operator(*args, **kwargs or {})


class Event:
    def record(self, stream=None):
        self.at = now

    def query(self):
        return now >= self.at + LAG

    synchronize = wait = waiting("Event.synchronize", id)


def allocate(*shape, pin_memory=False, **options):
    tensor = empty(*shape, **options)
    if pin_memory:
        tensor.fill_(-1).pinned = True
    return tensor


def copy_later(self, source, non_blocking=False):
    if not getattr(self, "pinned", False):
        return copy(self, source, non_blocking)
    if not non_blocking:
        note_wait("copy_")
    copies.append((now, self, source.clone()))
    return self


def attach():
    torch.Tensor.is_cpu = property(lambda self: getattr(self, "pinned", False))
    for name in ("item", "tolist", "cpu", "numpy", "__float__", "__bool__", "__repr__"):
        setattr(torch.Tensor, name, waiting(name, getattr(torch.Tensor, name)))
    torch.cpu.synchronize = waiting("synchronize", id)
    torch.empty, torch.Tensor.copy_, torch.cpu.Event = allocate, copy_later, Event


def advance(steps=1):
    global now
    now += steps
    while copies and now >= copies[0][0] + LAG:
        copy(*copies.pop(0)[1:])


def train(steps, finishes):
    attach()
    model, scaler = nn.Linear(4, 1), torch.amp.GradScaler("cpu", 8.0, growth_interval=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.125)
    with Scalars():
        for _ in range(steps):
            optimizer.zero_grad()
            loss = model(torch.randn(2, 4)).square().mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            print("loss", loss.item())
            print("norm", norm.item())
            advance(finishes)
    print("waits", waits)


@scenario
def lagging():
    train(8, finishes=True)


@scenario
def stuck():
    train(100, finishes=False)


@scenario
def the_stand_in_sees_a_wait():
    attach()
    with Scalars():
        exec(compile("int(torch.ones(1))", "/otel_ascend/probe.py", "exec"))
    print("waits", waits)


main()
