"""What job and agent both know of the frameworks' profilers."""

# Each value of the setting, and its name in torch_npu and MindSpore.
AICORE_METRICS = {
    "pipe_utilization": "PipeUtilization",
    "arithmetic_utilization": "ArithmeticUtilization",
    "memory_bandwidth": "Memory",
    "l0b_and_width": "MemoryL0",
    "memory_ub": "MemoryUB",
    "resource_conflict_ratio": "ResourceConflictRatio",
    "l2_cache": "L2Cache",
    "memory_access": "MemoryAccess",
    "none": "AiCoreNone",
}

STEP_MARK = "ProfilerStep#"  # and the step's place in the profile, from 1

STARTED_FACT = "profiler_started"  # first: the key of the first step under the profiler
STOPPING_FACT = "profiler_stopping"  # the rank makes no progress until the next fact
# first and last; then a problem, or else what `cli.read_profile` needs. Among that are the anchors:
# for each step, the times just before and after its mark began.
STOPPED_FACT = "profiler_stopped"
