"""Changes to what is collected while a job runs."""

from otel_ascend.catalog import Attribute, EventName

SETTINGS = EventName(
    "training.settings", "Settings change from a step on, or a config file was refused."
)
CHANGED = Attribute("training.settings.changed", "The names of the settings that change.")
