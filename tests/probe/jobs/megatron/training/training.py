"""A stand-in with the names of Megatron-LM's loop, which itself needs a GPU."""

from types import SimpleNamespace

import torch
from megatron.core.pipeline_parallel import get_forward_backward_func

_arguments = SimpleNamespace()


def get_args():
    return _arguments


def _passes(forward_step, data, model, forward_only):
    return get_forward_backward_func()(
        forward_step_func=forward_step,
        data_iterator=data,
        model=model,
        num_microbatches=2,
        seq_length=5,
        micro_batch_size=2,
        forward_only=forward_only,
    )


def train_step(forward_step, data, model, optimizer, iteration=None):
    optimizer.zero_grad()
    parts = _passes(forward_step, data, model, forward_only=False)
    updated, norm, _ = optimizer.step()
    return {"lm loss": sum(part["lm loss"] for part in parts) / len(parts)}, not updated, norm


@torch.no_grad()
def evaluate(forward_step, data, model):
    _passes(forward_step, data, model, forward_only=True)


def save_checkpoint(model):
    torch.save(model.state_dict(), "megatron.pt")
