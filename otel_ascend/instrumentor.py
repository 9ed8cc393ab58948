"""The entry point that `opentelemetry-instrument` loads."""

from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from otel_ascend import embedded
from otel_ascend.errors import UserError, say
from otel_ascend.settings import Settings


class AscendInstrumentor(BaseInstrumentor):
    """`instrument` takes `tracer_provider`, `meter_provider`, `config` and any setting."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()  # any of several frameworks will do, or none with `step()`

    def _instrument(self, **kwargs: Any) -> None:
        # Distributions pass every instrumentor the same keywords, so others are no mistake.
        names = kwargs.keys() & {"config", *Settings.__dataclass_fields__}
        settings = {name: kwargs[name] for name in names}
        tracers, meters = kwargs.get("tracer_provider"), kwargs.get("meter_provider")
        try:
            embedded.start(tracers, meters, settings, now=False)
        except UserError as error:
            say(f"not observing this process: {error}")

    def _uninstrument(self, **kwargs: Any) -> None:
        embedded.uninstrument()
