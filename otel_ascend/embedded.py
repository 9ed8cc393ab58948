"""Observing from within the job, where no `otel-ascend run` has started probe and agent.

Under `run` this file loads with nothing installed, so our dependencies load only on use.
"""

from __future__ import annotations

import atexit
import os
import sys
from typing import TYPE_CHECKING, Any

from otel_ascend.errors import UserError, say
from otel_ascend.probe import imports, seen, startup, wire
from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link
from otel_ascend.probe.timeline import timeline

if TYPE_CHECKING:
    from otel_ascend.agent.supervisor import Supervisor
    from otel_ascend.providers import OwnProviders


class _Observation:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.providers: OwnProviders | None = None
        self._settings = None if _has_agent() else _load(settings)
        self._supervisor: Supervisor | None = None
        self._displaced: dict[str, str | None] = {}
        self._pid = os.getpid()

    def start_agent(self, *_: object) -> None:
        settings, self._settings = self._settings, None
        if settings is None or _has_agent():
            return
        from otel_ascend.agent.supervisor import Supervisor

        self._supervisor, self._pid = Supervisor(settings, "live"), os.getpid()
        # Ranks that this process launches then share its agent.
        for name, value in self._supervisor.job_environment().items():
            if os.environ.get(name) != value:
                self._displaced[name] = os.environ.get(name)
                os.environ[name] = value
        atexit.register(self.stop_agent)
        seen.watch()

    @guarded
    def stop_agent(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor is None or os.getpid() != self._pid:
            return
        link.leave()
        supervisor.finish()
        link.reset()
        timeline.reset()
        for name, value in self._displaced.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


_current: _Observation | None = None


def _has_agent() -> bool:
    return os.path.exists(f"{link.session}/{wire.SETTINGS_FILE}")


def _load(values: dict[str, Any]) -> Any:
    from otel_ascend import settings

    unknown = values.keys() - {"config", *settings.Settings.__dataclass_fields__}
    if unknown:
        raise UserError(f"there is no setting {min(unknown)!r}")
    return settings.load(values)


def _end_of_cell(*_: object) -> None:
    timeline.rest()
    timeline.interrupt()


def _notebook_events() -> Any:
    return getattr(getattr(sys.modules.get("IPython"), "get_ipython", object)(), "events", None)


def start(tracer_provider: Any, meter_provider: Any, settings: dict[str, Any], now: bool) -> None:
    """Unless `now`, the agent waits for a sign of training: most programs never give one."""
    global _current
    if _current is not None:
        return
    current = _current = _Observation(settings)
    link.open_session = guarded(current.start_agent)
    if now:
        link.open_session()
    for name in seen.FRAMEWORKS:
        imports.when_imported(name, current.start_agent)
    if tracer_provider is not None or meter_provider is not None:
        from otel_ascend.providers import OwnProviders

        current.providers = OwnProviders(tracer_provider, meter_provider)
    if events := _notebook_events():
        events.register("post_run_cell", _end_of_cell)
    startup.start()


def instrument(*, tracer_provider: Any = None, meter_provider: Any = None, **settings: Any) -> None:
    """Starts observing this process and the ranks that it launches. Keywords are settings."""
    try:
        start(tracer_provider, meter_provider, settings, now=True)
    except UserError as error:
        say(f"not observing this process: {error}")


def uninstrument() -> None:
    """Takes the hooks out. An agent that `instrument` started delivers, sums up and ends."""
    global _current
    current, _current = _current, None
    if current is None:
        return
    startup.stop()
    link.open_session = None
    if events := _notebook_events():
        events.unregister("post_run_cell", _end_of_cell)
    if current.providers:
        current.providers.close()
    current.stop_agent()
