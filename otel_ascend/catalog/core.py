"""Steps, kernels, findings and the monitor itself."""

from otel_ascend.catalog import Attribute, EventName, Metric, SpanName

SERVICE_NAME = Attribute("service.name", "Resource. `OTEL_SERVICE_NAME`, else `training`.")
INSTANCE = Attribute("service.instance.id", "Resource. One for each rank and launch.")
HOST_NAME = Attribute("host.name", "Resource. The machine.")
PID = Attribute("process.pid", "Resource. The rank's process.")
RUN_ID = Attribute("training.run.id", "Resource. The same on all nodes of a launch.")
RANK = Attribute("training.rank", "Resource. The global rank.")
SOURCE = Attribute("training.source", "Resource. `live`, `simulated` or `imported`.")

STEP_NUMBER = Attribute(
    "training.step.number", "The framework's own number, else from 1. Imports keep the file's."
)
TRACE_REASON = Attribute(
    "training.trace.reason", "Why a step is a trace: `scheduled`, `slow`, `event` or `failed`."
)
STEP_COMPUTING = Attribute("ascend.step.computing", "Seconds in which the device computed.")
STEP_COMMUNICATION = Attribute(
    "ascend.step.communication", "Seconds in collectives with no computing under them."
)
STEP_IDLE = Attribute("ascend.step.idle", "Seconds in which the device ran no kernel.")
PHASE = Attribute("training.phase", "A phase's span name without `training.`, or `other`.")
DOMAIN = Attribute("training.domain", "The domain of a `span()` or of an mstx range.")
THREAD_ID = Attribute("thread.id", "The thread on which a range ran.")
TASK_KIND = Attribute("ascend.task.kind", "`compute` or `communication`. On kernel spans alone.")
OP_TYPE = Attribute("ascend.op.type", "The operator's type.")
OP_NAME = Attribute("ascend.op.name", "The kernel's full name.")
TASK_ID = Attribute("ascend.task.id", "The runtime's task id. It wraps and repeats.")
STREAM_ID = Attribute("ascend.stream.id", "The device stream.")
DEVICE_ID = Attribute("ascend.device.id", "The device.")
CORE = Attribute("ascend.op.core", "The kind of core that ran a kernel, such as `AI_CPU`.")
BYTES = Attribute("ascend.collective.bytes", "The size of a collective's data.")
DEVICE_STATE = Attribute(
    "ascend.device.state", "`computing`, `communication` (not overlapped by computing) or `idle`."
)
DROPPED_WHAT = Attribute("training.monitor.dropped.kind", "What was lost, such as `steps`.")
DROPPED_WHY = Attribute("training.monitor.dropped.reason", "Why it was lost.")
FINDING_KIND = Attribute("training.finding.kind", "The kind of finding.")
FINDING_STATE = Attribute("training.finding.state", "`raised` or `cleared`.")
FINDING_WHERE = Attribute("training.finding.where", "The function, module, kernel or device.")
FINDING_ADVICE = Attribute("training.finding.advice", "What to do.")

STEP = SpanName("training.step", "One step of one rank: the root of its trace.")
CONTINUED = SpanName(
    "training.step.continued", "Root of a linked trace with the spans past a step's first 4,000."
)
ACTIVITY = SpanName("training.activity", "Root of kernels and ranges that belong to no step.")
DATA = SpanName("training.data", "Waiting for a batch.")
FORWARD = SpanName("training.forward", "The forward pass.")
BACKWARD = SpanName("training.backward", "The backward pass.")
OPTIMIZER = SpanName("training.optimizer", "The optimizer's update.")
GRAPH = SpanName("training.graph", "A compiled graph that runs several of these passes as one.")
CHECKPOINT = SpanName("training.checkpoint", "Saving a checkpoint.")
EVALUATION = SpanName("training.evaluation", "An evaluation: a trace of its own, in no step.")
STARTUP = SpanName("training.startup", "From the start of the process to its first step.")
STEP_PHASES = (DATA, FORWARD, BACKWARD, OPTIMIZER, GRAPH, CHECKPOINT)
PHASES = (*STEP_PHASES, EVALUATION, STARTUP)

FINDING = EventName("training.finding", "A finding was raised or has cleared.")

STEP_DURATION = Metric("training.step.duration", "histogram", "s", "Time of each completed step.")
CURRENT_STEP = Metric("training.step.current", "gauge", "{step}", "The last completed step.")
RUNNING = Metric("training.running", "gauge", "{rank}", "1 while a rank lives, and 0 at its end.")
PHASE_TIME = Metric("training.phase.time", "counter", "s", "Host time by phase.", (PHASE,))
GOODPUT = Metric("training.goodput", "gauge", "1", "Share of a rank's wall time spent training.")
KERNEL_TIME = Metric(
    "ascend.kernel.time", "counter", "s", "Device time by type, collectives included.", (OP_TYPE,)
)
KERNEL_COUNT = Metric("ascend.kernel.count", "counter", "{kernel}", "Kernels by type.", (OP_TYPE,))
COLLECTIVE_TIME = Metric("ascend.collective.time", "counter", "s", "Device time in collectives.")
COLLECTIVE_IO = Metric("ascend.collective.io", "counter", "By", "Data in collectives.")
DEVICE_TIME = Metric(
    "ascend.device.time", "counter", "s", "What the device did with its time.", (DEVICE_STATE,)
)
FINDINGS = Metric(
    "training.finding.active", "gauge", "{finding}", "Open findings.", (FINDING_KIND,)
)
LAG = Metric("training.monitor.lag", "gauge", "s", "Age of the oldest data not yet delivered.")
DROPPED = Metric(
    "training.monitor.dropped",
    "counter",
    "{item}",
    "Telemetry that was lost.",
    (DROPPED_WHAT, DROPPED_WHY),
)
