"""MsprofReporterCallback, called as native code calls it."""

import subprocess
import sys

import pytest

from tests.support import ROOT, environment, observe


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    program = tmp_path_factory.mktemp("example") / "report"
    command = [sys.executable, "-m", "otel_ascend.bridge.native"]
    shim = subprocess.check_output(command, text=True).strip()
    flags = [f"-I{shim}", f"-L{shim}", f"-Wl,-rpath,{shim}", "-lotel_ascend", "-Wall", "-Werror"]
    source = ROOT / "examples/native/report_tasks.c"
    subprocess.run(["cc", source, *flags, "-o", program], check=True)
    return program


def test_a_process_with_no_python_is_a_rank(example, tmp_path):
    _, signals = observe(tmp_path, example, flags=["--trace", "all"], env={"RANK_ID": 5})
    assert sorted(
        (span.name, span.rank, span.attributes["ascend.task.id"], span.end - span.start)
        for span in signals.kernels
    ) == [("Conv2D", 5, 7, 40_000), ("ReLU", 5, 8, 10_000)]


def test_without_an_agent_the_calls_succeed(example):
    assert subprocess.run([example], env=environment()).returncode == 0


def test_native_names_join_python_s_times_and_bad_calls_are_counted(traced):
    source = """
        import ctypes, struct, time, otel_ascend
        from otel_ascend.probe.ascend.libraries import SHIM
        call = ctypes.PyDLL(SHIM).MsprofReporterCallback

        def report(layout, payload):
            address = payload and ctypes.cast(payload, ctypes.c_void_p).value
            data = struct.pack(layout, b"framework", 0, len(payload or "?"), address or 0)
            return call(3, 0, data, len(data))

        assert report("64siQQ", b"Default/Conv2D-op1 7;") == 0  # before Python knows it is a rank
        manager = otel_ascend.ProfilingManager()
        manager.start(device_id=0)
        with otel_ascend.step():
            assert report("32siQQ", b"Default/ReLU-op2 8;") == 0
            assert report("64siQQ", None) == call(3, 0, None, 88) == call(3, 0, b"short", 5) == 5
            now = time.time_ns()
            manager.reporter.report_tasks(
                task_ids=[7, 8], stream_ids=[1, 1], start_ns=[now, now], end_ns=[now + 5, now + 9]
            )
        manager.stop()
    """
    _, signals = traced(source, mode="off", PROFILING_MODE="true", PROFILING_OPTIONS="task_trace")
    (step,) = signals.named("training.step")
    assert {(s.name, s.trace) for s in signals.kernels} == {
        ("Conv2D", step.trace),
        ("ReLU", step.trace),
    }
    assert (len(signals.report["ranks"]), signals.report["dropped"]) == (1, 3)
