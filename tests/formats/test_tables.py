"""A table that went through a spreadsheet gives the clean result, or a message."""

import csv
import random
import re

import pyarrow as pa
import pytest

from otel_ascend.formats import spool, tables, times
from otel_ascend.records import Dropped
from tests.formats import made
from tests.formats.made import as_csv, write
from tests.formats.reading import Read

JOB = [k._replace(name=k.name.replace("aclnnAdd", "加法")) for k in made.job()]
ROWS = made.kernel_details(JOB)
START, DURATION = ROWS[0].index("Start Time(us)"), ROWS[0].index("Duration(us)")


def cells(change, rows=ROWS):
    return [rows[0], *([change(cell) for cell in row] for row in rows[1:])]


def decimal_commas(cell):
    return cell.replace(".", ",") if re.fullmatch(r"[\d.]+", cell) else cell


def with_starts(form):
    return [ROWS[0], *([*r[:START], form(float(r[START])), *r[START + 1 :]] for r in ROWS[1:])]


SAVED = {
    "bom": as_csv(ROWS).encode("utf-8-sig"),
    "gbk": as_csv(ROWS).encode("gbk"),
    "unicode text": as_csv(ROWS, "\t").encode("utf-16"),
    "old mac": as_csv(ROWS, lineterminator="\r"),
    "semicolons": as_csv(ROWS, ";"),
    "decimal commas": as_csv(cells(decimal_commas), ";"),
    "decimal commas in times too": as_csv(cells(decimal_commas, cells(str.strip)), ";"),
    "decimal commas in one column": as_csv(
        cells(lambda cell: "0,125" if cell == "0.125" else cell), ";"
    ),
    "padded with zero bytes": as_csv(ROWS).replace("_Cast,", "_Cast\0,"),
    "thousands": as_csv(cells(lambda c: f"{float(c):,.3f}" if re.fullmatch(r"\d+\.\d+", c) else c)),
    "all quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "title": as_csv([["算子明细"] + [""] * (len(ROWS[0]) - 1), [], *ROWS]).encode("gbk"),
    "separator hint": "sep=;\r\n" + as_csv(ROWS, ";"),
    "empty rows": as_csv([ROWS[0], [], *ROWS[1:5], [""] * len(ROWS[0]), *ROWS[5:], [], [""] * 3]),
    "upper case": as_csv([[title.upper() for title in ROWS[0]], *ROWS[1:]]),
    "columns moved": as_csv([row[::-1] for row in ROWS]),
    "sorted by name": as_csv([ROWS[0], *sorted(ROWS[1:], key=lambda row: row[4])]),
    "trailing separators": as_csv([[*row, ""] for row in ROWS]),
    "no last line end": as_csv(ROWS).rstrip(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_table_gives_the_clean_result(tmp_path, form):
    clean = Read(write(tmp_path / "a/kernel_details.csv", as_csv(ROWS)))
    saved = Read(write(tmp_path / "b/kernel_details.csv", SAVED[form]))
    assert clean.times == made.times(JOB)
    assert (saved.kernels, saved.steps) == (clean.kernels, clean.steps)
    assert not saved.failures
    assert not saved.notices


@pytest.mark.parametrize(
    "form", ["{:.5E}".format, "{:.14E}".format, lambda us: f"{float(f'{us:.14E}'):.0f}"]
)
def test_destroyed_timestamps_are_refused(tmp_path, form):
    found = Read(write(tmp_path / "kernel_details.csv", as_csv(with_starts(form))))
    assert "a spreadsheet rounded its timestamps" in found.failures["kernel_details.csv"]
    assert not found.kernels


def test_the_trace_stands_in_for_a_destroyed_table(tmp_path):
    write(tmp_path / "kernel_details.csv", as_csv(with_starts("{:.5E}".format)))
    write(tmp_path / "trace_view.json", made.trace(JOB))
    found = Read(tmp_path)
    assert list(found.failures) == ["kernel_details.csv"]
    assert found.times == made.times(JOB)


def test_a_cut_table_gives_its_whole_rows(tmp_path):
    found = Read(write(tmp_path / "kernel_details.csv", as_csv(ROWS)[:-30]))
    assert found.times == made.times(JOB[:-1])
    assert "cut off" in found.notices


def test_rows_without_a_time_are_counted(tmp_path):
    rows = [list(row) for row in ROWS]
    rows[1][START] = rows[2][DURATION] = "N/A"
    found = Read(write(tmp_path / "kernel_details.csv", as_csv(rows)))
    assert found.times == made.times(JOB[2:])
    assert [loss.amount for loss in found.of(Dropped)] == [2]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ROWS[3][:-2], "a row does not have 11 cells"),
        ([*ROWS[3][:DURATION], "slow", *ROWS[3][DURATION + 1 :]], "must hold numbers"),
    ],
)
def test_a_damaged_row_is_named(tmp_path, row, cause):
    found = Read(write(tmp_path / "kernel_details.csv", as_csv([*ROWS[:3], row, *ROWS[4:]])))
    assert cause in found.failures["kernel_details.csv"]
    assert not found.kernels


def test_any_decimal_becomes_its_nearest_nanosecond():
    chance = random.Random(0)
    values = [
        (chance.randrange(10 ** chance.randint(1, 15) * 4), chance.randint(0, 6))
        for _ in range(5000)
    ]
    fractions = [chance.randrange(10**digits) for _, digits in values]
    pairs = list(zip(values, fractions, strict=True))
    text = [
        f"{whole}.{part:0{digits}}" if digits else str(whole) for (whole, digits), part in pairs
    ]
    exact = [
        whole * 1000 + (part * 10 ** (6 - digits) + 500) // 1000 for (whole, digits), part in pairs
    ]
    assert times.instants(pa.array(text)).tolist() == exact


@pytest.mark.parametrize("seed", range(8))
def test_order_and_block_sizes_change_nothing(tmp_path, monkeypatch, seed):
    chance, job = random.Random(seed), made.job(seed, steps=range(5), per_step=30)
    folder = made.torch_folder(tmp_path, job, rank=0)
    expected = Read(folder)
    titles, *rows = made.kernel_details(job)
    write(
        next(folder.rglob("kernel_details.csv")), as_csv([titles, *chance.sample(rows, len(rows))])
    )
    monkeypatch.setattr(tables, "_BLOCK_BYTES", chance.randrange(400, 4000))
    monkeypatch.setattr(spool, "_PAGE_ROWS", chance.randint(1, 20))
    monkeypatch.setattr(spool, "_WINDOW_ROWS", chance.randint(1, 50))
    found = Read(folder)
    assert found.times == made.times(job)
    assert (found.kernels, found.steps) == (expected.kernels, expected.steps)


def test_a_few_rounded_timestamps_among_good_ones_are_refused(tmp_path):
    rows = [*with_starts("{:.5E}".format)[:3], *ROWS[3:]]
    [cause] = Read(write(tmp_path / "kernel_details.csv", as_csv(rows))).failures.values()
    assert "a spreadsheet rounded its timestamps" in cause
