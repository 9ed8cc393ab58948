"""The profilers of PyTorch, torch_npu and MindSpore, behind one interface.

Steps are marked from 1. Ascend's files are analysed later, outside the job: that takes minutes,
prints, and changes how the process starts its children.
"""

from __future__ import annotations

import gc
import importlib
import os
import sys
import traceback
from typing import Any

from otel_ascend.catalog.profiler import AICORE_METRICS, STEP_MARK
from otel_ascend.probe.link import link

_LAST_STEP = 1 << 30
_NEEDED_VARIABLES = ("ASCEND", "PATH", "LD_LIBRARY_PATH", "TOOLCHAIN")
_QUIET_KINETO = ("KINETO_LOG_LEVEL", "6")


class Unavailable(Exception):
    pass


def _instances(kind: type) -> list[Any]:
    """Finds the job's profilers without a hook that every job would carry."""
    return [
        item
        for item in gc.get_referrers(kind, *kind.__subclasses__())
        if issubclass(type(item), kind)
    ]


class Profiler:
    def __init__(self, folder: str, settings: dict[str, Any]) -> None:
        """Starts it."""

    @classmethod
    def entrances(cls) -> list[tuple[Any, str]]:
        """The classes and methods by which the job would start a profiler of its own."""
        raise NotImplementedError

    @classmethod
    def in_use(cls) -> bool:
        raise NotImplementedError

    def mark(self) -> None:
        """A step begins."""
        raise NotImplementedError

    def stop(self) -> dict[str, Any]:
        """Gives what the reader of its files must know."""
        raise NotImplementedError


class Torch(Profiler):
    """What `torch.profiler` runs. That wrapper would first spend seconds importing Inductor."""

    def __init__(self, folder: str, settings: dict[str, Any]) -> None:
        self._api = sys.modules["torch"].autograd.profiler
        self._path = os.path.join(folder, "trace_view.json")
        self._mark: Any = None
        self._marks = 0
        calls = settings["profiler_stacks"] or settings["profiler_modules"]
        self._profile = self._api.profile(use_kineto=True, record_shapes=True, with_stack=calls)
        name, quiet = _QUIET_KINETO
        before = os.environ.get(name)
        os.environ[name] = before or quiet
        try:
            self._profile.__enter__()
        finally:
            if before is None:
                del os.environ[name]

    @classmethod
    def entrances(cls) -> list[tuple[Any, str]]:
        api = sys.modules["torch"].autograd.profiler
        others = [(api.emit_nvtx, "__enter__"), (api.emit_itt, "__enter__")]
        return [(api.profile, "_prepare_trace"), *others]

    @classmethod
    def in_use(cls) -> bool:
        autograd = sys.modules["torch"].autograd
        begun = (p for p in _instances(autograd.profiler.profile) if getattr(p, "entered", False))
        return autograd._profiler_enabled() or any(p.kineto_results is None for p in begun)

    def mark(self) -> None:
        self._end_mark()
        self._marks += 1
        self._mark = self._api.record_function(f"{STEP_MARK}{self._marks}")
        self._mark.__enter__()

    def _end_mark(self) -> None:
        if self._mark:
            self._mark.__exit__(None, None, None)

    def stop(self) -> dict[str, Any]:
        self._end_mark()
        self._profile.__exit__(None, None, None)
        self._profile.export_chrome_trace(self._path)
        return {"marked": True, "analyse": None}


class _Scheduled(Profiler):
    """torch_npu and MindSpore share a design: one step of warm-up, then `step` marks each."""

    module = ""
    metrics_enum = ""

    def __init__(self, folder: str, settings: dict[str, Any]) -> None:
        api, self._folder = importlib.import_module(self.module), folder
        options = self.options(settings)
        activities = [api.ProfilerActivity.CPU]
        if self.on_npu():
            activities.append(api.ProfilerActivity.NPU)
            level = settings["task_time_level"]
            metrics = AICORE_METRICS["none" if level == "L0" else settings["aicore_metrics"]]
            options["experimental_config"] = api._ExperimentalConfig(
                profiler_level=getattr(api.ProfilerLevel, level.replace("L", "Level")),
                aic_metrics=getattr(getattr(api, self.metrics_enum), metrics),
            )
        self._profile = api.profile(
            activities=activities,
            schedule=api.schedule(wait=0, warmup=1, active=_LAST_STEP, repeat=1),
            on_trace_ready=api.tensorboard_trace_handler(folder, analyse_flag=False),
            with_stack=settings["profiler_stacks"],
            **options,
        )
        self._profile.start()

    def options(self, settings: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def on_npu(self) -> bool:
        return True

    @classmethod
    def in_use(cls) -> bool:
        """They keep their options in one global place, so even one not yet started counts."""
        found = (item for kind, _ in cls.entrances() for item in _instances(kind))
        return any(not getattr(item, "stopped", False) for item in found)

    def mark(self) -> None:
        self._profile.step()

    def stop(self) -> dict[str, Any]:
        profile = self._profile
        # Only the end of its schedule stops it without a warning of incomplete data.
        profile.step_num, profile.current_action = _LAST_STEP, profile.schedule(_LAST_STEP)
        profile.step()
        profile.stop()
        profile.stopped = True
        code = f"import sys; from {self.module}.profiler import analyse; analyse(sys.argv[1])"
        environment = {k: v for k, v in os.environ.items() if k.startswith(_NEEDED_VARIABLES)}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        command = [sys.executable, "-c", code, self._folder]
        return {"marked": self.on_npu(), "analyse": command, "environment": environment}


class TorchNpu(_Scheduled):
    module, metrics_enum = "torch_npu.profiler", "AiCMetrics"

    def options(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"record_shapes": True, "with_modules": settings["profiler_modules"]}

    @classmethod
    def entrances(cls) -> list[tuple[Any, str]]:
        return [(importlib.import_module(cls.module).profile, "__init__")]

    @classmethod
    def in_use(cls) -> bool:
        return super().in_use() or Torch.in_use()


class MindSpore(_Scheduled):
    module, metrics_enum = "mindspore.profiler", "AicoreMetrics"

    def options(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"start_profile": False}

    def on_npu(self) -> bool:
        return _mindspore_on_npu()

    @classmethod
    def entrances(cls) -> list[tuple[Any, str]]:
        api = importlib.import_module(cls.module)
        if not hasattr(api, "profile"):
            raise Unavailable("this MindSpore has no mindspore.profiler.profile; 2.6 has")
        return [(api.profile, "__init__"), (api.Profiler, "__init__")]


def _mindspore_on_npu() -> bool:
    return bool(sys.modules["mindspore"].get_context("device_target") == "Ascend")


def _trains_with_mindspore() -> bool:
    if "mindspore" not in sys.modules or "torch" not in sys.modules:
        return "mindspore" in sys.modules
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any("mindspore" in name for name in names)


def choose() -> type[Profiler]:
    from otel_ascend.probe.ascend import libraries, tracing

    # The runtime reports to one profiler at a time.
    taken = "device_trace is on" if tracing.is_tracing() else libraries.other_profiler(os.environ)
    if _trains_with_mindspore():
        if taken and _mindspore_on_npu():
            raise Unavailable(f"MindSpore's profiler cannot run while {taken}")
        return MindSpore
    if "torch" not in sys.modules:
        raise Unavailable("the job uses neither PyTorch nor MindSpore")
    npu = getattr(sys.modules.get("torch_npu"), "npu", None)
    if not (npu and npu.is_initialized()):
        return Torch
    if taken:
        link.message("notice", text=f"profiling the host alone, since {taken}")
    return Torch if taken else TorchNpu
