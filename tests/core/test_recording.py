import json
import os
import shutil

import pytest

from otel_ascend.otlp.delivery import Delivery, write_delivery
from otel_ascend.otlp.segments import read_frames
from otel_ascend.otlp.tables import read_rows
from otel_ascend.records import Kernels, Operator, Origin
from tests.core.builders import MS, batch, pipeline, steps, through
from tests.support import ROOT, cli, recorded


def play(made, count, after_step=lambda: None):
    for key in range(1, count + 1):
        made.feed(batch(Kernels, [(Operator("Add"), key, 0, 5)] * 200))
        made.feed(steps([MS], first=key, start=key * MS))
        after_step()
    made.close()


def test_at_the_cap_the_oldest_traces_go_and_are_counted(tmp_path):
    play(pipeline(tmp_path, trace="all", max_size=1 << 20), 200)
    signals = recorded(tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*-0*.*")) <= 1 << 20
    assert signals.named("training.step")[-1].attributes["training.step.number"] == 200
    assert len(signals.spans) + signals.report["dropped"] == 200 * 201
    assert signals.total("training.monitor.dropped") == signals.report["dropped"] > 0
    assert (signals.report["steps"], signals.report["kernels"]["count"]) == (200, 40_000)
    assert "Dropped spans (the recording's size cap)" in cli("report", tmp_path).stdout


def test_what_was_delivered_leaves_without_counting_as_lost(tmp_path):
    made = pipeline(tmp_path, trace="all", max_size=1 << 20)
    recording = made.recording
    play(made, 200, lambda: write_delivery(recording.folder, Delivery(recording.ends())))
    signals = recorded(tmp_path)
    assert signals.report["dropped"] == 0
    assert len(signals.spans) + signals.report["aged_out"]["spans"] == 200 * 201


def test_a_file_cut_at_any_byte_opens_up_to_its_last_whole_frame(tmp_path):
    through(tmp_path, [steps([MS], first=key) for key in (1, 2, 3)])
    (node,) = tmp_path.iterdir()
    whole = list(read_frames(node, "traces"))
    (traces,), (table,) = node.glob("traces-*"), node.glob("steps-*")
    for size in reversed(range(traces.stat().st_size)):
        os.truncate(traces, size)
        assert list(read_frames(node, "traces")) == [x for x in whole if x[1].offset <= size]
    seen = set()
    for size in reversed(range(table.stat().st_size + 1)):
        os.truncate(table, size)
        seen.add(tuple(n for rows in read_rows(node, "steps") for n in rows["number"].tolist()))
    assert seen == {(1, 2, 3), (1, 2), (1,), ()}


def test_a_recording_is_private(tmp_path):
    through(tmp_path, [steps([MS])])
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_a_newer_format_is_refused_by_name(tmp_path):
    through(tmp_path, [steps([MS])])
    (manifest,) = tmp_path.rglob("manifest.json")
    assert json.loads(manifest.read_text())["format"] == 1
    manifest.write_text('{"format": 99}')
    assert "has recording format 99" in cli("report", tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "does not exist"), ("", "holds no recording")]
)
def test_a_folder_that_is_no_recording_gets_one_line(tmp_path, name, message):
    (line,) = cli("report", tmp_path / name, status=2).stderr.splitlines()
    assert message in line


def test_nodes_and_restarts_add_up_but_other_runs_do_not(tmp_path):
    through(tmp_path, [steps([MS] * 9, origin=Origin("x", 0))], run_id="yesterday")
    through(tmp_path, [steps([MS] * 3, origin=Origin("a", 0))], run_id="today")
    through(tmp_path, [steps([MS] * 2, 4, 9 * MS, Origin("b", 0))], run_id="today")
    report = through(tmp_path, [steps([MS] * 5, origin=Origin("c", 1))], run_id="node-2").report
    assert [(r["rank"], r["steps"], r["launches"]) for r in report["ranks"]] == [
        (0, 5, 2),
        (1, 5, 1),
    ]
    assert "holds several runs" in cli("report", tmp_path).stderr


def test_the_summary_fits_80_columns_and_keeps_text_as_text(tmp_path):
    name = "\x1b[2J\n" + "Evil" * 50
    ranks = [Origin(str(rank), rank) for rank in range(40)]
    records = [batch(Kernels, [(Operator(name), 1, 0, MS)], origin) for origin in ranks]
    through(tmp_path, records + [steps([MS], origin=origin) for origin in ranks])
    text = cli("report", ".", cwd=tmp_path).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert r"\x1b[2J\nEvil" in text
    assert "SIMULATED" in text


def test_a_recording_of_the_first_released_format_opens_whole(tmp_path):
    folder = shutil.copytree(ROOT / "tests/core/format-1", tmp_path / "run")  # a simulated job
    signals = recorded(folder)
    assert [(rank["rank"], rank["steps"]) for rank in signals.report["ranks"]] == [(0, 12), (1, 12)]
    assert signals.report["kernels"]["count"] == 2 * 12 * 12
    [found] = signals.report["findings"]
    assert (found["kind"], found["rank"], found["step"]) == ("overflow", 1, 6)
    assert sum(span.name == "training.step" for span in signals.spans) == 23
    cli("report", folder, "--html", tmp_path / "page.html", "--perfetto", tmp_path / "trace")
    assert b"FlashAttentionScoreGrad" in (tmp_path / "trace").read_bytes()
