"""A real job's streams, replayed as reporter calls, against the vendor's decoding of them."""

import csv
from collections import Counter

import pytest

from tests.support import sample

REPLAY = """
    import ctypes, pathlib, struct, sys, otel_ascend
    from otel_ascend.probe.ascend.libraries import SHIM

    folder, route, size, *tags = sys.argv[1:]
    manager = otel_ascend.ProfilingManager()
    manager.start(device_id=1)
    shim = ctypes.CDLL(SHIM)

    def natively(tag, payload):
        address = ctypes.cast(payload, ctypes.c_void_p).value
        data = struct.pack("64siQQ", tag.encode(), 1, len(payload), address)
        return shim.MsprofReporterCallback(3, 0, data, len(data))

    report = natively if route == "native" else manager.reporter.report
    for tag in tags:
        (path,) = pathlib.Path(folder).rglob(f"*{tag}*")
        with path.open("rb") as file:
            while payload := file.read(int(size)):
                assert report(tag, payload) == 0
    manager.stop()
"""
STREAMS = ("task_desc_info", "graph_desc_info", "point", "training_trace", "hwts")


@pytest.mark.parametrize(
    ("route", "size", "tags"),
    [("python", 10**7, STREAMS), ("python", 1001, STREAMS[::-1]), ("native", 4099, STREAMS[::-1])],
)
def test_the_real_streams_give_the_vendor_s_kernels(profiled, route, size, tags):
    folder = sample("mindspore-legacy-raw")
    _, signals = profiled(REPLAY, folder / "JOB3", route, size, *tags)
    with (folder / "profiler/output_timeline_data_1.txt").open() as file:
        vendor = Counter(
            (name, int(stream), round(float(ms) * 1e6))
            for name, stream, _, ms in list(csv.reader(file))[1:]
        )
    ours = Counter(
        (
            span.attributes["ascend.op.name"],
            span.attributes["ascend.stream.id"],
            span.end - span.start,
        )
        for span in signals.kernels
    )
    assert ours == vendor
    report = signals.report
    assert (report["kernels"]["count"], report["kernels"]["time_us"]) == (2817, 1771382.85)
    assert (report["steps"], report["dropped"]) == (322, 0)
    steps = {step.trace: step for step in signals.named("training.step")}
    assert sum(step.end - step.start for step in steps.values()) == 66_211_550_140
    first = min(step.start for step in steps.values())  # the first step's forward pass
    within = [kernel for kernel in signals.kernels if kernel.start >= first]
    assert len(within) > 2750
    assert all(steps[k.trace].start <= k.start <= steps[k.trace].end for k in within)
