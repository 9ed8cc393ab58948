"""Real captures, against values that were computed from them with exact decimal arithmetic."""

import csv
import functools
import shutil
from collections import Counter
from decimal import Decimal

import pytest

from otel_ascend.catalog import core, imported
from tests.formats.reading import Read
from tests.support import cli, recorded, sample

# Set and rank: steps; count and sum of compute, then of collectives; first start; last end.
REFERENCE = {
    (
        "kernel-details-2023",
        0,
    ): "1 572 50408.30 19 346398.74 1699529622790614.8 1699529623307500.34",
    ("msprof-db-trimmed", 0): "- 11 663.872 0 0 1698220811392354.694 1698220811528242.549",
    (
        "torch-npu-2rank-db",
        0,
    ): "50 187 8903.431 4 102108.1 1736410576404465.403 1736410576536698.925",
    (
        "torch-npu-2rank-db",
        1,
    ): "50 187 8915.634 4 98590.19 1736410576407391.697 1736410576536703.88",
    (
        "torch-npu-2rank-level1",
        0,
    ): "50 187 8873.737 4 105991.876 1736408883704643.212 1736408883841224.221",
    (
        "torch-npu-2rank-level1",
        1,
    ): "50 187 8878.275 4 100375.284 1736408883709301.27 1736408883841213.885",
    (
        "torch-npu-4rank-cann83",
        0,
    ): "13 2448 231290.1 15 420174.26 1764246877073569.64 1764246877883592",
    (
        "torch-npu-5steps-cann91",
        0,
    ): "3,4,5,6,7 35 174.32 0 0 1780295077844859.03 1780295077855220.63",
    ("torch-npu-level0", 0): "50 187 8827.454 4 85516.886 1736405443881410.32 1736405443997661.503",
}
TOP_TYPES = {
    ("kernel-details-2023", 0): ("MatMul", "14070.56"),
    ("msprof-db-trimmed", 0): ("ZerosLike", "612.092"),
    ("torch-npu-2rank-db", 0): ("ForeachAddList", "1947.618"),
    ("torch-npu-2rank-db", 1): ("ForeachAddList", "1952.238"),
    ("torch-npu-2rank-level1", 0): ("ForeachAddList", "1959.079"),
    ("torch-npu-2rank-level1", 1): ("ForeachAddList", "1954.139"),
    ("torch-npu-4rank-cann83", 0): ("FlashAttentionScoreGrad", "63128.66"),
    ("torch-npu-5steps-cann91", 0): ("MatMulV2", "136.5"),
    ("mindspore-legacy-raw", 0): ("UnsortedSegmentSum", "624509.57"),
}
STATES = {
    "Computing": core.STEP_COMPUTING,
    "Communication(Not Overlapped)": core.STEP_COMMUNICATION,
    "Free": core.STEP_IDLE,
}


@functools.cache
def read(name, pattern=None):
    found = Read(*(sorted(sample(name).rglob(pattern)) if pattern else [sample(name)]))
    assert not found.failures
    return found


def ns(microseconds):
    return int(Decimal(microseconds) * 1000)


def tally(kernels, communication=False):
    times = [k.end - k.start for k in kernels if k.communication == communication]
    return len(times), sum(times)


def assert_reference(found, name, rank, slack_ns=0):
    kernels = [kernel for kernel in found.kernels if kernel.rank == rank]
    _, count, total, collectives, sending, first, last = REFERENCE[name, rank].split()
    assert tally(kernels) == (int(count), pytest.approx(ns(total), abs=slack_ns))
    assert tally(kernels, True) == (int(collectives), pytest.approx(ns(sending), abs=slack_ns))
    assert kernels[0].start == ns(first)
    assert abs(max(kernel.end for kernel in kernels) - ns(last)) <= slack_ns


@pytest.mark.parametrize(("name", "rank"), REFERENCE)
def test_a_folder_gives_the_reference_values(name, rank):
    found = read(name)
    assert_reference(found, name, rank)
    steps = [str(number) for own, number, _, _ in found.steps if own == rank]
    assert (",".join(steps) or "-") == REFERENCE[name, rank].split()[0]
    assert not steps or None not in {k.step for k in found.kernels if k.rank == rank}


@pytest.mark.parametrize(("name", "rank"), TOP_TYPES)
def test_the_costliest_type(name, rank):
    totals = Counter()
    for kernel in read(name).kernels:
        if kernel.rank == rank and not kernel.communication:
            totals[kernel.type] += kernel.end - kernel.start
    kind, total = TOP_TYPES[name, rank]
    assert totals.most_common(1) == [(kind, ns(total))]


@pytest.mark.parametrize(
    ("name", "pattern", "rank"),
    [
        ("torch-npu-2rank-level1", "kernel_details.csv", 1),
        ("torch-npu-2rank-level1", "trace_view.json", 1),
        ("torch-npu-level0", "kernel_details.csv", 0),
        ("torch-npu-level0", "trace_view.json", 0),
        ("torch-npu-2rank-db", "ascend_pytorch_profiler_1.db", 1),
        ("torch-npu-5steps-cann91", "trace_view.json", 0),
        ("torch-npu-5steps-cann91", "PROF_*", 0),
        ("torch-npu-5steps-cann91", "op_summary*", 0),
        ("torch-npu-5steps-cann91", "task_time*", 0),
        ("torch-npu-5steps-cann91", "msprof*.json", 0),
    ],
)
def test_a_lone_file_gives_the_same_kernels(name, pattern, rank):
    # The vendor rounds some durations one way for its trace and another for its table.
    assert_reference(read(name, pattern), name, rank, slack_ns=5 if "trace" in pattern else 0)


@pytest.mark.parametrize("name", ["torch-npu-2rank-level1", "torch-npu-2rank-db"])
def test_a_kernel_has_the_detail_of_all_its_files(name):
    found = read(name)
    product = next(kernel for kernel in found.kernels if kernel.type == "MatMulV2")
    assert product.attributes[imported.LAUNCHER] == "aten::addmm"
    assert product.attributes[core.CORE] == "AI_CORE"
    assert product.attributes[imported.INPUT_SHAPES][0].isdigit()
    assert 0 < product.attributes["ascend.op.aic_mac_ratio"] < 1
    assert all(found.each(imported.LAUNCHER))
    for collective in (kernel for kernel in found.kernels if kernel.communication):
        assert collective.attributes[core.BYTES] > 0
        assert collective.attributes[imported.BANDWIDTH] > 0
    assert found.memory["ascend.memory.allocated", "PTA"] > 0
    assert {row.name for row in found.ranges} >= {core.FORWARD, core.BACKWARD, "aten::addmm"}


def test_a_step_is_the_hosts_span():
    start = ns("1736408883686740.710")
    assert read("torch-npu-2rank-level1").steps[0] == (0, 50, start, start + ns("155985.8"))


def test_level_0_takes_ids_from_its_trace_and_types_from_names():
    compute = [kernel for kernel in read("torch-npu-level0").kernels if not kernel.communication]
    assert all(core.TASK_ID in kernel.attributes for kernel in compute)
    assert Counter(kernel.type for kernel in compute)["Conv2D"] == 5


def test_ranks_devices_and_stages_are_told_apart():
    found = read("torch-npu-4rank-cann83")
    assert found.devices == {(0, 0), (1, 1), (2, 4), (3, 5)}
    assert found.stages == {rank: {"stage": rank // 2, "stages": 2} for rank in range(4)}
    assert "ranks 1, 2, 3: no file says when the steps began" in found.notices


@pytest.mark.parametrize(
    ("name", "pattern", "slack_us"),
    [
        ("torch-npu-4rank-cann83", "*_ascend_pt", 0.001),
        ("torch-npu-2rank-level1", "kernel_details.csv", 0.03),
        ("torch-npu-level0", "trace_view.json", 0.03),
        ("torch-npu-5steps-cann91", "kernel_details.csv", 0.03),
    ],
)
def test_device_time_agrees_with_the_vendor(tmp_path, name, pattern, slack_us):
    cli("import", "--out", tmp_path, *sample(name).rglob(pattern))
    signals, theirs = recorded(tmp_path), []
    for path in sorted(sample(name).rglob("step_trace_time.csv")):
        for row in csv.DictReader(path.read_text().splitlines()):
            theirs += [float(row[title]) for title in STATES]
    steps = sorted(signals.named(core.STEP), key=lambda step: step.rank)
    ours = [step.attributes[state] * 1e6 for step in steps for state in STATES.values()]
    assert ours == pytest.approx(theirs, abs=slack_us)
    assert "straggler" not in {finding["kind"] for finding in signals.report["findings"]}


def test_msprof_of_2023_moves_from_boot_to_the_wall_clock():
    found = read("msprof-2023-graph-mode")
    assert tally(found.kernels) == (1390, ns("67133.537"))
    assert found.kernels[0].start == ns("1692340080258583.28")
    assert Counter(k.step for k in found.kernels if not k.communication) == dict.fromkeys(
        range(1, 11), 139
    )
    assert sum(end - start for _, _, start, end in found.steps) == ns("189945.28")
    assert not found.notices


def test_msprof_of_2023_without_its_clock_says_so(tmp_path):
    shutil.copy(next(sample("msprof-2023-graph-mode").rglob("msprof_0_2_1.json")), tmp_path)
    found = Read(tmp_path)
    assert found.kernels[0].start == ns("56635864664.91")
    assert "times count from boot" in found.notices


@pytest.mark.parametrize("pattern", [None, "JOB3", "profiler"])
def test_legacy_mindspore_raw_and_as_the_vendor_decoded_it(pattern):
    found = read("mindspore-legacy-raw", pattern)
    assert tally(found.kernels) == (2817, ns("1771382.85"))
    assert (found.kernels[0].start, max(found.times)[1]) == (438068415920, 441029090600)
    assert found.step_numbers == list(range(1, 323))
    assert sum(end - start for _, _, start, end in found.steps) == ns("66211550.14")
    assert "times count from boot" in found.notices


def test_a_slice_that_lies_in_two_folders_counts_once(tmp_path):
    trace = next(sample("mindspore-legacy-raw").rglob("training_trace*"))
    (tmp_path / "data").mkdir()
    for folder in (tmp_path, tmp_path / "data"):
        shutil.copy(trace, folder)
    assert len(Read(tmp_path).steps) == 322


def test_legacy_mindspore_parsed():
    found = read("mindspore-legacy-parsed")
    assert tally(found.kernels) == (107, ns("23137.32"))
    assert [end - start for _, _, start, end in found.steps] == [ns("23709.05")]
    assert any(found.each(imported.INPUT_SHAPES))


def test_a_real_trace_that_is_cut_gives_its_first_part(tmp_path):
    whole = next(sample("torch-npu-level0").rglob("trace_view.json")).read_bytes()
    kernels = read("torch-npu-level0", "trace_view.json").times
    (tmp_path / "trace_view.json").write_bytes(whole[: whole.rindex(b'"AI_CORE"') - 20_000])
    found = Read(tmp_path)
    assert "cut off" in found.notices
    assert found.times
    assert set(found.times) < set(kernels)
