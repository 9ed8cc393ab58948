"""Chrome traces: however they are spelt, wherever they are cut, and damaged."""

import json
import random
import re

import pytest

from otel_ascend.errors import UserError
from otel_ascend.formats.profiler import events
from tests.formats import made
from tests.formats.made import write
from tests.formats.reading import Read

JOB = made.job()
EVENTS = made.trace(JOB)
TEXT = json.dumps(EVENTS)
SPELT = {
    "indented": json.dumps(EVENTS, indent=2),
    "tight": json.dumps(EVENTS, separators=(",", ":")),
    "bom": TEXT.encode("utf-8-sig"),
    "wrapped": json.dumps({"devices": [{}, {}], "traceEvents": EVENTS, "more": [{}, {}]}),
    "numbers for times": re.sub(r'"ts": "([\d.]+)"', r'"ts": \1', TEXT),
    "text for durations": re.sub(r'"dur": ([\d.]+)', r'"dur": "\1"', TEXT),
    "bare infinity": TEXT.replace('"count"', '"bandwidth": Infinity, "count"'),
    "backwards": json.dumps(EVENTS[::-1]),
}


@pytest.mark.parametrize("form", SPELT)
@pytest.mark.parametrize("block", [97, 1 << 17])
def test_spelling_changes_nothing(tmp_path, monkeypatch, form, block):
    expected = Read(write(tmp_path / "a/trace_view.json", TEXT))
    monkeypatch.setattr(events, "_BLOCK_BYTES", block)
    found = Read(write(tmp_path / "b/trace_view.json", SPELT[form]))
    assert (found.failures, found.notices) == ({}, "")
    assert found.times == made.times(JOB)
    assert (found.kernels, found.steps) == (expected.kernels, expected.steps)


def test_a_trace_cut_anywhere_gives_its_whole_events(tmp_path, monkeypatch):
    chance = random.Random(0)
    ends = {
        event["name"] + event["ts"]: TEXT.index(text := json.dumps(event)) + len(text)
        for event in EVENTS
        if event["ph"] == "X"
    }
    for size in [len(TEXT) - 1, *ends.values()][::9] + chance.sample(range(300, len(TEXT)), 60):
        monkeypatch.setattr(events, "_BLOCK_BYTES", chance.randrange(50, 5000))
        found = Read(write(tmp_path / "trace_view.json", TEXT[:size]))
        assert not found.failures
        assert "cut off" in found.notices
        assert found.times == made.times(k for k in JOB if ends[k.name + made.us(k.start)] <= size)


def test_pytorchs_own_trace_names_its_base_time_and_rank(tmp_path):
    document = {
        "distributedInfo": {"backend": "gloo", "rank": 3},
        "traceEvents": made.trace(made.job(epoch=10**12)),
        "baseTimeNanoseconds": made.EPOCH_NS - 10**12,
    }
    found = Read(write(tmp_path / "node.pt.trace.json", document))
    assert found.steps == [(3, *mark) for mark in made.marks(JOB)]
    assert not found.notices


def test_a_whole_table_makes_up_for_a_cut_trace(tmp_path):
    write(tmp_path / "trace_view.json", TEXT[: len(TEXT) * 2 // 3])
    write(tmp_path / "kernel_details.csv", made.as_csv(made.kernel_details(JOB)))
    assert Read(tmp_path).times == made.times(JOB)


def test_damage_is_named_with_its_place(tmp_path):
    place = TEXT.index('"Node@launch"')
    found = Read(write(tmp_path / "trace_view.json", TEXT[:place] + "?" + TEXT[place:]))
    byte = re.match(r"near byte ([\d,]+)", found.failures["trace_view.json"])[1]
    assert abs(int(byte.replace(",", "")) - place) < 4


@pytest.mark.parametrize("pattern", ["kernel_d*", "trace_view*", "*.db", "communication*"])
def test_random_damage_never_escapes_as_an_exception(tmp_path, pattern):
    chance, source = random.Random(1), next(made.torch_folder(tmp_path, JOB, 0).rglob(pattern))
    outcomes = set()
    for _ in range(50):
        content = bytearray(source.read_bytes())
        for _ in range(chance.randint(1, 6)):
            content[chance.randrange(len(content))] = chance.choice(b'\0\xff-9e.,"{]\n')
        try:
            found = Read(write(tmp_path / "damaged" / source.name, bytes(content)))
        except UserError:
            continue
        assert all(end >= start for start, end in found.times)
        assert all(found.failures.values())
        outcomes.add(bool(found.failures))
    assert True in outcomes
