"""Reporter calls, and the legacy files that hold the same streams."""

from otel_ascend.catalog import Attribute, Metric, SpanName
from otel_ascend.catalog.core import DEVICE_ID

JOB_ID = Attribute("ascend.profiling.job.id", "A profiling session's `JOB_ID`, in decimal.")
FEATURES = Attribute("ascend.profiling.features", "A session's features, such as `task_trace`.")
ENGINES = Attribute("ascend.profiling.engines", "The engines registered for a session.")
START_CONFIG = Attribute("ascend.profiling.config", "A session's `startCfg` document.")

SESSION = SpanName("ascend.profiling.session", "From `ProfilingManager.start` to `stop`.")

UNNAMED_TASKS = Metric(
    "ascend.task.unnamed",
    "counter",
    "{task}",
    "Tasks in the scheduler's log that nothing describes: events, copies, parts of collectives.",
    (DEVICE_ID,),
)
