import json
import math

import pytest

from tests.support import cli, recorded, sample

HEADER = "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,Max Value,Min Value"  # noqa: E501
ROWS = [
    'Add,Default_Add-op0,0,0,1721724942726120,input,0,8,float16,"(2,2)",1.5,-0.25,',
    'Add,Default_Add-op0,0,0,1721724942726130,output,0,8,float16,"(2,2)",60000,-0.25,',
    'Exp,Default_Exp-op0,0,0,1721724942726140,input,0,8,float16,"(2,2)",60000,-0.25,',
    'Exp,Default_Exp-op0,0,0,1721724942726150,output,0,8,float16,"(2,2)",nan,nan,',
]
TABLE = "\n".join([HEADER, *ROWS, ""])


def imported(folder, *paths, **options):
    done = cli("import", *paths, "--out", folder / "out", **options)
    return done, recorded(folder / "out")


def verdicts(signals):
    return [(x["kind"], x["rank"], x["step"], x["where"]) for x in signals.report["findings"]]


def dumps(signals):
    return [event for event in signals.events if event.name == "training.dump"]


@pytest.mark.parametrize(
    ("name", "step", "where"),
    [
        ("mindspore-cpu/dump", 1, "Default_network-WithLossCell__loss_fn-MSELoss_Square-op0"),
        ("msprobe-overflow/vit", 0, "Tensor.div_.22.forward"),
        ("msprobe-overflow/div-by-zero", 0, "Torch.div.0.forward"),
    ],
)
def test_the_first_real_overflow_is_found(tmp_path, name, step, where):
    _, signals = imported(tmp_path, sample(name))
    assert verdicts(signals) == [("overflow", 0, step, where)]
    [event] = [each for each in signals.events if each.name == "training.overflow"]
    assert event.attributes["training.module"] == where


@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("dump-statistic-csv", 3 * 247 + 2 * 24),
        ("msprobe-mindspore-5steps", 5 * 59),
        ("msprobe-uninitialised", 2469),
        ("dump-opdebug", 0),
    ],
)
def test_look_alikes_are_no_overflow(tmp_path, name, tensors):
    done, signals = imported(tmp_path, sample(name))
    assert (verdicts(signals), len(dumps(signals))) == ([], tensors)
    assert "show no overflow" in done.stderr


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode(),
        (
            "Dump of step 7\n\n" + TABLE.upper().replace("DEFAULT_EXP-OP0", "Default_Exp-op0")
        ).encode(),
        TABLE.replace("\n", "\r\n,,,\r\n").encode("utf-8-sig"),
        TABLE.replace(",", ";").replace(".", ",").encode("utf-16"),
        "\n".join([HEADER, *reversed(ROWS)]).encode(),
    ],
)
def test_a_table_however_it_was_saved(tmp_path, content):
    (folder := tmp_path / "rank_3/net/0/7").mkdir(parents=True)
    (folder / "statistic.csv").write_bytes(content)
    _, signals = imported(tmp_path, tmp_path / "rank_3")
    assert verdicts(signals) == [("overflow", 3, 7, "Default_Exp-op0")]
    assert (
        min(
            event.attributes["training.tensor.max"]
            for event in dumps(signals)[:]
            if not math.isnan(event.attributes["training.tensor.max"])
        )
        == 1.5
    )
    assert {event.raw.trace_id for event in dumps(signals)} == {signals.spans[0].trace}


def test_rounded_timestamps_are_refused(tmp_path):
    (tmp_path / "statistic.csv").write_text(TABLE.replace("1721724942726120", "1.72172E+15"))
    done, _ = imported(tmp_path, tmp_path / "statistic.csv", status=1)
    assert "a spreadsheet rounded its timestamps" in done.stderr


def test_a_unit_whose_status_is_set_has_overflowed(tmp_path):
    units = {unit: {"status": 0} for unit in ("DHA Atomic Add", "L2 Atomic Add")}
    units["AI Core"] = {"status": 32, "task_id": 17, "stream_id": 2}
    path = tmp_path / "Opdebug.Node_OpDebug.17.2.1726389951749829.output.0.json"
    path.write_text(json.dumps(units))
    assert verdicts(imported(tmp_path, path)[1]) == [
        ("overflow", 0, 0, "task 17 of stream 2 (AI Core)")
    ]


def test_the_rank_that_made_an_overflow_is_named_not_one_that_received_it(tmp_path):
    def call(before, after):
        tensor = {"type": "torch.Tensor", "dtype": "torch.float16", "shape": [4], "Min": 0}
        return {"input_args": [tensor | {"Max": before}], "output": [tensor | {"Max": after}]}

    ranks = [
        {"Torch.exp.0.forward": call(1, 3), "Distributed.all_reduce.0.forward": call(3, math.inf)},
        {"Torch.exp.0.forward": call(99, math.inf)},
    ]
    for rank, data in enumerate(ranks):
        (folder := tmp_path / f"dump/step2/rank{rank}").mkdir(parents=True)
        (folder / "dump.json").write_text(json.dumps({"task": "", "level": "L1", "data": data}))
    _, signals = imported(tmp_path, tmp_path / "dump")
    assert verdicts(signals) == [("overflow", 1, 2, "Torch.exp.0.forward")]
