"""A stand-in for torch_npu: a thread launches operators from a queue, behind the job's thread."""

import os
import queue
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import cann

DURATIONS = {"MatMulV2": 300_000, "Add": 40_000, "Relu": 20_000}
_tasks = queue.Queue()
_launched = []


def _work():
    while True:
        _tasks.get()()
        _tasks.task_done()


threading.Thread(target=_work, daemon=True).start()
enqueue = _tasks.put


def _launch(kind):
    time.sleep(0.0002)
    binary = f"{kind}_ee98c6628030785f610b924ab1557b31_high_performance_210000000"
    if not (kind == "Relu" and os.environ.get("STANDIN_FAULT") == "lossy"):
        cann.kernel(binary, 2, DURATIONS[kind])
    cann.launch(f"aclnn{kind}_{kind}AiCore_{kind}", kind, 2)
    _launched.append(kind)


class _Tensor:
    def _apply(self, kind):
        enqueue(lambda: _launch(kind))
        return self

    def __matmul__(self, other):
        return self._apply("MatMulV2")

    def __add__(self, other):
        return self._apply("Add")

    def relu(self):
        return self._apply("Relu")


def _mark(message, stream=None, domain="default"):
    enqueue(lambda: cann.mark(1, 0, message, domain, stream))


class _Profile:
    def __init__(self, activities=(), schedule=None, on_trace_ready=None):
        self._folder, self._steps = on_trace_ready, []

    def __enter__(self):
        _launched.clear()
        return self

    def step(self):
        self._steps.append(_launched[:])
        _launched.clear()

    def __exit__(self, *_):
        lines = ["Step Id,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us)"]
        for number, kinds in enumerate(self._steps):
            for kind in kinds:
                start, name = (
                    1736408883704643 + 1000 * len(lines),
                    f"aclnn{kind}_{kind}AiCore_{kind}",
                )
                lines.append(f"{number},{name},N/A,N/A,{start},{DURATIONS[kind] / 1000},0")
        if self._folder:
            output = Path(self._folder, "host_1_20250109_ascend_pt/ASCEND_PROFILER_OUTPUT")
            output.mkdir(parents=True)
            (output / "kernel_details.csv").write_text("\n".join(lines) + "\n")


npu = SimpleNamespace(
    is_initialized=lambda: True,
    current_stream=lambda: 2,
    synchronize=_tasks.join,
    mstx=SimpleNamespace(mark=_mark),
    memory_stats=lambda: {
        "allocated_bytes.all.current": 1000,
        "allocated_bytes.all.peak": 3000,
        "reserved_bytes.all.current": 4096,
        "reserved_bytes.all.peak": 8192,
        "num_alloc_retries": 2,
        "num_ooms": 0,
    },
)
profiler = sys.modules["torch_npu.profiler"] = SimpleNamespace(
    profile=_Profile,
    ProfilerActivity=SimpleNamespace(CPU=0, NPU=1),
    schedule=dict,
    tensorboard_trace_handler=str,
)
if "torch" in sys.modules:
    sys.modules["torch"].Tensor.npu = lambda tensor: _Tensor()
