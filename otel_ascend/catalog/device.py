"""What the bridge adds to a job on Ascend devices, besides kernels."""

from __future__ import annotations

from otel_ascend.catalog import Attribute, Metric, SpanName

LAUNCH = SpanName("ascend.launch", "The host handing one task to the device.")

MEMORY_STATE = Attribute(
    "ascend.allocator.state", "`allocated` to tensors, or `reserved` from the device."
)
MEMORY = Metric(
    "ascend.allocator.memory", "gauge", "By", "Memory of torch_npu's allocator.", (MEMORY_STATE,)
)
PEAK_MEMORY = Metric(
    "ascend.allocator.memory.peak",
    "gauge",
    "By",
    "Its peak, since the job last reset the statistics.",
    (MEMORY_STATE,),
)
RETRIES = Metric(
    "ascend.allocator.retries", "counter", "{retry}", "Allocations that had to empty the cache."
)
FAILURES = Metric(
    "ascend.allocator.failures", "counter", "{failure}", "Allocations that ran out of memory."
)
