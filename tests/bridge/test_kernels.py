"""Live kernels, from a stand-in MSPTI through `run`."""

from collections import Counter

import pytest

from tests.support import TORCH_PYTHON

MS = 10**6

# The host launches all four steps at once, and the device takes 0.6 s over each.
LAGGING = """
    import cann, otel_ascend
    for step in range(1, 5):
        with otel_ascend.step():
            cann.host_call("no_kernel_of_its_own", 0)
            on_host = cann.mark(2, 0, f"host{step}", "mine", 0)
            on_device = cann.mark(2, 0, f"device{step}", "default", 2)
            for _ in range(step):
                cann.kernel(f"Step{step}_0123abcd_high_performance_2100", 2, 600_000_000 // step)
            cann.collective(1024 * step, 1_000_000)
            cann.mark(4, on_device, "", "", 2)
            cann.mark(4, on_host, "", "", 0)
            cann.mark(1, 0, f"instant{step}", "mine", 0)
"""


@pytest.fixture(scope="module")
def lagging(traced):
    return traced(LAGGING)[1]


def test_work_lands_in_the_step_that_launched_it(lagging, by_step):
    steps = by_step(lagging, lagging.kernels)
    assert {number: Counter(span.name for span in spans) for number, spans in steps.items()} == {
        number: {f"Step{number}": number, "hcom_allReduce_": 1} for number in (1, 2, 3, 4)
    }
    assert lagging.report["dropped"] == 0


def test_a_kernel_has_no_task_id_and_its_type_comes_from_its_name(lagging):
    (kernel,) = lagging.named("Step1")
    assert kernel.end - kernel.start == 600 * MS
    assert kernel.attributes == {
        "ascend.task.kind": "compute",
        "ascend.op.type": "Step1",
        "ascend.op.name": "Step1_0123abcd_high_performance_2100",
        "ascend.op.core": "AI_VECTOR_CORE",
        "ascend.stream.id": 2,
        "ascend.device.id": 3,
    }


def test_mstx_ranges_land_in_their_steps(lagging, by_step):
    ranges = [span for span in lagging.spans if "training.domain" in span.attributes]
    assert {n: {span.name for span in spans} for n, spans in by_step(lagging, ranges).items()} == {
        n: {f"host{n}", f"device{n}", f"instant{n}"} for n in (1, 2, 3, 4)
    }
    (on_device,), kernels = lagging.named("device3"), lagging.named("Step3")
    assert (on_device.start, on_device.end) == (kernels[0].start, kernels[-1].end)
    assert lagging.named("host1")[0].attributes["training.domain"] == "mine"


def test_metrics_count_kernels_collectives_and_device_time(lagging):
    assert lagging.total("ascend.kernel.count", where={"ascend.op.type": "Step4"}) == 4
    assert lagging.total("ascend.kernel.time") == pytest.approx(2.404)
    assert lagging.total("ascend.collective.time") == pytest.approx(0.004)
    assert lagging.total("ascend.collective.io") == 2 * 1024 * 10
    computing = lagging.total("ascend.device.time", where={"ascend.device.state": "computing"})
    assert computing == pytest.approx(2.4)


def test_old_cann_is_preloaded_and_gives_collectives_by_its_own_kind(traced):
    source = """
        import cann, otel_ascend
        with otel_ascend.step():
            cann.kernel("Add1", 2, 1000)
            cann.collective(4096, 1000)
    """
    _, signals = traced(source, flags=["-DOLD"])
    assert sorted(span.name for span in signals.kernels) == ["Add", "HcclAllReduce"]
    assert signals.total("ascend.collective.io") == 8192


def test_impossible_times_are_dropped_and_counted(traced):
    source = """
        import time, cann, otel_ascend
        with otel_ascend.step():
            now = time.time_ns()
            for times in [(0, 0), (0, now), (now, 0), (now, now - 1), (9, 99), (now, 2**64 - 1)]:
                cann.mistimed("Bad1", *times)
            cann.kernel("Good1", 2, 1000)
    """
    _, signals = traced(source)
    assert [span.name for span in signals.kernels] == ["Good"]
    assert signals.report["dropped"] == 6


def test_kernels_still_running_at_exit_are_counted(traced):
    source = """
        import cann, otel_ascend
        with otel_ascend.step():
            cann.kernel("Quick1", 2, 1000)
            cann.kernel("Endless1", 2, 3600 * 10**9)
    """
    report = traced(source)[1].report
    assert (report["steps"], report["kernels"]["count"], report["dropped"]) == (1, 1, 1)


def test_a_replayed_graph_is_not_charged_to_the_step_that_captured_it(traced, by_step):
    source = """
        import time, cann, otel_ascend
        with otel_ascend.step():
            captured = cann.kernel("Graph1", 2, 1000)
        for _ in range(3):
            with otel_ascend.step():
                cann.replay("Graph1", 1000, captured)
                cann.kernel("Eager1", 2, 1000)
                time.sleep(0.01)
    """
    _, signals = traced(source)
    steps = by_step(signals, signals.named("Graph"))
    assert {number: len(spans) for number, spans in steps.items()} == {1: 1, 2: 1, 3: 1, 4: 1}


def test_100000_names_stay_under_the_cap_with_right_totals(traced):
    source = """
        import cann, otel_ascend
        for step in range(4):
            names = cann.name_table([f"Op{step}x{index}x_hash" for index in range(25_000)])
            with otel_ascend.step():
                cann.kernels(names, len(names), len(names), 2000)
    """
    _, signals = traced(source, trace="none")
    kernels = signals.report["kernels"]
    assert (kernels["count"], kernels["time_us"]) == (100_000, 200_000)
    assert signals.total("ascend.kernel.time") == pytest.approx(0.2)
    assert signals.total("ascend.kernel.count") == 100_000
    series = {str(p.attributes) for p in signals.points if p.name == "ascend.kernel.time"}
    assert len(series) <= 101


def test_launches_that_wait_in_torch_npu_s_queue_keep_their_step(traced, by_step):
    source = """
        import time, cann, otel_ascend, torch_npu
        torch_npu.enqueue(lambda: time.sleep(0.5))
        for step in range(1, 5):
            with otel_ascend.step():
                torch_npu.enqueue(lambda step=step: cann.kernel(f"Step{step}_hash", 2, 1000))
        with otel_ascend.step():
            torch_npu.npu.synchronize()
    """
    _, signals = traced(source)
    steps = by_step(signals, signals.kernels)
    assert {n: [s.name for s in spans] for n, spans in steps.items()} == {
        n: [f"Step{n}"] for n in (1, 2, 3, 4)
    }
    assert not [span for span in signals.spans if "training.domain" in span.attributes]


def test_allocator_memory_needs_no_device_trace(traced):
    source = """
        import otel_ascend, torch_npu
        with otel_ascend.step():
            pass
    """
    done, signals = traced(source, mode="off")
    state = "ascend.allocator.state"
    assert signals.total("ascend.allocator.memory", where={state: "allocated"}) == 1000
    assert signals.total("ascend.allocator.memory.peak", where={state: "reserved"}) == 8192
    assert done.stderr.count("MSPTI is available but off") == 1
    assert "3 to 5%" in done.stderr


def test_an_unedited_pytorch_job_with_forked_children(traced, by_step):
    source = """
        import os, sys, cann, torch
        torch.multiprocessing.set_start_method("fork")
        model = torch.nn.Linear(2, 2)
        model.register_forward_hook(lambda *_: cann.kernel("MatMul1", 2, 1000) and None)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for epoch in range(2):
            for batch in torch.utils.data.DataLoader(torch.ones(3, 2), num_workers=2):
                model(batch).sum().backward()
                optimizer.step()
        if not (child := os.fork()):
            print("child")
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    done, signals = traced(source, python=TORCH_PYTHON)
    assert done.stdout == "child\n7\n"
    assert signals.report["ranks"][0]["steps"] == 6
    steps = by_step(signals, signals.kernels)
    assert {number: len(spans) for number, spans in steps.items()} == dict.fromkeys(range(1, 7), 1)
