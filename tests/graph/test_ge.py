import json
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_ascend import GraphAnalyzer, GraphStage
from otel_ascend.probe.graph.ge_file import read_failures
from tests.support import cli, observe, recorded, sample, script

MATMUL = {"name": "mm_1", "type": "MatMul", "reason": "InferShapeFailed!"}
ANALYSES = """
    from otel_ascend import GraphAnalyzer, GraphStage
    analyzer = GraphAnalyzer()
    analyzer.begin_graph(0, 1)
    for _ in range(3):
        analyzer.analyze(0, 1, GraphStage.CHECK_SUPPORT, name="mm_1", type="MatMul", reason="no")
        analyzer.save(0, 1)
"""


def failures(signals):
    return [event.attributes for event in signals.events if event.name == "ascend.graph.analysis"]


def test_the_file_is_what_ge_writes(tmp_path):
    analyzer = GraphAnalyzer(tmp_path)
    analyzer.begin_graph(0, 1)
    inputs = [{"data_type": "DT_FLOAT16", "shape": (8, 4)}]
    analyzer.analyze(0, 1, GraphStage.GRAPH_PARTITION, **MATMUL, inputs=inputs)
    analyzer.begin_graph(0, 1)
    analyzer.save(0, 1)
    analyzer.save(0, 1)
    path, tensor = tmp_path / "ge_check_op.json", {"layout": "ND", "shape": [8, 4]}
    entry = MATMUL | {"error_type": "graph_partion_error", "input0": inputs[0] | tensor}
    assert json.loads(path.read_text()) == {"session_id": 0, "graph_id": 1, "op": [entry]}
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_clean_graph_leaves_no_old_result_and_an_ended_one_is_unknown(tmp_path):
    (tmp_path / "ge_check_op.json").write_text("old")
    analyzer = GraphAnalyzer(tmp_path)
    analyzer.begin_graph(2, 1)
    analyzer.save(2, 1)
    assert not list(tmp_path.iterdir())
    analyzer.end_session(2)
    with pytest.raises(LookupError, match="begin_graph"):
        analyzer.analyze(2, 1, GraphStage.PARSER, **MATMUL)


def test_threads_lose_nothing(tmp_path):
    analyzer = GraphAnalyzer(tmp_path)

    def build(number):
        analyzer.begin_graph(0, number % 4)
        analyzer.analyze(0, number % 4, GraphStage.PARSER, name=number, type="Add", reason="")
        analyzer.save(0, number % 4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(build, range(100)))
    found = read_failures((tmp_path / "ge_check_op.json").read_bytes())
    assert sorted(int(failure.name) for failure in found) == list(range(100))


def test_the_debug_variable_counts_even_when_empty(monkeypatch):
    assert not GraphAnalyzer().keep_going
    monkeypatch.setenv("ENABLE_NETWORK_ANALYSIS_DEBUG", "")
    assert GraphAnalyzer().keep_going


def test_a_failure_is_one_event_though_it_is_repeated_and_saved(tmp_path):
    _, signals = observe(tmp_path, sys.executable, script(tmp_path, ANALYSES), cwd=tmp_path)
    [failure] = failures(signals)
    assert (failure["ascend.graph.stage"], failure["code.line.number"]) == ("check_support", 6)
    assert signals.total("ascend.graph.failures") == 1
    assert [(each["kind"], each["where"]) for each in signals.findings] == [
        ("graph_problem", "mm_1")
    ]


def test_run_picks_up_the_file_that_the_job_writes_and_not_a_stale_one(tmp_path):
    source = sample("ge-check-op/conv2d/ge_check_op.json")
    _, fresh = observe(tmp_path / "a", "cp", source, ".", cwd=tmp_path)
    _, stale = observe(tmp_path / "b", "true", cwd=tmp_path)
    assert [each["ascend.op.name"] for each in failures(fresh)] == ["Conv2D1"]
    assert failures(stale) == []


def test_import_reads_each_distinct_failure_even_of_a_cut_file(tmp_path):
    path = shutil.copyfile(sample("ge-check-op/conv2d/ge_check_op.json"), tmp_path / "saved.txt")
    path.write_bytes(path.read_bytes()[:-100])
    done = cli("import", path, sample("ge-check-op/scatter"), "--out", tmp_path / "out")
    convolution, scatter = failures(recorded(tmp_path / "out"))
    assert convolution["ascend.graph.op.inputs"][1] == "DT_FLOAT16 NCHW [1408, 3, 14, 14]"
    assert (scatter["ascend.op.type"], scatter["ascend.graph.stage"]) == (
        "ScatterNdUpdate",
        "infer_shape",
    )
    assert "cut off" in done.stderr
