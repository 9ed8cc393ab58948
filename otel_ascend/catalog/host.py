"""The machine, the job's container, each rank's process and the stages of its data pipeline."""

from otel_ascend.catalog import Attribute, Metric

CPU_MODE = Attribute("cpu.mode", "`user` or `system`; a machine adds `iowait`, `idle` and others.")
MEMORY_STATE = Attribute("system.memory.state", "`used`, `cached` (reclaimable) or `free`.")
PROCESS_STATE = Attribute("process.state", "`running`: on a core or waiting for one.")
STAGE = Attribute(
    "training.pipeline.stage", "`DataLoader(<dataset class>)`, or an operator such as `MapOp`."
)

SYSTEM_CPU_TIME = Metric(
    "system.cpu.time", "counter", "s", "All cores' time since sampling began.", (CPU_MODE,)
)
SYSTEM_CPU_UTILIZATION = Metric(
    "system.cpu.utilization", "gauge", "1", "Share of all cores' time.", (CPU_MODE,)
)
CPU_COUNT = Metric("system.cpu.logical.count", "updowncounter", "{cpu}", "The machine's cores.")
CONTEXT_SWITCHES = Metric(
    "training.host.context_switches",
    "counter",
    "{context_switch}",
    "The machine's context switches since sampling began.",
)
RUNNABLE = Metric(
    "system.process.count", "updowncounter", "{process}", "Runnable tasks.", (PROCESS_STATE,)
)
SYSTEM_MEMORY = Metric(
    "system.memory.usage", "updowncounter", "By", "The machine's memory.", (MEMORY_STATE,)
)
SYSTEM_MEMORY_LIMIT = Metric("system.memory.limit", "updowncounter", "By", "All of its memory.")

CONTAINER_CPU_TIME = Metric(
    "container.cpu.time", "counter", "s", "CPU time of the cgroup that limits the job."
)
CONTAINER_CPU_LIMIT = Metric(
    "training.container.cpu.limit", "gauge", "{cpu}", "Its quota. Absent where there is none."
)
THROTTLED_TIME = Metric(
    "training.container.cpu.throttled.time",
    "counter",
    "s",
    "Time for which the quota held it back, summed over cores.",
)
PERIODS = Metric(
    "training.container.cpu.periods", "counter", "{period}", "Quota periods in which it ran."
)
THROTTLED_PERIODS = Metric(
    "training.container.cpu.throttled.periods", "counter", "{period}", "Those that ran out."
)

CONTAINER_MEMORY = Metric(
    "training.container.memory.usage",
    "gauge",
    "By",
    "Memory of the cgroup that limits the job, less the file cache that the kernel can take back.",
)
CONTAINER_MEMORY_LIMIT = Metric(
    "training.container.memory.limit", "gauge", "By", "Its limit. Both are absent without one."
)

PROCESS_CPU_TIME = Metric(
    "process.cpu.time", "counter", "s", "A rank's CPU time, without its children.", (CPU_MODE,)
)
CPU_WAIT_TIME = Metric(
    "training.process.cpu.wait.time",
    "counter",
    "s",
    "Time for which a rank's main thread was ready to run but had no core.",
)
PROCESS_MEMORY = Metric("process.memory.usage", "updowncounter", "By", "A rank's resident memory.")
PROCESS_VIRTUAL = Metric("process.memory.virtual", "updowncounter", "By", "Its virtual memory.")
PROCESS_PROPORTIONAL = Metric(
    "training.process.memory.proportional", "gauge", "By", "Its proportional set. Imports only."
)
THREADS = Metric("process.thread.count", "updowncounter", "{thread}", "A rank's threads.")

STAGE_CPU_TIME = Metric(
    "training.pipeline.cpu.time",
    "counter",
    "s",
    "CPU time of a stage's workers, past and present.",
    (STAGE, CPU_MODE),
)
STAGE_WORKERS = Metric(
    "training.pipeline.worker.count", "updowncounter", "{worker}", "A stage's workers.", (STAGE,)
)
STAGE_QUEUE = Metric(
    "training.pipeline.queue.depth",
    "gauge",
    "{item}",
    "Batches or rows that a stage has finished and nobody has yet taken.",
    (STAGE,),
)
STAGE_QUEUE_LIMIT = Metric(
    "training.pipeline.queue.limit", "gauge", "{item}", "The most that can wait there.", (STAGE,)
)
BATCH_WAIT_TIME = Metric(
    "training.pipeline.wait.time",
    "counter",
    "s",
    "Time spent getting batches from a stage. Imports only: live, see `training.phase.time`.",
    (STAGE,),
)

# Facts, which stay on the node.
STATE_FACT = "pipeline.state"  # from a rank: each stage's pids, workers, queue and settled CPU time
EPOCH_FACT = "pipeline.epoch"  # from a rank: a pass over the data began
PROFILE_FACT = "pipeline.profile"  # from a rank: where one worker spent a moment
LOAD_FACT = "pipeline.load"  # from the sampler: free cores and memory, and what the rank uses
CAPTURE_FACT = "pipeline.capture"  # from an import: the same over a whole capture
