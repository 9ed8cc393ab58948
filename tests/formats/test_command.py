"""`otel-ascend import`, as users run it."""

import gzip
import re
import subprocess
import sys
import time

import pytest

from otel_ascend.catalog import core, imported
from otel_ascend.formats.base import File
from otel_ascend.formats.listing import progress
from tests.formats import made
from tests.formats.made import write
from tests.support import cli, recorded, sample, wait_until

JOBS = {rank: made.job(seed=rank, epoch=made.EPOCH_NS + rank * 1234) for rank in (0, 1)}
KERNELS = sorted((rank, k.start, k.end) for rank, job in JOBS.items() for k in job)


@pytest.fixture
def capture(tmp_path):
    for rank, job in JOBS.items():
        made.torch_folder(tmp_path / "capture", job, rank)
    return tmp_path / "capture"


def state(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


def test_a_read_only_folder_becomes_a_recording_and_stays_as_it_was(capture, tmp_path):
    write(capture / "notes\x1b[2J.txt", "to do")
    paths = [capture, *capture.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = state(capture)
    said = cli("import", "--out", tmp_path / "out", capture).stderr
    assert state(capture) == before
    for path in paths:
        path.chmod(0o755)
    signals = recorded(tmp_path / "out")
    assert sorted((k.rank, k.start, k.end) for k in signals.kernels) == KERNELS
    steps = {step.id: step.attributes[core.STEP_NUMBER] for step in signals.named(core.STEP)}
    assert sorted(steps[k.parent] for k in signals.kernels) == [7] * 24 + [8] * 24
    assert {kernel.resource[core.HOST_NAME] for kernel in signals.kernels} == {"node1"}
    total = sum(end - start for _, start, end in KERNELS)
    assert signals.total(core.KERNEL_TIME.name) == pytest.approx(total / 1e9)
    assert (signals.report["steps"], signals.report["kernels"]["count"]) == (2, 48)
    assert "kernel_details.csv: 24 kernels" in said
    assert re.search(r"repeats files that were read: .*ascend_pytorch_profiler_\*.db \(2\)", said)
    assert "not a known format: notes" in said
    assert "\x1b" not in said


def test_shifting_moves_all_ranks_by_the_same_amount(capture, tmp_path):
    began = time.time_ns()
    cli("import", "--shift-to-now", "--out", tmp_path / "out", capture)
    signals = recorded(tmp_path / "out")
    [shift] = {span.resource[imported.SHIFT] for span in signals.spans}
    assert sorted((k.rank, k.start - shift, k.end - shift) for k in signals.kernels) == KERNELS
    assert began <= max(span.end for span in signals.spans) <= time.time_ns()
    assert all(began - 10**9 < point.time <= time.time_ns() for point in signals.points)


def test_broken_files_are_named_and_the_others_are_read(capture, tmp_path):
    write(capture / "a/kernel_details.csv", "")
    write(capture / "b/trace_view.json", "<html>Not found</html>")
    write(capture / "c/msprof_1.db", next(capture.rglob("*.db")).read_bytes()[:5000])
    done = cli("import", "--out", tmp_path / "out", capture, tmp_path / "absent", status=1)
    failures = done.stderr.partition("Could not read 4 files")[2]
    assert "a/kernel_details.csv: it is empty" in failures
    assert "b/trace_view.json: it is no Chrome trace" in failures
    assert "c/msprof_1.db: database disk image is malformed" in failures
    assert "absent: No such file or directory" in failures
    assert len(recorded(tmp_path / "out").kernels) == len(KERNELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no files"),
        ("a,b\n1,2\n", "no file of a known format"),
        (gzip.compress(b"[]"), "unpack it"),
    ],
    ids=["empty folder", "unknown", "compressed"],
)
def test_nothing_known_gets_the_list_of_what_is_supported(tmp_path, content, message):
    if content:
        write(tmp_path / "data", content)
    said = cli("import", "--out", tmp_path / "out", tmp_path, status=2).stderr
    assert message in said
    assert "kernel_details.csv" in said
    assert not (tmp_path / "out").exists()


def test_long_work_shows_progress(tmp_path, capfd):
    with progress([File(tmp_path, 8_000_000, bytes_read=2_000_000)]):
        assert "read 2 of 8 MB (25%)" in wait_until(lambda: capfd.readouterr().err)


def test_the_readers_libraries_load_only_for_import():
    code = """if True:
        import importlib, sys
        from otel_ascend.cli.main import COMMANDS
        for name in COMMANDS.keys() - {"import", "verify"}:
            importlib.import_module("otel_ascend.cli." + COMMANDS[name][0])
        print([name for name in ("pyarrow", "sqlite3") if name in sys.modules])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_files_imported_twice_count_once(capture, tmp_path):
    for flags in ([], ["--shift-to-now"]):
        cli("import", "--out", tmp_path / "out", "--run-id", "same", *flags, capture)
    report = recorded(tmp_path / "out").report
    assert (report["steps"], report["kernels"]["count"]) == (2, len(KERNELS))


def test_a_report_does_not_mix_jobs_of_different_times(tmp_path):
    for rank in (0, 1):
        job = made.job(epoch=made.EPOCH_NS + rank * 86_400 * 10**9)
        made.torch_folder(tmp_path / f"day{rank}", job, rank)
        cli("import", "--out", tmp_path / "out", tmp_path / f"day{rank}")
    assert [rank["rank"] for rank in recorded(tmp_path / "out").report["ranks"]] == [1]


def test_jobs_imported_together_keep_their_findings(tmp_path):
    def kinds(out, *names):
        said = cli("import", "--out", tmp_path / out, *map(sample, names)).stderr
        assert ("2 jobs" in said) == (len(names) > 1)
        return {found["kind"] for found in recorded(tmp_path / out).report["findings"]}

    one, other = "torch-npu-2rank-level1", "torch-npu-5steps-cann91"
    assert kinds("both", one, other) == kinds("one", one) | kinds("other", other) != set()


def test_pipeline_stages_are_no_stragglers_in_their_totals_alone(tmp_path):
    for rank, table in enumerate(sorted(sample("torch-npu-4rank-cann83").rglob("step_trace_*"))):
        write(tmp_path / f"totals/rank{rank}" / table.name, table.read_text())
    cli("import", "--out", tmp_path / "out", tmp_path / "totals")
    report = recorded(tmp_path / "out").report
    assert "straggler" not in [found["kind"] for found in report["findings"]]
    assert all(rank["step_s"]["median"] == rank["step_s"]["mean"] for rank in report["ranks"])
    assert len(report["ranks"]) == 4
