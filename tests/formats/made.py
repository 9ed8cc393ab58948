"""Writes one made-up job in each of the profilers' formats."""

import csv
import io
import json
import random
import sqlite3
from contextlib import closing
from typing import NamedTuple

EPOCH_NS = 1_736_408_883_704_643_217
STEP_NS = 10**8
LAUNCH_NS = 5000  # from the host operator to its kernel
DEVICE = 4


class Kernel(NamedTuple):
    step: int
    task: int
    name: str
    type: str
    start: int
    end: int

    @property
    def collective(self):
        return self.type.startswith("hcom")


def job(seed=0, steps=(7, 8), per_step=12, epoch=EPOCH_NS):
    chance, kernels = random.Random(seed), []
    for place, step in enumerate(steps):
        now = epoch + place * STEP_NS
        for index in range(per_step):
            task, kind = len(kernels), chance.choice(("MatMulV2", "Add", "Cast"))
            name = f"aclnn{kind}_{kind}AiCore_{kind}"
            if index % 6 == 5:
                name, kind = f"hcom_allReduce__586_{task}_1", "hcom_allReduce_"
            start = now + chance.randrange(2 * LAUNCH_NS, 4 * LAUNCH_NS)
            now = start + chance.randrange(1000, STEP_NS // per_step - 4 * LAUNCH_NS)
            kernels.append(Kernel(step, task, name, kind, start, now))
    return kernels


def times(kernels):
    return [(kernel.start, kernel.end) for kernel in kernels]


def marks(kernels):
    firsts = {kernel.step: kernel.start for kernel in reversed(kernels)}
    begin = kernels[0].start - 2 * LAUNCH_NS
    return [
        (step, begin + place * STEP_NS - 30_000, begin + (place + 1) * STEP_NS - 31_000)
        for place, step in enumerate(sorted(firsts))
    ]


def us(ns):
    return f"{ns // 1000}.{ns % 1000:03}"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, (str, bytes)):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def as_csv(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def kernel_details(kernels, without=()):
    rows = [
        {
            "Step Id": k.step,
            "Device_id": DEVICE,
            "Task ID": "N/A" if k.collective else k.task,
            "Stream ID": "N/A" if k.collective else 2,
            "Name": k.name,
            "Type": k.type,
            "Accelerator Core": "HCCL" if k.collective else "AI_CORE",
            "Start Time(us)": us(k.start) + "\t",
            "Duration(us)": us(k.end - k.start),
            "Input Shapes": "N/A" if k.collective else '"32,3;64"',
            "aic_mac_ratio": "N/A" if k.collective else "0.125",
        }
        for k in kernels
    ]
    titles = [title for title in rows[0] if title not in without]
    return [titles, *([str(row[title]) for title in titles] for row in rows)]


def op_summary(kernels):
    titles, *rows = kernel_details(kernels, without=["Step Id"])
    renamed = {"Name": "Op Name", "Type": "OP Type", "Accelerator Core": "Task Type"}
    return [[renamed.get(t, f"Task {t}" if "(us)" in t else t) for t in titles], *rows]


def _span(pid, tid, name, start, end, cat=None, args=None):
    event = {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": us(start)}
    return event | {"dur": (end - start) / 1000, "cat": cat, "args": args or {}}


def trace(kernels, mindspore=False):
    """As in real traces, the host's events come before the names of the processes."""
    cat, host, device = "" if mindspore else "cpu_op", [], []
    for step, start, end in marks(kernels):
        host.append(_span(1, 9, f"ProfilerStep#{step}", start, end, cat))
    for k in kernels:
        launch, stack = k.start - LAUNCH_NS, {"Call stack": 'f({"a": 1}, {"b": "]"})'}
        launcher = "Kernel::KernelLaunch::Default/Op" if mindspore else "aten::op"
        host.append(_span(1, 9, f"{launcher}{k.task}", launch, launch + 900, cat, stack))
        if k.collective:
            place, args = (4, 1), {"data_type": "FP32", "alg_type": "MESH", "count": 1024}
            device.append(_span(4, 2, "Memcpy", k.start, k.end, args={"transport type": "SDMA"}))
        else:
            place, args = (3, 2), {"Task Type": "AI_CORE", "Task Id": k.task}
        device += [
            _span(*place, k.name, k.start, k.end, args=args),
            _span(3, 2, "MEMCPY_ASYNC", k.end, k.end + 9, args={"Task Type": "MEMCPY_ASYNC"}),
            _span(2, 9, "Node@launch", launch + 10, launch + 20),
            _span(5, 2, "Computing", k.start, k.end),
        ]
        for events, ph, (pid, tid), time in (
            (host, "s", (1, 9), launch),
            (device, "f", place, k.start),
        ):
            flow = {"ph": ph, "cat": "async_npu", "id": k.start}
            events.append(flow | {"pid": pid, "tid": tid, "ts": us(time)})
    names = ("MindSpore" if mindspore else "Python", "CANN", "Ascend Hardware", "HCCL")
    processes = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for pid, name in enumerate((*names, "Overlap Analysis"), 1)
    ]
    return host + processes + device


def communication(kernels, step=None):
    steps = {}
    for k in filter(lambda kernel: kernel.collective, kernels):
        link = {"Transit Size(MB)": 0.004096, "Bandwidth(GB/s)": 1.5}
        kinds = steps.setdefault(step or f"step{k.step}", {"p2p": {}, "collective": {}})
        kinds["collective"][f"{k.name}@group"] = {
            "Communication Time Info": {
                "Start Timestamp(us)": k.start / 1000,
                "Elapse Time(ms)": (k.end - k.start) / 1e6,
            },
            "Communication Bandwidth Info": {"HCCS": link, "SDMA": link},
        }
    return steps


def database(path, kernels, rank):
    strings = {}

    def string(text):
        return strings.setdefault(text, len(strings))

    compute = [k for k in kernels if not k.collective]
    tables = {
        "TASK(startNs, endNs, deviceId, streamId, taskId, globalTaskId)": [
            *((k.start, k.end, DEVICE, 2, k.task, k.task) for k in compute),
            (kernels[0].end, kernels[0].end + 9, DEVICE, 2, 999, -1),  # a copy
        ],
        "COMPUTE_TASK_INFO(globalTaskId, name, opType, taskType, inputShapes)": [
            (k.task, *map(string, (k.name, k.type, "AI_CORE", '"32,3;64"'))) for k in compute
        ],
        "COMMUNICATION_OP(startNs, endNs, opName, opType)": [
            (k.start, k.end, string(k.name), string(k.type)) for k in kernels if k.collective
        ],
        "STEP_TIME(id, startNs, endNs)": marks(kernels),
        "RANK_DEVICE_MAP(rankId, deviceId)": [(rank, DEVICE)],
        "STRING_IDS(value, id)": list(strings.items()),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        for table, rows in tables.items():
            db.execute(f"CREATE TABLE {table}")
            holes = ",".join("?" * len(rows[0]))
            db.executemany(f"INSERT INTO {table.partition('(')[0]} VALUES ({holes})", rows)
    return path


def torch_folder(parent, kernels, rank):
    """Every file that holds the kernels, with msprof's own folder inside."""
    folder = parent / f"node1_{100 + rank}_20250109154803000_ascend_pt"
    output, msprof = folder / "ASCEND_PROFILER_OUTPUT", folder / "PROF_1/mindstudio_profiler_output"
    write(folder / f"profiler_info_{rank}.json", {"rank_id": str(rank)})
    write(output / "kernel_details.csv", as_csv(kernel_details(kernels)))
    write(output / "trace_view.json", trace(kernels))
    write(output / "communication.json", communication(kernels))
    database(output / f"ascend_pytorch_profiler_{rank}.db", kernels, rank)
    write(msprof / "op_summary_20250109154803.csv", as_csv(op_summary(kernels)))
    write(msprof / "msprof_20250109154803.json", [e for e in trace(kernels) if e["pid"] != 1])
    return folder
