"""What the probe learns of a rank and of a step, besides its times."""

from __future__ import annotations

from otel_ascend.catalog import Attribute, Metric
from otel_ascend.catalog.numerics import SKIPS

WORLD_SIZE = Attribute("training.world.size", "Resource. The number of ranks in the job.")
LOCAL_RANK = Attribute("training.local.rank", "Resource. The rank within its node.")
RESTARTS = Attribute("training.restart.count", "Resource. Restarts by torchrun and by Slurm.")

LOSS = Metric("training.loss", "gauge", "", "The step's loss, unscaled.")
LEARNING_RATE = Metric("training.learning_rate", "gauge", "", "Of the first parameter group.")
GRADIENT_NORM = Metric("training.gradient.norm", "gauge", "", "Where the job computes it.")
LOSS_SCALE = Metric("training.loss.scale", "gauge", "", "The factor of a gradient scaler.")
SAMPLES = Metric("training.samples", "counter", "{sample}", "Samples that the rank trained on.")
TOKENS = Metric("training.tokens", "counter", "{token}", "Their input ids, padding included.")
GC_TIME = Metric("training.gc.time", "counter", "s", "Pauses for Python's garbage collector.")
COLLECTIVE_WAIT = Metric(
    "training.collective.wait.time", "counter", "s", "The host's wait in collectives, within steps."
)
COLLECTIVE_COUNT = Metric(
    "training.collective.count", "counter", "{collective}", "Collectives that the host waited for."
)

# Each is a column of the step table. A gauge shows the latest step's value, a counter their sum.
STEP_VALUES: dict[str, Metric] = {
    "loss": LOSS,
    "learning_rate": LEARNING_RATE,
    "gradient_norm": GRADIENT_NORM,
    "loss_scale": LOSS_SCALE,
    "samples": SAMPLES,
    "tokens": TOKENS,
    "gc_time": GC_TIME,
    "collective_wait": COLLECTIVE_WAIT,
    "skipped": SKIPS,
}

SAMPLE_RATE = Metric("training.samples.rate", "gauge", "{sample}/s", "Since the last export.")
TOKEN_RATE = Metric("training.tokens.rate", "gauge", "{token}/s", "Since the last export.")
MFU = Metric("training.mfu", "gauge", "1", "`flops_per_step` as a share of the device's peak.")

# A step's value divided by its duration.
STEP_RATES: dict[str, Metric] = {"samples": SAMPLE_RATE, "tokens": TOKEN_RATE}

# A fact: the rank is a stage of a model pipeline. Its "stage" is None where not known.
STAGE_FACT = "pipeline_stage"
