"""Reports two kernels, one of them named only after its times.

PROFILING_MODE=true PROFILING_OPTIONS=task_trace otel-ascend run -- python reporter_calls.py
"""

import time

import otel_ascend

manager = otel_ascend.ProfilingManager()
manager.start(device_id=0)
manager.report_task_names({7: "Default/Conv2D-op1"})

now = time.time_ns()
manager.reporter.report_tasks(
    task_ids=[7, 8],
    stream_ids=[1, 1],
    start_ns=[now - 900_000, now - 200_000],
    end_ns=[now - 250_000, now - 150_000],
)
manager.reporter.report("framework", b"Default/ReLU-op2 8;")
manager.stop()
