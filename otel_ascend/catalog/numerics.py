"""Overflows, loss scaling and tensor dumps."""

from otel_ascend.catalog import Attribute, EventName, Metric

MODULE = Attribute("training.module", "A module, by its model's name for it, or an operator.")
PASS = Attribute("training.pass", "`forward` or `backward`.")
OVERFLOWED = Attribute(
    "training.overflow.value", "What was not finite: `loss`, `gradient_norm` or `tensor`."
)
SPOILT = Attribute("training.overflow.weight", "A weight that was not finite beforehand.")
INHERITED = Attribute(
    "training.overflow.inherited", "The operator only shows it first: its source was not dumped."
)
DUMP_REASON = Attribute("training.dump.reason", "`overflow`, `exception` or `all`.")
DUMP_PATH = Attribute("training.dump.path", "The file, on the rank's own machine.")
TENSOR_ROLE = Attribute("training.tensor.role", "`input`, `output` or `parameter`.")
TENSOR_SLOT = Attribute("training.tensor.slot", "Its place among the inputs or outputs, from 0.")
TENSOR_SHAPE = Attribute("training.tensor.shape", "Its dimensions.")
TENSOR_TYPE = Attribute("training.tensor.type", "Its data type, such as `float16`.")
TENSOR_MAX = Attribute("training.tensor.max", "Its greatest element.")
TENSOR_MIN = Attribute("training.tensor.min", "Its least element.")
TENSOR_MEAN = Attribute("training.tensor.mean", "The mean of its elements.")
TENSOR_NORM = Attribute("training.tensor.norm", "Its L2 norm.")
TENSOR_NANS = Attribute("training.tensor.nan_count", "Its elements that are NaN.")
TENSOR_INFS = Attribute("training.tensor.inf_count", "Its elements that are infinite.")

OVERFLOW = EventName("training.overflow", "A rank's values have stopped being finite.")
DUMP = EventName("training.dump", "A tensor, or its statistics, went to local disk.")

OVERFLOWS = Metric(
    "training.overflow.steps",
    "counter",
    "{step}",
    "Steps whose loss or gradients were not finite, a gradient scaler's skips aside.",
)
SKIPS = Metric(
    "training.loss.scale.skips", "counter", "{step}", "Updates that a gradient scaler skipped."
)

# What a closer look found: `step`, and any of `module`, `pass`, `batch`, `weight` and `sound`.
# `weight` names a weight that was not finite when that step began; `sound` says that none was.
LOOK_FACT = "overflow.look"
# The job has made another optimizer, so its loss may start afresh.
NEW_OPTIMIZER_FACT = "optimizer.new"
