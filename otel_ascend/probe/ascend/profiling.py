"""MindSpore's ProfilingManager, with the agent in the place of the vendor's profiling service."""

from __future__ import annotations

import json
import operator
import os
import re
import time
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

from otel_ascend.errors import say
from otel_ascend.probe.ascend import profiling_wire
from otel_ascend.probe.ascend.profiling_reporter import OK, Reporter, send
from otel_ascend.probe.guard import failed
from otel_ascend.probe.link import link

FRAMEWORK = "Framework"  # our own engine
FEATURES = ("training_trace", "task_trace", "op_trace")
_MAX_JOB_ID = (1 << 64) - 1


class Plugin(Protocol):
    """Each method fails by raising or by returning a number other than 0."""

    def init(self, reporter: Reporter) -> int | None: ...
    def on_new_config(self, switches: dict[str, str]) -> int | None: ...
    def uninit(self) -> int | None: ...


class Engine(Protocol):
    def create_plugin(self) -> Plugin: ...
    def release_plugin(self, plugin: Plugin) -> int | None: ...


class _Running(NamedTuple):
    module: str
    engine: Engine
    plugin: Plugin


def _check(status: Any) -> None:
    if type(status) is int and status != OK:
        raise RuntimeError(f"it returned {status}")


class ProfilingManager:
    """One for each process. It reads the environment anew at each call, and never raises."""

    _instance: ClassVar[ProfilingManager | None] = None
    reporter: Reporter
    _devices: list[int]  # those started, in order
    _engines: dict[str, Engine]
    _running: list[_Running]

    def __new__(cls) -> ProfilingManager:
        if cls._instance is None:
            self = cls._instance = super().__new__(cls)
            self._devices, self._engines, self._running = [], {}, []
            self.reporter = Reporter(self._device_for)
            link.on_leave.append(self.stop)
            os.register_at_fork(after_in_child=self._devices.clear)
            os.register_at_fork(after_in_child=self._running.clear)
        return cls._instance

    @property
    def enabled(self) -> bool:
        return os.environ.get("PROFILING_MODE") == "true"

    @property
    def job_id(self) -> int:
        """The digits with which `JOB_ID` begins, or 0."""
        digits = re.match(r"\s*\+?0*([0-9]{1,21})", os.environ.get("JOB_ID", ""))
        return min(int(digits[1]), _MAX_JOB_ID) if digits else 0

    @property
    def features(self) -> list[str]:
        """From `PROFILING_OPTIONS`: all that colons separate, or the traces that JSON turns on."""
        return self._options()[0]

    def start_config(self, device_id: int = 0) -> str:
        """The `startCfg` document for a device."""
        features = [{"name": name} for name in self.features]
        device = {"deviceID": str(device_id), "features": features, "jobID": str(self.job_id)}
        return json.dumps({"startCfg": [device]}, separators=(",", ":"))

    def register_engine(self, module: str, engine: Engine) -> bool:
        """The engine's plugin runs while any device is started. A module has one engine."""
        if module == FRAMEWORK or module in self._engines:
            return False
        if self._devices and not self._start_engine(module, engine):
            return False
        self._engines[module] = engine
        return True

    def start(self, device_id: int = 0) -> bool:
        if not self.enabled or device_id in self._devices:
            return True
        problem = self._options()[2]
        if not hasattr(device_id, "__index__") or not 0 <= device_id < 1 << 31:
            problem = f"{device_id!r} is no device id"
        if problem:
            say(f"profiling did not start: {problem}")
            return False
        link.join()
        device = operator.index(device_id)
        self._devices.append(device)
        self._mark(
            profiling_wire.STARTED,
            device,
            job=str(self.job_id),
            features=self.features,
            engines=[FRAMEWORK, *self._engines],
            config=self.start_config(device),
        )
        engines = self._engines.items() if self._devices == [device] else ()
        if all(self._start_engine(module, engine) for module, engine in engines):
            return True
        self.stop(device)
        return False

    def report_task_names(self, names: Mapping[Any, str], device_id: int | None = None) -> bool:
        """Names tasks by ascending id. A key may also be `(stream id, task id)`."""
        try:
            entries = sorted(
                ([*map(operator.index, key if isinstance(key, tuple) else [key])], name)
                for key, name in names.items()
            )
        except (TypeError, AttributeError):
            return False
        return bool(entries) and all(
            self.reporter.report_name("_".join(map(str, ids)), name, device_id) == OK
            for ids, name in entries
        )

    def stop(self, device_id: int | None = None) -> bool:
        """Ends one device's session, or all. Tasks that still lack a name go out without one."""
        devices = [device for device in self._devices if device_id in (None, device)]
        stopped = True
        while self._running and devices == self._devices:
            stopped &= self._stop_engine(self._running.pop())
        for device in devices:
            self._devices.remove(device)
            self._mark(profiling_wire.STOPPED, device)
        return stopped

    def _device_for(self, device_id: int | None) -> int | None:
        if device_id is None:
            return self._devices[-1] if self._devices else None
        return int(device_id) if device_id in self._devices else None

    def _options(self) -> tuple[list[str], dict[str, str], str]:
        """The features, the switches for plugins, and what is wrong with the options."""
        text = os.environ.get("PROFILING_OPTIONS")
        if text is None:
            return [], {}, ""
        if not text.lstrip().startswith("{"):
            return text.split(":"), dict.fromkeys(text.split(":"), "on"), ""
        try:
            switches = {key: str(value) for key, value in json.loads(text).items()}
        except ValueError as error:
            return [], {}, f"PROFILING_OPTIONS is not valid JSON: {error}"
        return [key for key in switches if key in FEATURES and switches[key] == "on"], switches, ""

    def _mark(self, kind: int, device: int, **fields: Any) -> None:
        payload = json.dumps({"time_ns": time.time_ns(), **fields}).encode()
        send(kind, device, b"", payload)

    def _start_engine(self, module: str, engine: Engine) -> bool:
        try:
            plugin = engine.create_plugin()
            self._running.append(_Running(module, engine, plugin))
            _check(plugin.init(self.reporter))
            _check(plugin.on_new_config(self._options()[1]))
        except Exception as error:
            failed(f"starting the profiling engine {module}", error)
            return False
        return True

    def _stop_engine(self, running: _Running) -> bool:
        try:
            try:
                _check(running.plugin.uninit())
            finally:
                _check(running.engine.release_plugin(running.plugin))
        except Exception as error:
            failed(f"stopping the profiling engine {running.module}", error)
            return False
        return True
