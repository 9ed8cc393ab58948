"""Megatron Core's own schedule and optimizer wrappers, moved to the CPU."""

import torch
from scenarios import main, scenario
from torch.utils.data import DataLoader


def on_cpu(make):
    return lambda *args, device=None, **kwargs: make(*args, **kwargs)


torch.jit.script = lambda function: function  # it names this at import, and does not use it
torch.tensor, torch.zeros = on_cpu(torch.tensor), on_cpu(torch.zeros)
torch.Tensor.type = lambda self: "torch.cuda.FloatTensor"

from megatron.core import optimizer as wrappers  # noqa: E402
from megatron.core import parallel_state  # noqa: E402
from megatron.core.enums import ModelType  # noqa: E402
from megatron.core.transformer import TransformerConfig  # noqa: E402
from megatron.training import training  # noqa: E402


def forward_step(data, model):
    def loss_of(output):
        loss = output.square().mean()
        return loss, {"lm loss": loss.detach().clone()}

    return model(next(data)["tokens"]), loss_of


def setup(direct_backward):
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    parallel_state.initialize_model_parallel()
    model = torch.nn.Embedding(9, 1)
    model.weight.register_post_accumulate_grad_hook(lambda w: setattr(w, "main_grad", w.grad))
    model.model_type = ModelType.encoder_or_decoder
    model.config = TransformerConfig(num_layers=1, hidden_size=4, num_attention_heads=1)
    model.config.deallocate_pipeline_outputs = direct_backward
    model.set_input_tensor = lambda _: None
    config = wrappers.OptimizerConfig(lr=0.125, fp16=True, clip_grad=0.0)
    inner = torch.optim.SGD(model.parameters(), lr=0.125)
    wrapper = wrappers.Float16OptimizerWithFloat16Params(
        inner, config, wrappers.ConstantGradScaler(64.0), None
    )
    optimizer = wrappers.ChainedOptimizer([wrapper])
    model.config.grad_scale_func = optimizer.scale_loss
    data = iter(DataLoader([{"tokens": row} for row in torch.randint(9, (40, 5))], 2))
    return data, model, optimizer


def overflow(model):
    hook = model.weight.register_hook(lambda gradient: hook.remove() or gradient * float("inf"))


@scenario
def resumed():
    data, model, optimizer = setup(direct_backward=True)
    for iteration in range(100, 104):
        # Old releases set the first, and recent ones pass the second.
        training.get_args().curr_iteration = iteration if iteration < 102 else 0
        given = {} if iteration < 102 else {"iteration": iteration}
        if iteration == 101:
            overflow(model)
        losses, skipped, _ = training.train_step(forward_step, data, model, optimizer, **given)
        print("loss", losses["lm loss"].item())
        print("skipped", int(skipped))
        if iteration == 102:
            training.evaluate(forward_step, data, model)
            training.save_checkpoint(model)


@scenario
def own_loop():
    data, model, optimizer = setup(direct_backward=False)
    for iteration in range(4):
        if iteration == 1:
            overflow(model)
        optimizer.zero_grad()
        parts = training._passes(forward_step, data, model, forward_only=False)
        print("loss", sum(part["lm loss"].item() for part in parts) / 2)
        print("skipped", int(not optimizer.step()[0]))


main()
