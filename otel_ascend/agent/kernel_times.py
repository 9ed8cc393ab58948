"""What the rules need of some steps' kernels."""

import numpy as np

from otel_ascend.catalog import core, imported
from otel_ascend.diagnose.rule import KernelTimes
from otel_ascend.otlp.spans import type_of
from otel_ascend.records import Kernels

_ON_AI_CPU = (core.CORE, "AI_CPU")
_LARGE_TRANSFER = 1 << 20  # smaller ones show a link's latency, not its speed
_MOST_TYPES = 256


def kernel_times(kernels: Kernels, steps: int) -> KernelTimes:
    """`kernels.step` counts the steps from 0."""
    kernels = kernels.by_type()
    if len(kernels.labels) > 256:
        kernels = kernels.compact()
    types: dict[tuple[str, bool], int] = {}
    collectives, places = set(), []
    for label in kernels.labels:
        key = (type_of(label), _ON_AI_CPU in label.attributes)
        if label.communication:
            collectives.add(key[0])
        elif len(types) < _MOST_TYPES:
            types.setdefault(key, len(types) + 1)
        places.append(0 if label.communication else types.get(key, 0))
    width = len(types) + 1
    cells = np.array(places)[kernels.label]
    cells += kernels.step * width
    sums = np.bincount(cells, kernels.end_ns - kernels.start_ns, steps * width)
    link_bytes = link_s = 0.0
    if {imported.LINK_BYTES, imported.BANDWIDTH} <= kernels.columns.keys():
        sizes, speeds = kernels.columns[imported.LINK_BYTES], kernels.columns[imported.BANDWIDTH]
        large = (sizes >= _LARGE_TRANSFER) & (speeds > 0)
        link_bytes, link_s = float(sizes[large].sum()), float((sizes[large] / speeds[large]).sum())
    seconds = sums.reshape(steps, width)[:, 1:] / 1e9
    return KernelTimes(list(types), seconds, collectives, link_bytes, link_s)
