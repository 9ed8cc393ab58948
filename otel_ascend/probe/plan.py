"""Changes the settings between two steps, at the step that the agent has named for all ranks.

The agent writes a plan, a list of a step's key and the settings from there on, and then raises
the header's PLAN word. So a job with no change ahead pays for one comparison a step.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from otel_ascend.probe.guard import guarded
from otel_ascend.probe.link import link

FIRST_PLAN_FILE = "first.plan"  # for a process that the agent has not met
PLAN_SUFFIX = ".plan"
PENDING = -1.0


class Plan:
    def __init__(self) -> None:
        # Called on the training thread with all settings, before a step's listeners hear of it.
        self.on_change: list[Callable[[dict[str, Any]], object]] = []
        self.reset()

    def reset(self) -> None:
        self._word = PENDING  # of the plan that was last read
        self._ahead: list[tuple[float, dict[str, Any]]] = []

    def follow(self, word: float, key: float) -> float:
        """Gives the word back once nothing of its plan lies ahead, and until then PENDING."""
        if word != self._word:
            self._word = word
            self._ahead = self._load(word) or []
        if self._ahead and self._ahead[0][0] <= key:
            settings = self.at(key)
            self._ahead = [stage for stage in self._ahead if stage[0] > key]
            link.changed_settings = settings
            for listener in (*self.on_change, _run_profiler):
                guarded(listener)(settings)
        return PENDING if self._ahead else word

    def at(self, key: float) -> dict[str, Any]:
        """The settings of a step to come, as far as they are known."""
        due = [values for first, values in self._ahead if first <= key]
        return due[-1] if due else link.settings()

    @guarded
    def _load(self, word: float) -> Any:
        path = link.path + PLAN_SUFFIX if word else f"{link.session}/{FIRST_PLAN_FILE}"
        try:
            with open(path, encoding="utf-8") as file:
                return json.load(file)
        except FileNotFoundError:  # there is no agent
            return None


def _run_profiler(settings: dict[str, Any]) -> None:
    if settings["profiler"]:
        from otel_ascend.probe.profiler.window import window

        window.open()


plan = Plan()
