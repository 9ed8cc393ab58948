"""The job that `otel-ascend verify` runs. Given a folder, it runs under the vendor's profiler."""

from __future__ import annotations

import importlib
import sys
from typing import Any

STEPS = 6


def _launch(matrix: Any, number: int) -> None:
    """Each step has its own count of kernels, so one that lands in the wrong step shows."""
    for _ in range(20 * number):
        (matrix @ matrix + matrix).relu()


def main(folder: str | None = None) -> None:
    torch, torch_npu = map(importlib.import_module, ("torch", "torch_npu"))
    matrix = torch.ones(4096, 4096, dtype=torch.float16).npu()  # large, so the device lags
    _launch(matrix, 1)
    torch_npu.npu.synchronize()
    if folder is None:
        from otel_ascend.probe.api import step

        for number in range(1, STEPS + 1):
            with step():
                _launch(matrix, number)
        torch_npu.npu.synchronize()
        return
    vendor = torch_npu.profiler
    with vendor.profile(
        activities=[vendor.ProfilerActivity.CPU, vendor.ProfilerActivity.NPU],
        schedule=vendor.schedule(wait=0, warmup=1, active=STEPS, repeat=1),
        on_trace_ready=vendor.tensorboard_trace_handler(folder),
    ) as profiler:
        for number in range(STEPS + 1):
            _launch(matrix, number)
            torch_npu.npu.synchronize()
            profiler.step()


if __name__ == "__main__":
    main(*sys.argv[1:])
