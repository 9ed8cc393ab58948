"""A kernel span by the bulk encoder alone, beside the stock SDK."""

import time

import numpy as np
import stock_sdk

from otel_ascend.agent.traces import encode_traces
from otel_ascend.catalog import core
from otel_ascend.records import Kernels, Label, Operator, Origin, Ranges


def cost(steps, per_step, names):
    """CPU seconds a span, ids and linked traces included."""
    chance, origin, count = np.random.default_rng(0), Origin("bench"), steps * per_step
    labels = [Operator(f"Type{n % 40}", f"aclnnOp{n}_OpAiCore_Type{n % 40}") for n in range(names)]
    start = 1_750_000_000 * 10**9 + np.arange(count) * 1000
    columns = {
        core.TASK_ID: np.arange(count) % 65536,
        core.STREAM_ID: chance.integers(2, 8, count),
        core.DEVICE_ID: np.zeros(count, np.int64),
    }
    label, step = chance.integers(0, names, count), np.arange(count) // per_step
    kernels = Kernels(origin, labels, label, step, start, start + 900, columns)
    keys, first = np.arange(steps), start[::per_step]
    roots = Ranges(origin, [Label(core.STEP)], keys * 0, keys, first, first + per_step * 1000)
    no_ranges = Ranges(origin, [], *[keys[:0]] * 4)
    costs = []
    for _ in range(15):
        begin = time.process_time()
        spans = sum(items for _, items in encode_traces(1, roots, no_ranges, kernels))
        costs.append((time.process_time() - begin) / spans)
    return min(costs)


sdk = stock_sdk.kernel_cost()
print(f"{'stock SDK':44} {sdk * 1e6:7.2f} us")
for shape in [(1, 200, 50), (1, 5000, 300), (20, 2500, 300), (4, 250_000, 5000)]:
    ours = cost(*shape)
    title = "{} steps of {:,} kernels, {:,} names".format(*shape)
    print(f"{title:44} {ours * 1e6:7.2f} us {sdk / ours:6.0f}x  (target 100x)")
