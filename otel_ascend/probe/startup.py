"""Turns the probe on and off. Nothing heavy loads until the job imports a framework."""

from __future__ import annotations

import sys
import time

from otel_ascend.probe import imports

# When the job has imported the module on the left, we call the function on the right with it.
# Both sides are dotted names; the right is within this package.
INTEGRATIONS = (
    ("mindspore", "mindspore.install"),
    ("torch", "pytorch.install"),
    ("accelerate", "trainers.huggingface.install_accelerate"),
    ("transformers.trainer", "trainers.huggingface.install_trainer"),
    ("lightning.pytorch", "trainers.lightning.install"),
    ("pytorch_lightning", "trainers.lightning.install"),
    ("megatron.core.optimizer", "trainers.megatron.install_optimizers"),
    ("megatron.core.pipeline_parallel.schedules", "trainers.megatron.install_schedules"),
    ("megatron.training.training", "trainers.megatron.install_training"),
    ("mindspeed_llm.training.training", "trainers.megatron.install_training"),
    ("mindspeed_mm.training", "trainers.megatron.install_training"),
    ("opentelemetry.sdk.trace", "otel.install"),
    ("otel_ascend.probe.timeline", "ascend.tracing.install"),
    ("otel_ascend.probe.timeline", "watcher.install"),
    ("otel_ascend.probe.timeline", "leaving.install"),
    ("torch", "exits.install"),
    ("mindspore", "exits.install"),
    ("torch_npu", "ascend.allocator.install"),
    ("torch", "pipeline.pytorch.install"),
    ("mindspore", "pipeline.mindspore.install"),
    ("torch", "numerics.install_pytorch"),
    ("mindspore", "numerics.install_mindspore"),
    ("torch._dynamo.convert_frame", "graph.dynamo.install"),
    ("mindspore", "graph.mindspore.install"),
    ("torch_npu", "graph.fallbacks.install"),
)

began = time.monotonic()
running = False


def start() -> None:
    global running
    if not running:
        running = True
        for trigger, function in INTEGRATIONS:
            imports.when_imported(trigger, _Integration(function))


def stop() -> None:
    """Ends the open step and takes every hook out again."""
    global running
    from otel_ascend.probe import hooks
    from otel_ascend.probe.timeline import timeline

    running = False
    imports.forget()
    timeline.finish()
    hooks.restore()


class _Integration:
    def __init__(self, function: str) -> None:
        self._home, _, self._name = f"otel_ascend.probe.{function}".rpartition(".")

    def __call__(self, module: object) -> None:
        __import__(self._home)
        getattr(sys.modules[self._home], self._name)(module)
