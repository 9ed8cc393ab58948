"""A process that joins a process group is a rank, and the group knows its number."""

from __future__ import annotations

from typing import Any

from otel_ascend.probe import hooks
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.identity import Place
from otel_ascend.probe.link import link
from otel_ascend.probe.pytorch.compiler import torch


@guarded
def _join() -> None:
    if torch.distributed.is_initialized():
        link.join(Place(torch.distributed.get_rank(), torch.distributed.get_world_size()))


def _init_process_group(original: hooks.Function) -> hooks.Function:
    def hook(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        _join()
        return result

    return hook


def install() -> None:
    if torch.distributed.is_available():
        hooks.wrap(torch.distributed, "init_process_group", _init_process_group)
        _join()
