"""What the probe learns of a step, besides its times."""

from __future__ import annotations

from otel_ascend.catalog import Metric

LOSS = Metric("training.loss", "gauge", "", "The step's loss, unscaled.")

# Each is a column of the step table. A gauge shows the latest step's value, a counter their sum.
STEP_VALUES: dict[str, Metric] = {
    "loss": LOSS,
}
