"""Names, times and steps find each other, whenever the agent happens to look."""

import struct

import pytest

from otel_ascend.records import Ranges, Samples, Steps
from tests.reporter.calls import SECOND, Rank, hwts, training_trace, ts_track


@pytest.fixture(params=["one look", "a look at each call"])
def looked_at(request):
    return Rank(eager=request.param != "one look")


@pytest.fixture(params=["no steps", "the job's steps"])
def rank(request, looked_at):
    if request.param != "no steps":
        looked_at.step(1, 0, 1000)
    return looked_at


def test_names_may_come_before_or_after_times(rank):
    rank.report("framework", b"Default/Conv2D-op1 7;")
    rank.tasks((1, 7, 10, 15), (1, 8, 20, 27))
    rank.report("framework", b"Default/ReLU-op2 8;")
    kernels = rank.finish().kernels
    assert [(op.type, duration) for op, _, duration in kernels] == [("Conv2D", 5), ("ReLU", 7)]


def test_a_name_may_hold_spaces_and_end_in_a_number(rank):
    rank.report("framework", "layer 3/Größe op 12 7;".encode())
    rank.report("task_desc_info", b"my block 2/Add-op9 32 8 1\n")
    rank.tasks((1, 7, 10, 15), (1, 8, 20, 27))
    assert rank.finish().names == ["layer 3/Größe op 12", "my block 2/Add-op9"]


def test_an_id_repeats_across_streams_and_devices(rank):
    rank.report("framework", b"A 1_7;B 2_7;Any 7;")
    rank.report("framework", b"Other 7;", device=1)
    rank.tasks((1, 7, 10, 11), (2, 7, 20, 21), (3, 7, 30, 31))
    rank.tasks((1, 7, 40, 41), device=1)
    assert rank.finish().names == ["A", "B", "Any", "Other"]


@pytest.mark.parametrize("names_first", [True, False])
def test_a_reused_id_takes_each_name_in_turn(rank, names_first):
    for place, name in enumerate("ABC"):
        if names_first:
            rank.report("framework", f"{name} 7;".encode())
        rank.tasks((1, 7, 10 * place, 10 * place + 1))
        if not names_first:
            rank.report("framework", f"{name} 7;".encode())
    assert rank.finish().names == ["A", "B", "C"]


def test_a_name_serves_every_run_of_its_task(rank):
    rank.tasks((1, 7, 10, 11))
    rank.report("framework", b"A 7;")
    rank.tasks((1, 7, 20, 21), (1, 7, 30, 31))
    assert rank.finish().names == ["A"] * 3


def test_the_device_s_ids_wrap_where_the_framework_s_do_not(rank):
    rank.report("framework", b"First 1;Last 65535;Wrapped 65537;")
    for place, task in enumerate((1, 30000, 65535, 1), 1):
        rank.report("hwts", hwts(1, task, 10 * place, 10 * place + 1))
    assert rank.finish().names == ["First", "Last", "Wrapped"]


def test_a_task_with_no_name_is_counted(rank):
    rank.tasks((1, 7, 10, 15))
    rank.report("hwts", hwts(1, 9, 5, 6) + hwts(1, 10, 7, 8))
    assert [(op.name, duration) for op, _, duration in rank.finish().kernels] == [("", 5)]
    (unnamed,) = rank.of(Samples)
    assert (unnamed.metric.name, unnamed.values, rank.dropped) == ("ascend.task.unnamed", [2], 0)


@pytest.mark.parametrize(
    ("tag", "payload"),
    [
        ("framework", b"no id;"),
        ("framework", b"Name -3;"),
        ("framework", b"Name 99999999999999999999;"),
        ("framework", b"\xff\xfe 9;"),
        ("framework", b"\x00\x01\x02\xff"),
        ("task_desc_info", b"Name 7\n"),
        ("graph_desc_info", b"op_type:Add\n"),
        ("hwts", bytes(range(64))),
        ("hwts", b"short"),
        ("training_trace", b"\xff" * 20),
        ("no such tag", b"Name 9;"),
    ],
)
def test_a_malformed_payload_is_counted_and_the_rest_kept(rank, tag, payload):
    rank.report("framework", b"A 7;")
    rank.report("hwts", hwts(1, 7, 10, 11))
    rank.report(tag, payload)
    rank.report("framework", b"B 8;")
    rank.report("hwts", hwts(1, 8, 20, 21))
    assert (rank.finish().names, rank.dropped) == (["A", "B"], 1)


def test_impossible_and_half_tasks_are_counted(rank):
    rank.report("framework", b"A 7;")
    rank.tasks((1, 7, 10, 9), (-1, 7, 10, 11), (1, 2**32, 10, 11), (1, 7, 20, 21))
    rank.report("hwts", hwts(1, 7, None, 5) + hwts(1, 7, 8, None) + hwts(1, 7, 9, 10))
    assert (rank.finish().names, rank.dropped) == (["A", "A"], 5)


def test_descriptions_give_type_and_tensors(rank):
    rank.report("task_desc_info", b"Default/fused-op1 2 25001 3\nDefault/AllReduce-op2 1 9 519\n")
    graph = b'op_name:Default/fused-op1 op_type:MatMul input_id:0 input_shape:"2,3"\n'
    rank.report("graph_desc_info", graph)
    rank.report("hwts", hwts(519, 25001, 10, 11) + hwts(519, 9, 20, 21))
    (fused, _, _), (reduce, _, _) = rank.finish().kernels
    assert (fused.type, [value for _, value in fused.attributes]) == ("MatMul", ["2,3"])
    assert (reduce.type, reduce.communication) == ("AllReduce", True)


def test_binary_descriptions_may_name_by_hash(rank):
    name, kind = struct.pack("<QQ", 0, 42), struct.pack("<Q", 1) + b"Conv2D"
    rank.report("hash_dic", b"42:Default/conv 1\n")
    layout = "<HHI128s64s20xI4xII20x"
    rank.report("task_desc_info", struct.pack(layout, 0x5A5A, 21, 0, name, kind, 8, 1, 7))
    rank.tasks((1, 7, 10, 11))
    assert [op[:2] for op, _, _ in rank.finish().kernels] == [("Conv2D", "Default/conv 1")]


def test_a_step_waits_for_the_name_of_its_task(looked_at):
    rank = looked_at
    rank.report("framework", b"Early 7;")
    for key in (1, 2, 3):
        rank.step(key, 100 * key, 100 * key + 90)
        rank.tasks((1, 7, 100 * key, 100 * key + 1), (1, 8, 100 * key + 5, 100 * key + 6))
    rank.look().look(after=12 * SECOND).report("framework", b"Late 8;")
    assert [(op.name, step) for op, step, _ in rank.finish().kernels] == [
        (name, key) for key in (1, 2, 3) for name in ("Early", "Late")
    ]


def test_a_name_that_never_comes_holds_nothing_for_good(looked_at):
    rank = looked_at
    rank.step(1, 0, 100)
    rank.tasks((1, 7, 10, 11))
    rank.look().look(after=16 * SECOND).look(after=11 * SECOND)
    assert [(op.name, step) for op, step, _ in rank.kernels] == [("", 1)]
    assert len(rank.of(Steps)) == 1


@pytest.mark.parametrize("marks_first", [True, False])
@pytest.mark.parametrize(
    ("tag", "marks"),
    [
        (
            "training_trace",
            training_trace((1, 100), (2, 150), (255, 200), (1, 220), (2, 250), (255, 300)),
        ),
        (
            "ts_track",
            ts_track(1, (2, 100), (3, 150), (4, 200)) + ts_track(2, (2, 220), (3, 250), (4, 300)),
        ),
    ],
    ids=["training_trace", "ts_track"],
)
def test_the_device_s_marks_make_the_steps(looked_at, tag, marks, marks_first):
    rank = looked_at
    calls = [(tag, marks), ("hwts", hwts(1, 7, 110, 150) + hwts(1, 7, 230, 250))]
    for call in calls if marks_first else reversed(calls):
        rank.report(*call)
    rank.report("framework", b"A 7;")
    assert [(step, duration) for _, step, duration in rank.finish().kernels] == [(1, 400), (2, 200)]
    (steps,) = rank.of(Steps)
    assert (steps.end_ns - steps.start_ns).tolist() == [1000, 1000]
    assert steps.values["computing_ns"].tolist() == [400, 200]
    phases = {label.name for ranges in rank.of(Ranges) for label in ranges.labels}
    assert {"training.data", "training.graph", "training.optimizer"} <= phases


def test_the_job_s_own_steps_are_not_counted_twice(looked_at):
    rank = looked_at
    rank.step(1, 0, 1000)
    rank.report("training_trace", training_trace((1, 100), (2, 150), (255, 200)))
    assert sum(map(len, rank.finish().of(Steps))) == 1
