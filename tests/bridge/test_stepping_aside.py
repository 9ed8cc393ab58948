"""When the device cannot be traced, we say so once and steps still flow."""

import pytest

from tests.support import TORCH_PYTHON

STEPS = """
    import otel_ascend
    for _ in range(3):
        with otel_ascend.step():
            pass
    print("trained")
"""


def assert_stepped_aside(done, signals, cause, steps=3):
    (line,) = [line for line in done.stderr.splitlines() if "not tracing" in line]
    assert cause in line
    assert done.stdout == "trained\n"
    assert signals.report["steps"] == steps


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ASCEND_HOME_PATH": "/nowhere"}, "libmspti.so was not found"),
        ({"STANDIN_FAULT": "crash"}, "crashed when tried (Segmentation fault)"),
        ({"STANDIN_FAULT": "refuse"}, "error 999"),
        ({"STANDIN_FAULT": "hang"}, "hung when stopped"),
        ({"flags": ["-DANCIENT"]}, "has no msptiActivityFlushAll"),
        ({"flags": ["-DOLD"], "mode": "launches"}, "too old"),
        ({"PROFILER_SAMPLECONFIG": "{}"}, "msprof"),
    ],
)
def test_a_library_that_cannot_be_used(traced, options, cause):
    assert_stepped_aside(*traced(STEPS, **options), cause)


def test_the_job_s_own_subscriber_keeps_mspti(traced):
    source = "\n    import cann; assert cann.subscribe() == 0" + STEPS
    assert_stepped_aside(*traced(source), "another profiler")


def test_a_profiler_that_starts_later_gets_mspti_back(traced):
    source = """
        import time, cann, otel_ascend, torch_npu, torch_npu.profiler
        with otel_ascend.step():
            cann.kernel("Before1", 2, 1000)
            time.sleep(0.01)
        with torch_npu.profiler.profile(), otel_ascend.step():
            assert cann.subscribe() == 0
            cann.kernel("During1", 2, 1000)
        print("trained")
    """
    done, signals = traced(source)
    assert_stepped_aside(done, signals, "a profiler of its own", steps=2)
    assert [span.name for span in signals.kernels] == ["Before"]


def test_a_profiler_of_the_cpu_alone_is_no_rival(traced):
    source = """
        import cann, otel_ascend, torch
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
            with otel_ascend.step():
                cann.kernel("During1", 2, 1000)
    """
    assert [span.name for span in traced(source, python=TORCH_PYTHON)[1].kernels] == ["During"]
