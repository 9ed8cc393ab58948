import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_ascend.agent.device_time import DeviceTime, Intervals
from otel_ascend.catalog import Metric
from otel_ascend.records import NO_STEP, Dropped, Event, Kernels, Label, Operator, Ranges, Samples
from tests.core.builders import EPOCH, MS, RANK, batch, pipeline, steps, through
from tests.support import recorded

MATMUL = Operator("MatMul", "mm_1")
ALL_REDUCE = Operator("hcom_allReduce_", "hcom_allReduce__1", True)
FORWARD = Label("training.forward")


def traced(signals):
    return {
        span.attributes["training.step.number"]: span.attributes["training.trace.reason"]
        for span in signals.named("training.step")
    }


def test_a_step_becomes_a_trace_and_metrics(tmp_path):
    signals = through(
        tmp_path,
        [
            batch(Ranges, [(FORWARD, 1, 1 * MS, 4 * MS)]),
            batch(Kernels, [(MATMUL, 1, 2 * MS, 6 * MS), (ALL_REDUCE, 1, 5 * MS, 12 * MS)]),
            steps([10 * MS], loss=[2.5]),
        ],
        run_id="r1",
    )
    (root,) = signals.named("training.step")
    assert (root.start, root.end, root.parent) == (EPOCH, EPOCH + 10 * MS, b"")
    assert [(s.name, s.start - EPOCH, s.end - EPOCH) for s in signals.children(root)] == [
        ("training.forward", 1 * MS, 4 * MS),
        ("MatMul", 2 * MS, 6 * MS),
        ("hcom_allReduce_", 5 * MS, 12 * MS),
    ]
    assert {
        "service.name": "training",
        "service.instance.id": "launch-rank-0",
        "training.run.id": "r1",
        "training.rank": 0,
        "training.source": "simulated",
    }.items() <= root.resource.items()
    assert {(p.name, *p.attributes.values()): p.value for p in signals.points} == {
        ("training.step.duration",): 1,
        ("training.step.current",): 1,
        ("training.goodput",): 1,
        ("training.loss",): 2.5,
        ("training.phase.time", "forward"): 0.003,
        ("training.phase.time", "other"): 0.007,
        ("ascend.device.time", "computing"): 0.004,
        ("ascend.device.time", "communication"): 0.006,
        ("ascend.device.time", "idle"): 0,
        ("ascend.kernel.time", "MatMul"): 0.004,
        ("ascend.kernel.count", "MatMul"): 1,
        ("ascend.kernel.time", "hcom_allReduce_"): 0.007,
        ("ascend.kernel.count", "hcom_allReduce_"): 1,
        ("ascend.collective.time",): 0.007,
        ("training.running",): 0,
    }
    (exemplar,) = signals.points[0].raw.exemplars
    assert (exemplar.trace_id, exemplar.span_id) == (root.trace, root.id)
    assert {point.time for point in signals.points[:3]} == {EPOCH + 10 * MS}


@pytest.mark.parametrize("together", [1, 7, 250])
def test_first_scheduled_slow_and_eventful_steps_are_traced(tmp_path, together):
    durations = [30 * MS if number == 77 else 10 * MS for number in range(1, 251)]
    event = Event(RANK, "training.dump", EPOCH, "kept", {}, "WARN", step=150)
    records = [
        steps(durations[first : first + together], first + 1, sum(durations[:first]))
        for first in range(0, 250, together)
    ]
    signals = through(tmp_path, [event, *records])
    assert traced(signals) == dict.fromkeys([1, 2, 3, 4, 5, 100, 200], "scheduled") | {
        77: "slow",
        150: "event",
    }
    assert signals.total("training.step.duration") == signals.report["steps"] == 250
    assert signals.events[0].raw.trace_id in {span.trace for span in signals.spans}


def test_without_traces_everything_still_counts(tmp_path):
    records = [batch(Kernels, [(MATMUL, 1, 0, 5), (MATMUL, NO_STEP, 9, 11)]), steps([MS])]
    signals = through(tmp_path, records, trace="none")
    assert signals.spans == []
    assert signals.total("ascend.kernel.count") == 2


def test_a_large_step_continues_in_linked_traces(tmp_path):
    kernels = [(MATMUL, 1 + task // 9000, task * 10, task * 10 + 5) for task in range(9010)]
    records = [
        batch(Kernels, kernels, **{"ascend.task.id": range(9010)}),
        batch(Ranges, [(FORWARD, 1, 0, MS)]),
        steps([MS, MS]),
    ]
    signals = through(tmp_path, records)
    first, second = signals.named("training.step")
    more = signals.named("training.step.continued")
    sizes = Counter(span.trace for span in signals.spans)
    assert [sizes[root.trace] for root in (first, *more, second)] == [4000, 4000, 1004, 11]
    assert {(x.raw.links[0].trace_id, x.raw.links[0].span_id) for x in more} == {
        (first.trace, first.id)
    }
    assert signals.named("training.forward")[0].parent == first.id
    assert sorted(k.attributes["ascend.task.id"] for k in signals.kernels) == list(range(9010))
    ids = {(span.trace, span.id) for span in signals.spans}
    assert len(ids) == len(signals.spans)
    assert all((kernel.trace, kernel.parent) in ids for kernel in signals.kernels)


def test_ranges_nest_by_time_on_their_own_thread(tmp_path):
    names = {"outer": (0, 90), "a": (10, 40), "b": (20, 30), "c": (50, 60), "beside": (21, 22)}
    rows = [(Label(name), 1, *times) for name, times in names.items()] + [(FORWARD, 1, 5, 70)]
    ranges = batch(Ranges, rows, **{"thread.id": [1, 1, 1, 1, 2, 1]})
    signals = through(tmp_path, [ranges, steps([100])])
    name_of = {span.id: span.name for span in signals.spans}
    assert {span.name: name_of.get(span.parent) for span in signals.spans} == {
        "training.step": None,
        "training.forward": "training.step",
        "outer": "training.step",
        "beside": "training.step",
        "a": "training.forward",
        "c": "training.forward",
        "b": "a",
    }


def test_work_outside_steps_keeps_a_root(tmp_path):
    records = [
        steps([10 * MS]),
        batch(Ranges, [(Label("training.evaluation"), NO_STEP, 10 * MS, 40 * MS)]),
        batch(Kernels, [(MATMUL, 1, 0, 5), (MATMUL, NO_STEP, 8, 9), (MATMUL, 2, 10, 11)]),
    ]
    signals = through(tmp_path, records)
    assert signals.named("training.evaluation")[0].parent == b""
    assert [len(signals.children(root)) for root in signals.named("training.activity")] == [2, 1]
    assert signals.report["ranks"][0]["goodput"] == 0.25


def test_series_are_capped_and_totals_stay_right(tmp_path):
    rows = [(Operator(f"Op{n}", f"k{n}"), 1, n * 1000, n * 1000 + 700) for n in range(100_000)]
    signals = through(tmp_path, [batch(Kernels, rows), steps([MS])], trace="none")
    types = {p.attributes["ascend.op.type"] for p in signals.points if "kernel" in p.name}
    assert len(types) == 101
    assert signals.total("ascend.kernel.count") == signals.report["kernels"]["count"] == 100_000
    assert signals.total("ascend.kernel.time") == pytest.approx(0.07)


def test_points_of_a_series_never_share_a_millisecond(tmp_path):
    gauge = Metric("test.gauge", "gauge", "1", "")
    times = [EPOCH, EPOCH + 10, EPOCH + 5 * MS]
    records = [Samples(RANK, gauge, (), times, [1, 2, 3]), Samples(RANK, gauge, (), times[2:], [4])]
    points = through(tmp_path, records, source="imported").points
    assert [((p.time - EPOCH) // MS, p.value) for p in points] == [(0, 2), (5, 3), (6, 4)]


def test_drops_are_shown(tmp_path):
    signals = through(tmp_path, [Dropped(RANK, "steps", "full", 2)] * 2)
    assert signals.total("training.monitor.dropped") == signals.report["dropped"] == 4


def test_a_successor_doubles_nothing(tmp_path):
    first = pipeline(tmp_path, trace="all")
    first.feed(steps([MS] * 3))
    saved = pickle.dumps(first)
    later = [batch(Kernels, [(MATMUL, 4, 0, 5)]), steps([MS] * 3, first=4, start=3 * MS)]
    for record in later:
        first.feed(record)
    successor = pickle.loads(saved)
    successor.recording.rewind()
    for record in later:
        successor.feed(record)
    successor.close()
    signals = recorded(tmp_path)
    assert len(signals.spans) == 7
    assert (signals.report["steps"], signals.report["kernels"]["count"]) == (6, 1)


interval = st.tuples(st.integers(1, 60), st.integers(1, 15), st.booleans())


@given(st.lists(interval, min_size=1, max_size=20), st.integers(1, 4))
def test_device_time_is_that_of_looking_at_each_nanosecond(intervals, steps_count):
    start, length, communication = map(np.array, zip(*sorted(intervals), strict=True))
    end, row = start + length, np.arange(len(start)) * steps_count // len(start)
    states = Counter()
    for now in range(start.min(), end.max()):
        running = communication[(start <= now) & (now < end)]
        states[2 if not len(running) else int(running.all())] += 1
    expected = [states[state] for state in range(3)]

    shuffled = Intervals(start[::-1], end[::-1], communication[::-1], row[::-1])
    assert DeviceTime().split(shuffled, steps_count).sum(1).tolist() == expected
    device, stepwise = DeviceTime(), np.zeros(3)
    for step in np.unique(row):
        rest = row >= step
        later = (row[rest] > step).astype(int)
        stepwise += device.split(Intervals(start[rest], end[rest], communication[rest], later), 1)[
            :, 0
        ]
    assert stepwise.tolist() == expected
