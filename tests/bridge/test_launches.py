"""Launch spans, from a stand-in libprofapi through `run`."""

import pytest


@pytest.fixture(scope="module")
def signals(traced):
    source = """
        import time, cann, otel_ascend
        for step in range(1, 5):
            with otel_ascend.step():
                time.sleep(0.05)
                for _ in range(step):
                    cann.launch(f"Default/layer {step}", f"Type{step}", 2)
                cann.bare_launch("my_triton_kernel", 4)
                time.sleep(0.05)
    """
    return traced(source, mode="launches")[1]


def test_each_kernel_task_is_a_launch_in_its_step(signals, by_step):
    steps = by_step(signals, signals.named("ascend.launch"))
    assert {n: [s.attributes["ascend.op.name"] for s in spans] for n, spans in steps.items()} == {
        n: [f"Default/layer {n}"] * n + ["my_triton_kernel"] for n in (1, 2, 3, 4)
    }
    assert (signals.kernels, signals.report["dropped"]) == ([], 0)


def test_a_launch_has_its_operator_and_the_runtime_s_ids(signals):
    launches = [s for s in signals.named("ascend.launch") if s.attributes["ascend.stream.id"] == 2]
    assert [s.attributes["ascend.task.id"] for s in launches] == [*range(65530, 65536), 0, 1, 2, 3]
    assert launches[0].attributes["ascend.op.type"] == "Type1"
    assert launches[0].attributes["ascend.device.id"] == 3
