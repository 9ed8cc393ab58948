"""The settings that hold for each step of one rank."""

from dataclasses import replace
from typing import Any

from otel_ascend.settings import Settings, values_of

STOPPED = {"trace": "none", "device_trace": "off", "profiler": False}  # what a limit leaves
_KEPT_STAGES = 64
_FIRST_PROFILED_KEY = 2  # only its first step shows that a process trains


class Plan:
    def __init__(self, settings: Settings) -> None:
        self._stages: list[tuple[int, Settings]] = []  # each from a key on
        self._captures: list[tuple[range, dict[str, Any]]] = []
        self.changed_at = 0  # the key of the latest change
        self.switch(1, settings)

    def switch(self, key: int, settings: Settings) -> None:
        """The settings' limits count from this step."""
        earlier = [stage for stage in self._stages if stage[0] < key]
        self._stages = [*earlier[-_KEPT_STAGES:], (key, settings)]
        if settings.profiler:
            begin = max(key, _FIRST_PROFILED_KEY)
            self.amend(key, {"profiler": False})
            self.amend(begin, {"profiler": True})
            self.amend(begin + settings.profiler_steps, {"profiler": False})
        if settings.step_limit:
            self.amend(key + settings.step_limit, STOPPED)
        self.changed_at = key

    def amend(self, key: int, values: dict[str, Any]) -> None:
        """Changes some settings from this step on."""
        stages = sorted({**dict(self._stages), key: self._base(key)}.items())
        self._stages = [(k, replace(s, **values) if k >= key else s) for k, s in stages]
        self.changed_at = key

    def capture(self, keys: range, values: dict[str, Any]) -> None:
        """Overrides some settings for these steps alone."""
        self._captures = [*self._captures[-_KEPT_STAGES:], (keys, values)]

    def at(self, key: int) -> Settings:
        settings = self._base(key)
        for keys, values in self._captures:
            if key in keys:
                settings = replace(settings, **values)
        return settings

    def cuts(self) -> list[int]:
        """The keys at which the settings may differ from those of the step before."""
        ends = (end for keys, _ in self._captures for end in (keys.start, keys.stop))
        return sorted({*(key for key, _ in self._stages), *ends})

    def for_probe(self, key: int) -> list[tuple[int, dict[str, Any]]]:
        """What holds from this step on, as `probe.plan` reads it."""
        keys = [key, *(cut for cut in self.cuts() if cut > key)]
        return [(first, values_of(self.at(first))) for first in keys]

    def _base(self, key: int) -> Settings:
        begun = (settings for first, settings in reversed(self._stages) if first <= key)
        return next(begun, self._stages[0][1])
