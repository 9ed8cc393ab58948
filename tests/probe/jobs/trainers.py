"""Jobs whose loop belongs to a library. None knows of otel-ascend."""

import logging
import time
import warnings

import accelerate
import lightning
import torch
import transformers
from scenarios import main, scenario
from torch import nn
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

mse = nn.functional.mse_loss
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
warnings.simplefilter("ignore")


def batches(count):
    return DataLoader([(torch.randn(4), torch.randn(1)) for _ in range(2 * count)], 2)


class Printer(transformers.TrainerCallback):
    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs:
            print("step", state.global_step)
            for name in ("loss", "grad_norm", "learning_rate"):
                print(name, logs[name])


def run_trainer(resume=None, **options):
    model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1))
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (12, 5))]
    arguments = TrainingArguments(
        "trainer",
        max_steps=6,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=4,
        use_cpu=True,
        disable_tqdm=True,
        **options,
    )
    trainer = Trainer(model, arguments, None, rows, rows[:3], callbacks=[Printer])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume)


@scenario
def trainer():
    run_trainer(save_steps=2)


@scenario
def trainer_resumed():
    run_trainer("trainer/checkpoint-2", save_strategy="no")


@scenario
def accelerated():
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = nn.Linear(4, 1)
    model, optimizer, data, held_out = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), lr=0.125), batches(4), batches(3)
    )
    for _ in range(2):
        model.train()
        total = 0
        for x, y in data:
            with accelerator.accumulate(model):
                loss = mse(model(x), y)
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            total += loss.item() / 2
            if accelerator.sync_gradients:
                print("loss", total)
                total = 0
        model.eval()
        with torch.no_grad():
            for x, _ in held_out:
                model(x)
                time.sleep(0.01)
    accelerator.save_state("accelerated")


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 1)

    def training_step(self, batch, _):
        loss = mse(self.second(self.first(batch[0])), batch[1])
        print("part", loss.item())
        return loss

    def validation_step(self, batch, _):
        self.first(batch[0])
        time.sleep(0.01)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.125)


class Manual(Regression):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, index):
        self.manual_backward(super().training_step(batch, index))
        for optimizer in self.optimizers():
            optimizer.step()
        print("step", self.global_step)

    def configure_optimizers(self):
        return [torch.optim.SGD(part.parameters(), lr=0.125) for part in (self.first, self.second)]


def fit(model, epochs, resume=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=epochs, **quiet, **options)
    trainer.fit(model, batches(4), batches(3), ckpt_path=resume)


@scenario
def lit():
    fit(Regression(), 2, accumulate_grad_batches=2, gradient_clip_val=1.0)


@scenario
def lit_resumed():
    options = {"accumulate_grad_batches": 2, "enable_checkpointing": False}
    fit(Regression(), 3, "checkpoints/epoch=1-step=4.ckpt", **options)


@scenario
def lit_manual():
    fit(Manual(), 1, enable_checkpointing=False)


main()
