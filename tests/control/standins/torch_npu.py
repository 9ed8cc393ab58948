"""torch_npu's profiler as its source shows it: raw files in the job, results from `analyse`."""

import json
import sys
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace

LAG_US = 500_000  # the device runs each kernel long after the step that launched it
_active = []


def launch(kind):
    for profiler in _active:
        profiler.events.append((kind, time.time_ns() // 1000))
    time.sleep(0.001)


class profile:
    def __init__(self, *, activities, schedule, on_trace_ready, experimental_config, **options):
        self.schedule, self._folder = schedule, Path(on_trace_ready)
        self._about = {"activities": activities, **experimental_config, **options}
        self.step_num, self.current_action, self.stopped = 0, schedule(0), False
        self.events = []

    def start(self):
        _active.append(self)

    def step(self):
        self.step_num += 1
        previous, self.current_action = self.current_action, self.schedule(self.step_num)
        self.events.append((self.step_num, time.time_ns() // 1000))
        if previous == "save":
            raw = self._folder / "host_1_20250109_ascend_pt"
            raw.mkdir()
            (raw / "raw").write_text(json.dumps({"events": self.events, **self._about}))

    def stop(self):
        assert self.current_action == "none", "stopped while recording"
        _active.remove(self)
        self.stopped = True


def _schedule(wait, warmup, active, repeat):
    last = wait + warmup + active - 1
    return lambda step: "none" if step > last else "save" if step == last else "record"


def _handler(dir_name, analyse_flag=True):
    assert not analyse_flag, "analysis belongs outside the job"
    return dir_name


def analyse(folder):
    [raw] = Path(folder).glob("*_ascend_pt/raw")
    events, trace = json.loads(raw.read_text())["events"], []
    marks = [event for event in events if isinstance(event[0], int)]
    host = {"ph": "X", "pid": 1, "tid": 1, "cat": "cpu_op"}
    for (number, start), (_, end) in zip(marks, marks[1:], strict=False):  # noqa: RUF007
        trace.append({**host, "name": f"ProfilerStep#{number}", "ts": start, "dur": end - start})
    for task, (kind, at) in enumerate(e for e in events if isinstance(e[0], str)):
        device = {"pid": 2, "tid": 5, "ts": at + LAG_US}
        flow = {"cat": "async_npu", "name": "torch_to_npu", "id": task}
        details = {"Task Type": "AI_CORE", "Task Id": task}
        trace += [
            {**host, "name": f"aten::{kind.lower()}", "ts": at, "dur": 50},
            {"ph": "X", **device, "name": f"aclnn{kind}_{kind}", "dur": 300, "args": details},
            {**flow, "ph": "s", "pid": 1, "tid": 1, "ts": at},
            {**flow, "ph": "f", **device},
        ]
    (output := raw.with_name("ASCEND_PROFILER_OUTPUT")).mkdir()
    (output / "trace_view.json").write_text(json.dumps(trace))


npu = SimpleNamespace(is_initialized=lambda: True, memory_stats=dict)
profiler = sys.modules["torch_npu.profiler"] = ModuleType("torch_npu.profiler")
profiler.profiler = sys.modules["torch_npu.profiler.profiler"] = sys.modules[__name__]
vars(profiler).update(
    profile=profile,
    schedule=_schedule,
    tensorboard_trace_handler=_handler,
    _ExperimentalConfig=dict,
    ProfilerActivity=SimpleNamespace(CPU="CPU", NPU="NPU"),
    ProfilerLevel=SimpleNamespace(Level0="Level0", Level1="Level1", Level2="Level2"),
    AiCMetrics=SimpleNamespace(MemoryUB="ACL_AICORE_MEMORY_UB"),
)
