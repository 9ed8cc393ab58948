"""Device health from the stand-in libdcmi, through the real subprocess."""

import os
import pickle
import subprocess
import sys
import time

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_ascend.bridge.dcmi import pool, worker
from otel_ascend.bridge.dcmi.meter import Meter
from otel_ascend.bridge.dcmi.source import DeviceHealth
from otel_ascend.records import Dropped, Event, Fact, Notice, Origin, Samples
from otel_ascend.settings import Settings
from tests.backend import wait_until

NODE = Origin("node")
GIB = 1 << 30


class Watch:
    def __init__(self, ranks=None):
        self.health = DeviceHealth(Settings(device_health_interval=0.02), whole_machine=not ranks)
        self.ranks, self.records = ranks or {}, []

    def until(self, condition):
        def poll():
            self.records += self.health.poll(time.time_ns(), NODE, self.ranks)
            return condition()

        wait_until(poll)

    def of(self, kind):
        return [record for record in self.records if isinstance(record, kind)]

    def values(self, name, *labels, device=0):
        return [
            sample.values[0]
            for sample in self.of(Samples)
            for attributes in [dict(sample.attributes)]
            if sample.metric.name == name
            and attributes.get("ascend.device.id") == device
            and set(labels) <= {v for k, v in attributes.items() if k != "ascend.device.id"}
        ]

    def rounds(self, count, device=0):
        goal = len(self.values("hw.network.up", device=device)) + count
        self.until(lambda: len(self.values("hw.network.up", device=device)) >= goal)


@pytest.fixture
def watch(dcmi):
    watches = []

    def start(ranks=None):
        watches.append(Watch(ranks))
        return watches[-1]

    yield start
    for each in watches:
        each.health.close()


def drivers():
    commands = [child.as_dict(["cmdline"])["cmdline"] for child in psutil.Process().children()]
    return [command for command in commands if "dcmi/driver.py" in str(command)]


@pytest.mark.parametrize("dcmi", ["dcmi", "dcmiv2"], indirect=True)
def test_both_apis_give_every_reading_in_standard_units(dcmi, watch):
    dcmi.script("processes 1 77 1024 78 5000000000", "faults 1 0x80E01801")
    seen = watch()
    seen.rounds(2, device=1)
    expected = {
        ("hw.temperature", "chip", "npu5", "910B3"): 47,
        ("hw.temperature", "hbm"): 41,
        ("hw.power",): 139.7,
        ("hw.voltage",): 0.83,
        ("hw.status", "ok"): 1,
        ("hw.status", "failed"): 0,
        ("hw.gpu.utilization", "general"): 0.25,
        ("hw.gpu.utilization", "vector"): 0.12,
        ("hw.gpu.utilization", "overall"): 0.13,
        ("hw.gpu.memory.usage", "hbm"): 16 * GIB,
        ("hw.gpu.memory.limit", "hbm"): 64 * GIB,
        ("hw.gpu.memory.utilization", "hbm"): 0.25,
        ("ascend.memory.bandwidth.utilization",): 0.09,
        ("ascend.clock.frequency", "ai_core"): 800e6,
        ("ascend.clock.frequency", "ai_core_rated"): 1800e6,
        ("ascend.clock.frequency", "hbm"): 1600e6,
        ("hw.errors", "corrected"): 0,
        ("hw.errors", "hccs", "crc", "1"): 0,
        ("ascend.memory.ecc.lifetime_errors", "corrected"): 107,
        ("ascend.memory.isolated_pages", "uncorrected"): 1,
        ("ascend.device.process.count",): 2,
        ("ascend.process.memory.usage", 78): 5_000_000_000,
        ("ascend.device.fault.active", "0x80E01801"): 1,
        ("hw.network.up",): 1,
        ("ascend.link.throughput", "roce", "receive"): 400e6,
        ("ascend.link.throughput", "pcie", "receive", "completion"): 6e9,
        ("ascend.link.throughput", "pcie", "transmit", "posted"): 1e9,
        ("ascend.device.info", "0000:c2:00.0", "SN123", "25.2.0"): 1,
    }
    assert {key: seen.values(*key, device=1)[0] for key in expected} == expected
    assert seen.values("hw.gpu.utilization", "cube") == []
    assert seen.values("hw.gpu.memory.limit", "ddr") == []
    assert [event.body for event in seen.of(Event)] == [
        "device 1 (npu5) raised error 0x80E01801: node type=HBM, multiple bit ECC error"
    ]


def test_an_unreadable_value_is_absent(dcmi, watch):
    dcmi.script(
        "temperature 0 0x7FFD",
        "temperature 1 -275",
        "voltage * 0x7FFF",
        "power 0 -1",
        "power 1 error -8020",
        "load * 237",
        "clock * 0xFFFFFFFF 0x7FFFFFFF",
        "hbm * 0 0 0 0 0",
        "ddr * 44280 43000",
        "health * error -8005",
        "ecc * error -8255",
        "processes * error -8013",
    )
    seen = watch()
    seen.rounds(1, device=1)
    names = {sample.metric.name for sample in seen.of(Samples)}
    gone = {"hw.temperature", "hw.voltage", "hw.power", "hw.status", "ascend.clock.frequency"}
    assert names.isdisjoint(gone | {"ascend.device.process.count"})
    assert seen.values("hw.gpu.utilization", "general") == seen.values("hw.errors", "memory") == []
    assert seen.values("hw.gpu.memory.usage")[0] == 1280 << 20


@pytest.mark.parametrize("answer", ["3", "0xFFFFFFFF", "error -8012"])
def test_a_device_that_is_critical_or_gone_has_failed(dcmi, watch, answer):
    dcmi.script(f"health 0 {answer}")
    seen = watch()
    seen.rounds(1)
    assert [seen.values("hw.status", state)[0] for state in ("ok", "failed")] == [0, 1]


def test_counters_start_at_zero_and_go_on_after_a_reset_and_a_new_agent(dcmi, watch):
    seen = watch()
    seen.rounds(1)
    dcmi.script("ecc 0 12 1", "roce 0 10", "hccs 0 5000000100 2000 5 4")
    seen.rounds(3)
    saved = pickle.dumps(seen.health)
    seen.health.close()
    dcmi.script("ecc 0 2 1", "roce 0 10", "hccs 0 5000000100 2000 5 4")
    seen.health = pickle.loads(saved)
    seen.rounds(2)
    assert list(dict.fromkeys(seen.values("hw.errors", "corrected"))) == [0, 5, 7]
    expected = {
        ("hw.errors", "uncorrected"): 1,
        ("hw.errors", "hccs", "crc"): 2,
        ("hw.network.packets", "hccs", "transmit"): 100,
        # The stand-in gives ten times each counter's index; these are the header's byte offsets.
        ("hw.network.io", "transmit"): 168 / 8 * 10,
        ("hw.network.io", "receive"): 200 / 8 * 10,
        ("hw.errors", "bad_packet", "receive"): 248 / 8 * 10,
        ("ascend.link.control_packets", "pfc", "receive"): 88 / 8 * 10,
        ("ascend.link.control_packets", "roce", "retry"): 336 / 8 * 10,
    }
    assert {key: seen.values(*key)[-1] for key in expected} == expected


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=20))
def test_an_error_counter_never_falls(counts):
    meter = Meter(NODE, 0, 0, {})
    totals = [
        sample.values[0]
        for count in counts
        for sample in meter.read("ecc", 1, (1, count, 0, 0, 0, 0, 0))
        if sample.metric.name == "hw.errors" and ("error.type", "corrected") in sample.attributes
    ]
    assert totals == sorted(totals) and totals[:1] in ([], [0])


def test_an_error_code_is_raised_and_cleared_once(dcmi, watch):
    dcmi.script("faults 0 0x80E18402")
    seen = watch()
    seen.rounds(2)
    dcmi.script()
    seen.rounds(3)
    assert [(event.severity, event.body) for event in seen.of(Event)] == [
        ("ERROR", "device 0 (npu4) raised error 0x80E18402"),
        ("INFO", "device 0 (npu4) cleared error 0x80E18402"),
    ]
    assert seen.values("ascend.device.fault.active")[-1] == 0


def test_a_card_with_two_chips_counts_its_power_once(dcmi, watch):
    dcmi.script("list * 2 2", "hccs * error -8255", "sio * 1 2")
    seen = watch()
    seen.rounds(1, device=3)
    assert [bool(seen.values("hw.power", device=d)) for d in range(4)] == [True, False] * 2
    assert seen.values("hw.errors", "sio", "receive", device=3) == [0]
    assert seen.values("hw.network.packets", "hccs", "receive", device=3) == [0]


@pytest.mark.parametrize("trouble", ["hang", "crash"])
def test_a_bad_call_stops_no_other_and_is_tried_again(dcmi, watch, monkeypatch, trouble):
    monkeypatch.setattr(pool, "_LONGEST_PAUSE", 1)
    dcmi.script(f"temperature 0 {trouble}")
    seen = watch()
    seen.rounds(2, device=1)
    seen.rounds(2, device=0)
    assert seen.values("hw.temperature", "chip", device=1) and seen.values("hw.power")
    assert not seen.values("hw.temperature", "chip")
    [notice] = seen.of(Notice)
    assert "temperature of device 0" in notice.text and seen.of(Dropped)
    dcmi.script()
    seen.until(lambda: seen.values("hw.temperature", "chip"))
    seen.health.close()
    wait_until(lambda: not drivers())


def test_a_device_whose_every_call_hangs_leaves_the_others_alone(dcmi, watch):
    dcmi.script("* 0 hang")
    seen = watch()
    seen.rounds(5, device=1)
    assert len(seen.values("hw.power", device=1)) >= 5 and not seen.values("hw.power")


def test_a_library_that_cannot_start_is_said_once_and_tried_again(dcmi, watch, monkeypatch):
    monkeypatch.setattr(pool, "_LONGEST_PAUSE", 0.1)
    dcmi.script("init * error -8002")
    seen = watch()
    seen.until(lambda: seen.of(Notice))
    dcmi.script()
    seen.rounds(1)
    [notice] = seen.of(Notice)
    assert "-8002" in notice.text


def test_each_rank_gets_its_own_device(dcmi, watch):
    sleeper = [sys.executable, "-c", "print(flush=True); input()"]
    environ = os.environ | {"ASCEND_RT_VISIBLE_DEVICES": "1,3"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(sleeper, env=environ, **pipes) as unlisted:
        unlisted.stdout.readline()
        dcmi.script("list * 5 1", f"processes 0 {os.getpid()} 9", f"processes 2 {os.getpid()} 99")
        seen = watch(
            {
                os.getpid(): Origin("a", 0, {"training.local.rank": 0}),
                unlisted.pid: Origin("b", 1, {"training.local.rank": 1}),
                2**22 + 1: Origin("c", 2, {"ascend.device.id": 4}),
            }
        )
        seen.rounds(1, device=4)
        assert {fact.data["value"] for fact in seen.of(Fact)} == {294.9e12}
        seen.records.clear()
        seen.rounds(2, device=4)
        unlisted.communicate(b"\n")
    pairs = {(s.origin.rank, dict(s.attributes)["ascend.device.id"]) for s in seen.of(Samples)}
    assert pairs == {(0, 2), (1, 3), (2, 4)}
    assert not seen.values("ascend.link.throughput", device=4)


@pytest.mark.skipif(worker.installed(), reason="this machine has the driver")
def test_without_the_library_nothing_starts():
    health = DeviceHealth(Settings())
    assert health.poll(1, NODE, {os.getpid(): Origin("a", 0)}) == []
    assert not drivers()
