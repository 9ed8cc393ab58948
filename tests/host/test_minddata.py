import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_ascend.formats import minddata_files
from tests.support import cli, recorded, sample

STAGE = "training.pipeline.stage"
CPU_FILE = "minddata_cpu_utilization_0.json"


def imported(source, out, **options):
    done = cli("import", source, "--out", out, **options)
    return done, recorded(out)


def map_time(signals):
    return signals.total("training.pipeline.cpu.time", where={STAGE: "MapOp"})


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return imported(sample("mindspore-cpu/dataset-profiling"), tmp_path_factory.mktemp("real"))[1]


@pytest.fixture
def copy(tmp_path):
    source = sample("mindspore-cpu/dataset-profiling")
    return shutil.copytree(source, tmp_path / "in", copy_function=shutil.copyfile)


def test_the_real_capture_names_its_map(real):
    [finding] = real.report["findings"]
    assert (finding["kind"], finding["rank"], finding["where"]) == ("input_bound", 0, "MapOp")
    assert finding["evidence"]["worker_cpu"] == pytest.approx(0.9459, abs=0.001)
    assert finding["evidence"]["machine_busy"] == pytest.approx(0.6376, abs=0.001)
    assert "num_parallel_workers" in finding["advice"]


def test_the_real_captures_numbers(real):
    assert map_time(real) == pytest.approx(0.9459 * 6.766, rel=0.06)
    assert real.total("training.pipeline.wait.time") == pytest.approx(4.502)
    memory = [point.value for point in real.points if point.name == "process.memory.usage"]
    assert max(memory) == pytest.approx(422.14 * 2**20, rel=1e-4)
    shares = [point for point in real.points if point.name == "system.cpu.utilization"]
    assert sum(point.attributes["cpu.mode"] == "user" for point in shares) == 27


def test_the_old_layout_is_read_and_healthy(tmp_path):
    (source := tmp_path / "in").mkdir()
    for pattern in ("minddata*", "pipeline*", "dataset_iterator*", "device_queue*"):
        shutil.copy(*sample("mindspore-legacy-parsed/profiler").glob(pattern), source)
    done, signals = imported(source, tmp_path / "out")
    assert "Read 4 files" in done.stdout + done.stderr
    assert signals.total("system.process.count") == 30
    assert signals.total("training.pipeline.worker.count", where={STAGE: "MapOp#2"}) == 8
    assert not signals.report["findings"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(real, copy, tmp_path, encoding):
    for path in copy.iterdir():
        path.write_bytes((path.read_text() + "\n\n").replace("\n", "\r\n").encode(encoding))
    _, signals = imported(copy, tmp_path / "out")
    assert signals.report["findings"][0]["summary"] == real.report["findings"][0]["summary"]


def test_a_cut_file_fails_alone_and_the_queues_still_tell(copy, tmp_path):
    (copy / CPU_FILE).write_text((copy / CPU_FILE).read_text()[:3000])
    done, signals = imported(copy, tmp_path / "out", status=None)
    assert "truncated" in done.stdout + done.stderr
    assert signals.report["findings"][0]["where"] == "MapOp"


def test_report_writes_what_import_reads(real, tmp_path):
    cli("report", real.folder, "--minddata", tmp_path / "again")
    written = json.loads((tmp_path / "again" / CPU_FILE).read_text())
    source = json.loads(sample(f"mindspore-cpu/dataset-profiling/{CPU_FILE}").read_text())
    assert written.keys() == source.keys()
    assert written["time_stamp"] == source["time_stamp"]
    assert all(operator in written["op_info"] for operator in source["op_info"])
    for key in ("idle_utilization", "user_utilization", "context_switch_count"):
        assert written["device_info"][key] == source["device_info"][key][::2]
    _, signals = imported(tmp_path / "again", tmp_path / "out")
    assert map_time(signals) == pytest.approx(map_time(real))
    assert signals.report["findings"][0]["where"] == "MapOp"


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(st.tuples(*[st.integers(0, 999)] * 4, st.integers(10**6, 10**7 - 1)), min_size=2),
    st.sampled_from(" \t,;"),
    st.integers(0, 6),
)
def test_lines_survive_any_separator_and_a_cut(tmp_path_factory, rows, separator, cut):
    text = "\n".join(separator.join(map(str, row)) for row in rows)
    path = tmp_path_factory.mktemp("lines") / "lines.txt"
    path.write_text(text[: len(text) - cut])
    assert minddata_files.read_lines(path).tolist() == list(map(list, rows[: -1 if cut else None]))
