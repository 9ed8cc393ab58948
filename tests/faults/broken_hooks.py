"""Trains once for each function of the probe that its hooks call, with that function raising.

Prints each function whose failure changed the job's result, and then how many were tried.
"""

import gc
import inspect
import io
import os
import sys
import tempfile
import types

import torch
import torch._dynamo
import torch.distributed as dist

# The hooks themselves run the job's code, and have such a name among their variables.
CALLS_THE_JOB = {"original", "call", "function", "run", "finder", "kwargs"}


def train():
    torch.manual_seed(0)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu", 4.0)
    rows, losses = [{"input_ids": row} for row in torch.randn(6, 4)], []
    for epoch in range(3):
        model.train()
        for batch in torch.utils.data.DataLoader(rows, 2) if epoch else iter(rows):
            loss = model(batch["input_ids"]).square().mean() / (len(losses) != 10)
            scaler.scale(loss).backward() if epoch == 1 else loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            if epoch == 1:
                scaler.step(optimizer)
                scaler.update()
            else:
                optimizer.step()
            dist.all_reduce(loss.detach())
            losses.append(loss.item())
        with torch.no_grad():
            model.eval()(rows[0]["input_ids"])
        torch.save(model.state_dict(), io.BytesIO())
    return repr(losses)


def in_child(work):
    with tempfile.TemporaryFile("w+") as result:
        if not (child := os.fork()):
            try:
                result.write(work())
            except Exception as error:
                result.write(repr(error))
            result.flush()
            os._exit(0)
        os.waitpid(child, 0)
        result.seek(0)
        return result.read()


def is_ours(code):
    return "/otel_ascend/probe/" in code.co_filename


def called():
    found = set()

    def note(frame, event, _):
        code = frame.f_code
        plain = not (
            code.co_freevars or code.co_name.startswith("<") or code.co_flags & inspect.CO_GENERATOR
        )
        if (
            event == "call"
            and is_ours(code)
            and plain
            and CALLS_THE_JOB.isdisjoint(code.co_varnames)
        ):
            found.add(f"{code.co_filename}:{code.co_qualname}")

    sys.setprofile(note)
    train()
    sys.setprofile(None)
    return "\n".join(sorted(found))


def broken(*args, **kwargs):
    raise MemoryError("injected")


def train_without(name):
    for function in FUNCTIONS.get(name, ()):
        function.__code__ = broken.__code__
    return train()


FUNCTIONS = {
    f"{item.__code__.co_filename}:{item.__code__.co_qualname}": [item]
    for item in gc.get_objects()
    if type(item) is types.FunctionType and is_ours(item.__code__)
}
expected = in_child(train)
names = [name for name in in_child(called).splitlines() if name in FUNCTIONS]
for name in names:
    if (result := in_child(lambda name=name: train_without(name))) != expected:
        print(name.rpartition("/probe/")[2], result[:60])
print(len(names))
