"""Writes large torch_npu captures, with the columns and the mix of events that real ones have."""

import itertools
import json
import random
import shutil
from contextlib import ExitStack

KERNELS_PER_STEP = 2500
_UNITS = {
    "aic": ("mac", "scalar", "mte1", "mte2", "fixpipe"),
    "aiv": ("vec", "scalar", "mte2", "mte3"),
}
_COUNTERS = {
    core: [f"{core}_time(us)", f"{core}_total_cycles"]
    + [f"{core}_{unit}_{what}" for unit in units for what in ("time(us)", "ratio")]
    + [f"{core}_icache_miss_rate"]
    for core, units in _UNITS.items()
}
_HEADER = (
    "Step Id,Device_id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,"
    "Start Time(us),Duration(us),Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,"
    "Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats,Context ID,"
    + ",".join(_COUNTERS["aic"] + _COUNTERS["aiv"])
    + ",cube_utilization(%)\n"
)
_TYPES = (
    *("MatMulV3", "Add", "Mul", "Cast", "Transpose", "RmsNorm", "SwiGlu", "Slice", "ConcatD"),
    *("FlashAttentionScore", "Neg", "ZerosLike", "ReduceSum", "GatherV2", "RealDiv", "ApplyAdamW"),
)
_BREAKDOWN = (
    "Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free,Stage,Bubble,"
    "Communication(Not Overlapped and Exclude Receive),Preparing"
)
_PROCESSES = {1: "Python", 2: "CANN", 3: "Ascend Hardware", 4: "HCCL", 5: "Overlap Analysis"}


def _us(ns):
    return f"{ns // 1000}.{ns % 1000:03}"


def _operators(chance, count=600):
    for _ in range(count):
        kind = chance.choice(_TYPES)
        inputs = [
            ",".join(str(chance.choice((1, 16, 128, 1024, 4096, 11008))) for _ in range(3))
            for _ in range(chance.randint(1, 4))
        ]
        stack = ";\\r\\n".join(
            f"/opt/python/site-packages/model/layer_{chance.randrange(40)}.py"
            f"({chance.randrange(900)}): forward"
            for _ in range(chance.randint(0, 12))
        )
        yield kind, inputs, "AI_CORE" if kind in _TYPES[::9] else "AI_VECTOR_CORE", stack


def _kernels(steps, seed):
    """Step, task, operator (None for a collective), start and duration of each kernel."""
    chance = random.Random(seed)
    operators = list(_operators(chance))
    program = [None if i % 100 == 99 else chance.choice(operators) for i in range(KERNELS_PER_STEP)]
    now = 1_760_000_000_000_000_000
    for task in range(steps * KERNELS_PER_STEP):
        step, place = divmod(task, KERNELS_PER_STEP)
        duration = chance.randrange(2_000, 400_000)
        yield step + 1, task, program[place], now, duration
        now += duration + chance.randrange(60_000, 90_000)


def _counters(chance, core):
    used = "aic" if core == "AI_CORE" else "aiv"
    cells = [
        round(chance.random(), 3) if name == used else 0.0
        for name in _UNITS
        for _ in _COUNTERS[name]
    ]
    return ",".join(map(str, [*cells, round(cells[0] * 100, 3)]))


def write_kernel_details(path, steps, seed=0):
    chance = random.Random(seed)
    counters = {
        core: [_counters(chance, core) for _ in range(4999)]
        for core in ("AI_CORE", "AI_VECTOR_CORE")
    }
    unknown = ",N/A" * (_HEADER.count(",") - 12)
    with path.open("w") as file:
        file.write(_HEADER)
        for step, task, operator, start, duration in _kernels(steps, seed):
            times = f"{_us(start)}\t,{_us(duration)},70.5"
            if operator is None:
                name = f"hcom_allReduce__586_{task // 100}_1,hcom_allReduce_"
                file.write(
                    f"{step},0,4294967295,N/A,N/A,{name},N/A,COMMUNICATION,{times},0{unknown}\n"
                )
                continue
            kind, inputs, core, _ = operator
            types, formats = ";".join(["DT_BF16"] * len(inputs)), ";".join(["ND"] * len(inputs))
            file.write(
                f"{step},0,4294967295,{task % 65536},2,aclnn{kind}_{kind}AiCore_{kind},{kind},"
                f'dynamic,{core},{times},40,0,NO,"""{";".join(inputs)}""",{types},{formats},'
                f'"""{inputs[0]}""",DT_BF16,ND,N/A,{counters[core][task % 4999]}\n'
            )


def _span(pid, tid, name, start, duration, args, cat=""):
    cat = f'"cat": "{cat}", ' if cat else ""
    return (
        f'{{"ph": "X", "name": "{name}", "pid": {pid}, "tid": {tid}, "ts": "{_us(start)}", '
        f'"dur": {duration / 1000}, {cat}"args": {{{args}}}}}, '
    )


def _flow(cat, number, *ends):
    return "".join(
        f'{{"ph": "{ph}", "bp": "e", "name": "{cat}", "id": {number}, "pid": {pid}, "tid": {tid}, '
        f'"ts": "{_us(time)}", "cat": "{cat}"}}, '
        for ph, (pid, tid, time) in zip("sf", ends, strict=True)
    )


def _host_events(task, operator, launch):
    kind, inputs, _, stack = operator or ("AllReduce", ["4096"], "", "")
    args = f'"Sequence number": {task}, "Fwd thread id": 0, "Call stack": "{stack}"'
    dims = ";\\r\\n".join(inputs)
    shaped = f'{args}, "Input Dims": "{dims}", "Input type": "c10::BFloat16"'
    return (
        _span(1, 1, f"aten::{kind.lower()}", launch - 9000, 30_000, shaped, "cpu_op")
        + _span(1, 1, "aten::empty", launch - 8000, 2000, shaped, "cpu_op")
        + _span(1, 1, "empty_tensor", launch - 7500, 1000, args, "cpu_op")
        + _span(1, 1, f"aclnn{kind}", launch, 9000, args, "cpu_op")
        + _span(1, 1, "Enqueue", launch + 1000, 2000, f'"correlation_id": {task}', "enqueue")
        + _span(
            1, 7, f"Dequeue@{kind}", launch + 5000, 9000, f'"correlation_id": {task}', "dequeue"
        )
        + _flow("async_task_queue", task, (1, 1, launch + 1000), (1, 7, launch + 5000))
        + _span(
            1,
            1,
            f"layer_{task % 40}.py(88): forward",
            launch - 9500,
            31_000,
            f'"Python id": {task}',
            "python_function",
        )
        * 2
    )


def _device_events(task, operator, start, duration, launch):
    call = (
        f'"Thread Id": 7, "Mode": "ACL_OP", "level": "acl", "item_id": 0, "connection_id": {task}'
    )
    if operator is None:
        args = '"data_type": "BFP16", "alg_type": "MESH-RING", "count": 4194304'
        kernel = _span(4, 2, f"hcom_allReduce__586_{task // 100}_1", start, duration, args)
    else:
        kind, _, core, _ = operator
        args = (
            f'"Model Id": 4294967295, "Task Type": "{core}", "Physic Stream Id": 2, '
            f'"Task Id": {task % 65536}, "Batch Id": 0, "connection_id": {task}'
        )
        kernel = _span(3, 2, f"aclnn{kind}_{kind}AiCore_{kind}", start, duration, args)
    return (
        kernel
        + _span(2, 7, "AscendCL@aclrtLaunchKernel", launch + 6000, 5000, call)
        + _span(2, 7, "Node@launch", launch + 7000, 3000, call)
        + _flow("HostToDevice", task << 32, (2, 7, launch + 7000), (3, 2, start))
        + _span(5, 2, "Computing", start, duration, "")
        + _span(5, 3, "Free", start + duration, 60_000, "")
    )


def write_trace(path, steps, seed=0):
    """As in real traces, all host events come first, then the device's, then the flows between."""
    parts = [path, path.with_suffix(".device"), path.with_suffix(".flows")]
    with ExitStack() as stack:
        host, device, flows = (stack.enter_context(part.open("w+")) for part in parts)
        host.write("[")
        for pid, name in _PROCESSES.items():
            device.write(
                json.dumps({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
                + ", "
            )
        for step, task, operator, start, duration in _kernels(steps, seed):
            launch = start - 40_000
            if task % KERNELS_PER_STEP == 0:
                begin = launch - 10_000
            elif task % KERNELS_PER_STEP == KERNELS_PER_STEP - 1:
                host.write(_span(1, 1, f"ProfilerStep#{step}", begin, start - begin, "", "cpu_op"))
            host.write(_host_events(task, operator, launch))
            device.write(_device_events(task, operator, start, duration, launch))
            flows.write(_flow("async_npu", start, (1, 1, launch), (3, 2, start)))
        for file, part in zip((device, flows), parts[1:], strict=True):
            file.seek(0)
            shutil.copyfileobj(file, host)
            part.unlink()
        host.write('{"ph": "M", "name": "process_labels", "pid": 3, "args": {"labels": "NPU 0"}}]')


def _transfer(start, duration):
    link = {"Transit Size(MB)": 8.4, "Transit Time(ms)": 0.4, "Bandwidth(GB/s)": 21.0}
    times = dict.fromkeys(("Elapse", "Transit", "Wait", "Synchronization", "Idle"), duration / 1e6)
    return {
        "Communication Time Info": {"Start Timestamp(us)": start / 1000}
        | {f"{name} Time(ms)": value for name, value in times.items()},
        "Communication Bandwidth Info": {"HCCS": link | {"Size Distribution": {"8.4": [1, 0.4]}}},
    }


def write_rank(job, rank, steps):
    """One rank's folder, with the breakdown and the collectives that the profiler adds."""
    folder = job / f"host_{1000 + rank}_20251009085320000_ascend_pt"
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True)
    (folder / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": rank}))
    write_kernel_details(output / "kernel_details.csv", steps, rank)
    write_trace(output / "trace_view.json", steps, rank)
    lines, transfers = [_BREAKDOWN], {}
    for step, kernels in itertools.groupby(_kernels(steps, rank), lambda kernel: kernel[0]):
        kernels = list(kernels)
        collectives = {
            f"hcom_allReduce__586_{task // 100}_1@1234586": _transfer(start, duration)
            for _, task, operator, start, duration in kernels
            if operator is None
        }
        transfers[f"step{step}"] = {"p2p": {}, "collective": collectives}
        computing = sum(kernel[4] for kernel in kernels if kernel[2]) / 1000
        sending = sum(kernel[4] for kernel in kernels if not kernel[2]) / 1000
        stage = (kernels[-1][3] + kernels[-1][4] - kernels[0][3]) / 1000
        free = stage - computing - sending
        lines.append(f"{step},{computing},{sending},0,{sending},{free},{stage},0,{sending},50")
    (output / "step_trace_time.csv").write_text("\n".join(lines) + "\n")
    (output / "communication.json").write_text(json.dumps(transfers))
