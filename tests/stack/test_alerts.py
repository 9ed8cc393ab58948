"""Each alert, by promtool: one story in which it fires, and a near miss in which it does not."""

import json
from typing import NamedTuple

import pytest
import yaml

from tests.stack.programs import CONFIG, output
from tests.support import ROOT

pytestmark = pytest.mark.stack
RULES = CONFIG / "prometheus/rules.yml"
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load(RULES.read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
}
JOB = {"training_run_id": "job"}
DEVICE = {"host_name": "node-1", "hw_id": "3"}
USED_DEVICE = DEVICE | JOB | {"training_rank": "1"}
ALWAYS = "x300"  # samples, 15 s apart


def series(name, values, **labels):
    inside = ",".join(f'{label}="{value}"' for label, value in labels.items())
    return {
        "series": f"{name}{{{inside}}}",
        "values": str(values) + ALWAYS * ("x" not in str(values)),
    }


def rank(number, name, values, **labels):
    return series(name, values, **JOB, training_rank=number, host_name=f"node-{number}", **labels)


def job(*more, running=1, steps="0+15"):
    """Three ranks on three nodes, at one step a second."""
    usual = {
        "training_running": running,
        "training_step_current": 20,
        "training_step_duration_seconds_count": steps,
        "training_step_duration_seconds_sum": "0+15",
    }
    return [rank(r, name, values) for r in range(3) for name, values in usual.items()] + [*more]


def finding(kind, values=1):
    return rank(1, "training_finding_active", values, training_finding_kind=kind)


def waits(*seconds):
    name = "training_collective_wait_time_seconds_total"
    return job(*(rank(r, name, f"0+{each}") for r, each in enumerate(seconds)))


def scaler(scale):
    return job(
        rank(1, "training_loss_scale", scale), rank(1, "training_loss_scale_skips_total", "0+9")
    )


def data_wait(values):
    waited = rank(1, "training_phase_time_seconds_total", "0+6", training_phase="data")
    return job(waited, finding("input_bound", values))


def device_memory(used):
    return job(
        rank(1, "ascend_allocator_memory_peak_bytes", used, ascend_allocator_state="allocated"),
        rank(1, "hw_gpu_memory_limit_bytes", 100, ascend_memory_kind="hbm"),
    )


def host_memory(used):
    limit = rank(1, "training_container_memory_limit_bytes", 100)
    return job(rank(1, "training_container_memory_usage_bytes", used), limit)


def device(name, values, **labels):
    return [
        rank(1, "hw_status", 0, hw_id=3, hw_state="ok"),
        series("ascend_device_alarm", 2, **DEVICE),
        series(name, values, **DEVICE, **labels),
    ]


def collector(name, values, instance="a"):
    return series(name, values, job="otelcol", tier="gateway", instance=instance)


def queue(size):
    capacity = collector("otelcol_exporter_queue_capacity", 100)
    return [collector("otelcol_exporter_queue_size", size), capacity]


class Story(NamedTuple):
    minutes: int
    fires: list
    quiet: list
    message: str
    labels: dict = JOB


STORIES = {
    "TrainingHang": Story(
        2,
        job(finding("hang")),
        job(finding("hang", "1 1 0x20")),
        "Job job hangs after step 20. Look first at rank 1 on node-1.",
    ),
    "TrainingCrash": Story(
        2,
        job(finding("crash", "1x0"), running="1 0x0 stale"),
        job(running="1 0x0 stale"),
        "Job job lost rank 1 on node-1 after step 20.",
    ),
    "TrainingSilent": Story(
        5,
        [rank(1, "training_running", "1x4")],
        [rank(1, "training_running", "1x3 0")],
        "Job job has sent nothing for 4m 0s from rank 1 on node-1.",
    ),
    "TrainingOverflow": Story(
        3,
        job(finding("overflow")),
        job(finding("overflow", "1x4 0x20")),
        "Job job still overflows at step 20. It began on rank 1 on node-1.",
    ),
    "TrainingLossScaleCollapse": Story(
        5,
        scaler(1),
        scaler(1024),
        "Job job skips updates at a loss scale of 1, on rank 1 on node-1.",
    ),
    "TrainingStraggler": Story(
        5,
        waits(6, 0, 6),
        waits(6, 5, 6),
        "Job job spends 40% of each step waiting for rank 1 on node-1.",
    ),
    "TrainingInputBound": Story(
        12,
        data_wait(1),
        data_wait(0),
        "Job job spends 40% of each step waiting for data, on rank 1 on node-1.",
    ),
    "TrainingSlowdown": Story(
        48,
        [each for each in job(steps="0+15x120 1810+10x99") if "node-1" in each["series"]],
        job(steps="0+15x120 1814+14x99"),
        "Job job takes 1.50 times its usual step time, on rank 1 on node-1.",
    ),
    "TrainingLowGoodput": Story(
        62,
        job(rank(1, "training_goodput_ratio", 0.5)),
        job(rank(1, "training_goodput_ratio", "0.1+0.003")),
        "Job job has trained for only 50% of its time, on rank 1 on node-1.",
    ),
    "TrainingDeviceMemoryNearLimit": Story(
        6,
        device_memory(97),
        device_memory(90),
        "Job job has used 97% of device memory, on rank 1 on node-1.",
    ),
    "TrainingHostMemoryNearLimit": Story(
        6,
        host_memory(97),
        host_memory(90),
        "Job job uses 97% of host memory, on rank 1 on node-1.",
    ),
    "TrainingFinding": Story(
        16,
        job(finding("gc_pause")),
        job(finding("gc_pause", "1x40 0x40")),
        "Job job has an open gc_pause finding at step 20, on rank 1 on node-1.",
        JOB | {"training_finding_kind": "gc_pause"},
    ),
    "TelemetryDropped": Story(
        16,
        job(rank(1, "training_monitor_dropped_total", "0+1")),
        job(rank(1, "training_monitor_dropped_total", 7)),
        "Job job lost 40 items of telemetry in 10 minutes, on rank 1 on node-1.",
    ),
    "TelemetryLagging": Story(
        6,
        job(rank(1, "training_monitor_lag_seconds", 120)),
        job(rank(1, "training_monitor_lag_seconds", 5)),
        "Job job has telemetry that has waited 2m 0s, on rank 1 on node-1.",
    ),
    "DeviceFailed": Story(
        1,
        device("hw_status", 1, hw_state="failed"),
        device("hw_status", 0, hw_state="failed"),
        "Device 3 on node-1 (job job, rank 1) has failed, with alarm level 2.",
        USED_DEVICE,
    ),
    "DeviceUncorrectedErrors": Story(
        31,
        device("hw_errors_total", "0x100 2x50", error_type="uncorrected"),
        device("hw_errors_total", 0, error_type="uncorrected"),
        "Device 3 on node-1 (job job, rank 1) had 2 uncorrected memory errors in 30 minutes.",
        USED_DEVICE,
    ),
    "DeviceDegraded": Story(
        3,
        device("hw_status", 1, hw_state="degraded"),
        device("hw_status", "1x4 0x20", hw_state="degraded"),
        "Device 3 on node-1 (job job, rank 1) is degraded, with alarm level 2.",
        USED_DEVICE,
    ),
    "DeviceCorrectedErrors": Story(
        31,
        device("hw_errors_total", "0+1", error_type="corrected"),
        device("hw_errors_total", "0x100 5x50", error_type="corrected"),
        "Device 3 on node-1 (job job, rank 1) had 120 corrected memory errors in 30 minutes.",
        USED_DEVICE,
    ),
    "DeviceHot": Story(
        3,
        device("hw_temperature_celsius", 99),
        device("hw_temperature_celsius", 80),
        "Device 3 on node-1 (job job, rank 1) is at 99 °C.",
        USED_DEVICE,
    ),
    "GatewaysDown": Story(
        2,
        [collector("up", 0), collector("up", 0, "b")],
        [collector("up", 0), collector("up", 1, "b")],
        "None of the 2 gateways answers.",
        {},
    ),
    "CollectorDown": Story(
        6,
        [collector("up", 0)],
        [collector("up", "0x8 1x40")],
        "The gateway Collector a does not answer.",
        {"job": "otelcol", "tier": "gateway", "instance": "a"},
    ),
    "CollectorDropping": Story(
        12,
        [collector("otelcol_exporter_send_failed_spans", "0+1")],
        [collector("otelcol_exporter_send_failed_spans", 0)],
        "Collector a lost 40 items in 10 minutes.",
        {"instance": "a"},
    ),
    "CollectorQueueFilling": Story(
        6, queue(60), queue(10), "A queue of Collector a is 60% full.", {"instance": "a"}
    ),
}


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_fires_with_its_message_and_a_near_miss_stays_quiet(tmp_path, name):
    story, rule = STORIES[name], ALERTS[name]
    fired = {
        "exp_labels": rule["labels"] | story.labels,
        "exp_annotations": rule["annotations"] | {"description": story.message},
    }
    when = {"alertname": name, "eval_time": f"{story.minutes}m"}
    tests = [
        {
            "interval": "15s",
            "input_series": given,
            "alert_rule_test": [when | {"exp_alerts": alerts}],
        }
        for given, alerts in ((story.fires, [fired]), (story.quiet, []))
    ]
    document = {"rule_files": [str(RULES)], "evaluation_interval": "15s", "tests": tests}
    (tmp_path / "test.yml").write_text(json.dumps(document))
    output("promtool", "test", "rules", tmp_path / "test.yml")
    assert f"\n### {name}\n" in (ROOT / "docs/alerts.md").read_text()


def test_one_sick_device_under_a_thousand_ranks_is_one_alert_and_one_hang(tmp_path):
    hung = {"training_finding_kind": "hang"}
    given = device("hw_status", "1x8", hw_state="failed")
    given += [rank(r, "training_running", "1x8") for r in range(1000)]
    given += [rank(r, "training_finding_active", "1x8", **hung) for r in range(1000)]
    counts = [
        {"labels": f'{{alertname="{n}"}}', "value": 1} for n in ("DeviceFailed", "TrainingHang")
    ]
    check = {"expr": "count by (alertname) (ALERTS)", "eval_time": "2m", "exp_samples": counts}
    test = {"interval": "15s", "input_series": given, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
    output("promtool", "test", "rules", tmp_path / "test.yml")
