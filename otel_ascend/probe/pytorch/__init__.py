"""PyTorch, with or without torch_npu. These modules load only once the job has imported it."""

from __future__ import annotations

from typing import Any


def install(torch: Any) -> None:
    from otel_ascend.probe.guard import guarded
    from otel_ascend.probe.pytorch import collectives, compiler, data, distributed, forward, update

    for part in (compiler, forward, update, data, distributed, collectives):
        guarded(part.install)()
