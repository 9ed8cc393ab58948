"""Prometheus rules. Thresholds and hold times are here, and docs/alerts.md explains them.

A job's alert has no label but the job, so that it is one alert however many ranks share the
trouble, and its hold time does not restart when the worst rank changes. The ranks are in a
recorded series, which the message and the dashboards read.
"""

from typing import Any, NamedTuple

from promql import (
    DEVICE,
    EACH_RANK,
    HOST,
    KIND,
    PHASE,
    RANK,
    RUN,
    current,
    equals,
    grown,
    rate,
    select,
    step_seconds,
    step_time,
    steps,
    waiting_share,
)

from otel_ascend.catalog import core, device, hardware, host, numerics, training

SUSPECTS = "rank:training_alert:value"
_LIVE = "job:training_ranks:count"
_HEARD, _ENDED = "rank:training_heard:timestamp", "rank:training_ended:timestamp"
_STEP_TIME, _WAITING = "job:training_step_seconds:mean5m", "rank:training_waiting:ratio"
_USER = "device:training_rank:timestamp"
_SHARE, _NUMBER = "{{ $value | humanizePercentage }}", '{{ $value | printf "%.0f" }}'
_COLLECTOR = 'job="otelcol"'


class Alert(NamedTuple):
    name: str
    severity: str
    hold: str
    summary: str
    query: str
    message: str
    worst: str = "max"
    by: str = RUN
    linger: str | None = None


def _while_running(query: str) -> str:
    return f"({query}) and on ({RUN}) {_LIVE}"


def _finding(*matchers: str) -> str:
    return f"({current(core.FINDINGS, *matchers)} == 1)"


def _at_step(ranks: str, by: str = EACH_RANK) -> str:
    """Gives them the job's last completed step as their value, or 0 before the first."""
    marked = f"0 * group by ({by}) ({ranks})"
    newest = f"max by ({RUN}) ({current(core.CURRENT_STEP)})"
    final = f"max by ({RUN}) (last_over_time({select(core.CURRENT_STEP)}[10m]))"
    return f"{marked} + on ({RUN}) group_left () ({newest} or {final}) or {marked}"


def _blamed(kind: str, *suspects: str) -> str:
    """The ranks that an agent blames, else the suspects, else the nodes that blame nobody."""
    of_kind = f'{KIND}="{kind}"'
    choices = (_finding(of_kind, f'{RANK}!=""'), *suspects, _finding(of_kind))
    return f" or on ({RUN}) ".join(choices)


def _hang() -> str:
    count = current(training.COLLECTIVE_COUNT)
    fewest = f"{count} == on ({RUN}) group_left () min by ({RUN}) ({count})"
    behind = f"({fewest}) < on ({RUN}) group_left () quantile by ({RUN}) (0.5, {count})"
    hung = _finding(f'{KIND}="hang"')
    return _while_running(_at_step(_blamed("hang", f"({behind} and on ({RUN}) {hung})")))


def _crash() -> str:
    crashed = select(core.FINDINGS, f'{KIND}="crash"')
    return _at_step(f"max_over_time({crashed}[10m]) == 1 unless {crashed} offset 10m == 1")


def _silent() -> str:
    """A rank that a restart has replaced is not silent, nor one whose end was delivered late."""
    heard, ended = (f"max_over_time({series}[30m])" for series in (_HEARD, _ENDED))
    seconds = f"(time() - ({heard} unless {ended} >= {heard}) > 90)"
    unfinished = f"max by ({EACH_RANK}) (last_over_time({select(core.RUNNING)}[30m]) == 1)"
    return f"{unfinished} * on ({RUN}, {RANK}) group_left () {seconds}"


def _waiting() -> str:
    """The window is shorter than the hold time, so one long wait raises nothing. Jobs with long
    steps need a longer one, in which one rank's checkpoint would look like straggling.
    """
    pauses = rate(core.PHASE_TIME, RUN, "10m", f'{PHASE}=~"checkpoint|evaluation"')
    slow = f"{_STEP_TIME} > 40"
    return (
        f"({waiting_share('1m')} unless on ({RUN}) {slow}) or "
        f"({waiting_share('10m')} and on ({RUN}) ({slow} unless {pauses} > 0))"
    )


def _straggler() -> str:
    """Ranks finish each step together, so the slow one is the one that does not wait."""
    usual = f"quantile by ({RUN}) (0.5, {_WAITING})"
    least = f"({_WAITING} < on ({RUN}) group_left () 0.5 * {usual})"
    return _while_running(f"{usual} - on ({RUN}) group_right () {least} > 0.1")


def _scale_collapse() -> str:
    skipped = f"{rate(numerics.SKIPS, EACH_RANK, '5m')} / {steps(EACH_RANK, '5m')}"
    scale = f"max by ({EACH_RANK}) ({current(training.LOSS_SCALE)})"
    return _while_running(f"{scale} <= 1 and {skipped} > 0.25")


def _input_bound() -> str:
    """The agent knows whether the device went idle. The host's share alone would not tell."""
    data = rate(core.PHASE_TIME, EACH_RANK, "5m", f'{PHASE}="data"')
    found = _finding(f'{KIND}="input_bound"')
    share = f"{data} / {step_seconds(EACH_RANK, '5m')}"
    return _while_running(f"{share} and on ({RUN}, {HOST}) {found}")


def _slowdown() -> str:
    past = f"{_STEP_TIME}[3h] offset 15m"
    usual = f"(quantile_over_time(0.5, {past}) and count_over_time({past}) >= 40)"
    ratio = f"{step_time(EACH_RANK, '5m')} / on ({RUN}) group_left () {usual}"
    return _while_running(f"{ratio} > 1.25")


def _device_memory() -> str:
    """The allocator keeps what it once took, so the device's own figure is high in good health."""
    peak = current(device.PEAK_MEMORY, equals(device.MEMORY_STATE, "allocated"))
    limit = current(hardware.MEMORY_LIMIT, equals(hardware.MEMORY_KIND, "hbm"))
    return _while_running(f"max by ({EACH_RANK}) ({peak}) / max by ({EACH_RANK}) ({limit}) > 0.95")


def _host_memory() -> str:
    used = current(host.SYSTEM_MEMORY, equals(host.MEMORY_STATE, "used"))
    shares = (
        f"max by ({EACH_RANK}) ({usage}) / max by ({EACH_RANK}) ({current(limit)}) > 0.95"
        for usage, limit in (
            (current(host.CONTAINER_MEMORY), host.CONTAINER_MEMORY_LIMIT),
            (used, host.SYSTEM_MEMORY_LIMIT),
        )
    )
    return _while_running(" or ".join(shares))


_OTHER_KINDS = f'{KIND}!~"hang|crash|overflow|input_bound|slowdown|device_fault"'

# WHO stands for the worst rank and its node, and for how many more there are.
JOB_ALERTS = (
    Alert(
        "TrainingHang",
        "critical",
        "30s",
        "A job makes no progress.",
        _hang(),
        f"hangs after step {_NUMBER}. Look first at WHO.",
    ),
    Alert(
        "TrainingCrash",
        "critical",
        "15s",
        "A rank has died.",
        _crash(),
        f"lost WHO after step {_NUMBER}.",
    ),
    Alert(
        "TrainingSilent",
        "critical",
        "2m",
        "A rank has stopped reporting without ending.",
        _silent(),
        "has sent nothing for {{ $value | humanizeDuration }} from WHO.",
    ),
    Alert(
        "TrainingOverflow",
        "critical",
        "2m",
        "A job's values are no longer finite.",
        _while_running(_at_step(_blamed("overflow"))),
        f"still overflows at step {_NUMBER}. It began on WHO.",
    ),
    Alert(
        "TrainingLossScaleCollapse",
        "critical",
        "1m",
        "A gradient scaler skips updates at its lowest scale.",
        _scale_collapse(),
        'skips updates at a loss scale of {{ $value | printf "%g" }}, on WHO.',
        worst="min",
    ),
    Alert(
        "TrainingStraggler",
        "warning",
        "2m",
        "Some ranks keep the others waiting.",
        _straggler(),
        f"spends {_SHARE} of each step waiting for WHO.",
    ),
    Alert(
        "TrainingInputBound",
        "warning",
        "10m",
        "A job waits for its data.",
        _input_bound(),
        f"spends {_SHARE} of each step waiting for data, on WHO.",
    ),
    Alert(
        "TrainingSlowdown",
        "warning",
        "10m",
        "A job's steps have become slower.",
        _slowdown(),
        'takes {{ $value | printf "%.2f" }} times its usual step time, on WHO.',
    ),
    Alert(
        "TrainingLowGoodput",
        "warning",
        "1h",
        "A job spends much of its time outside steps.",
        _while_running(f"max by ({EACH_RANK}) ({current(core.GOODPUT)}) < 0.7"),
        f"has trained for only {_SHARE} of its time, on WHO.",
        worst="min",
    ),
    Alert(
        "TrainingDeviceMemoryNearLimit",
        "warning",
        "5m",
        "A rank's tensors nearly fill its device.",
        _device_memory(),
        f"has used {_SHARE} of device memory, on WHO.",
    ),
    Alert(
        "TrainingHostMemoryNearLimit",
        "warning",
        "5m",
        "A job nearly fills its container or machine.",
        _host_memory(),
        f"uses {_SHARE} of host memory, on WHO.",
    ),
    Alert(
        "TrainingFinding",
        "warning",
        "15m",
        "A finding with no alert of its own stays open.",
        _while_running(_at_step(_finding(_OTHER_KINDS), f"{EACH_RANK}, {KIND}")),
        f"has an open {{{{ $labels.{KIND} }}}} finding at step {_NUMBER}, on WHO.",
        by=f"{RUN}, {KIND}",
    ),
    Alert(
        "TelemetryDropped",
        "warning",
        "5m",
        "The monitor loses some of a job's telemetry.",
        _while_running(f"sum by ({EACH_RANK}) {grown(select(core.DROPPED), '10m')}"),
        f"lost {_NUMBER} items of telemetry in 10 minutes, on WHO.",
    ),
    Alert(
        "TelemetryLagging",
        "warning",
        "5m",
        "A job's telemetry waits in its recording.",
        _while_running(f"max by ({EACH_RANK}) ({current(core.LAG)}) > 60"),
        "has telemetry that has waited {{ $value | humanizeDuration }}, on WHO.",
    ),
)


def _in_state(state: str) -> str:
    """Its value is the alarm level, which a device that is gone does not give."""
    found = f"max by ({DEVICE}) ({current(hardware.STATUS, equals(hardware.HW_STATE, state))} == 1)"
    return f"{found} * max by ({DEVICE}) ({current(hardware.ALARM)}) or 3 * {found}"


def _ecc(kind: str) -> str:
    errors = select(hardware.ERRORS, equals(hardware.ERROR_TYPE, kind))
    return f"increase({errors}[30m])"


DEVICE_ALERTS = (
    Alert(
        "DeviceFailed",
        "critical",
        "15s",
        "A device has a critical alarm, or is gone.",
        _in_state("failed"),
        f"has failed, with alarm level {_NUMBER}.",
    ),
    Alert(
        "DeviceUncorrectedErrors",
        "critical",
        "15s",
        "A device's memory has errors that ECC could not correct.",
        f"{_ecc('uncorrected')} > 0",
        f"had {_NUMBER} uncorrected memory errors in 30 minutes.",
    ),
    Alert(
        "DeviceDegraded",
        "warning",
        "2m",
        "A device has a minor or major alarm.",
        _in_state("degraded"),
        f"is degraded, with alarm level {_NUMBER}.",
    ),
    Alert(
        "DeviceCorrectedErrors",
        "warning",
        "2m",
        "A device's memory needs many corrections.",
        f"{_ecc('corrected')} > 100",
        f"had {_NUMBER} corrected memory errors in 30 minutes.",
    ),
    Alert(
        "DeviceHot",
        "warning",
        "2m",
        "A device is too hot.",
        f"{current(hardware.TEMPERATURE)} > 95",
        f"is at {_NUMBER} °C.",
    ),
)


def collector_losses(window: str) -> str:
    """Each is a separate query, since `increase` drops the names that tell them apart."""
    names = [f"send_failed_{items}" for items in ("spans", "log_records", "metric_points")]
    queues = f'{_COLLECTOR}, exporter!="prometheus_remote_write"'  # it also counts what is retried
    return " or ".join(
        f"label_replace({grown(f'otelcol_exporter_{name}{{{queues}}}', window)}, "
        f'"lost", "{name.rpartition("failed_")[2]}", "", "")'
        for name in names
    )


QUEUE_SHARE = " / ".join(
    f"otelcol_exporter_queue_{measure}{{{_COLLECTOR}}}" for measure in ("size", "capacity")
)
COLLECTORS_UP = f"up{{{_COLLECTOR}}}"
_GATEWAYS_UP = f'up{{{_COLLECTOR}, tier="gateway"}}'

PIPELINE_ALERTS = (
    Alert(
        "GatewaysDown",
        "critical",
        "1m",
        "No gateway answers, so no job is watched.",
        f"count({_GATEWAYS_UP}) unless count({_GATEWAYS_UP} == 1)",
        f"None of the {_NUMBER} gateways answers.",
        linger="5m",  # jobs look silent until the nodes' queues have drained
    ),
    Alert(
        "CollectorDown",
        "warning",
        "5m",
        "A Collector does not answer.",
        f"{COLLECTORS_UP} == 0",
        "The {{ $labels.tier }} Collector {{ $labels.instance }} does not answer.",
    ),
    Alert(
        "CollectorDropping",
        "warning",
        "1m",
        "A Collector's data is refused for good.",
        f"sum by (instance) ({collector_losses('10m')})",
        f"Collector {{{{ $labels.instance }}}} lost {_NUMBER} items in 10 minutes.",
    ),
    Alert(
        "CollectorQueueFilling",
        "warning",
        "5m",
        "A Collector's queue is over half full.",
        f"max by (instance) ({QUEUE_SHARE}) > 0.5",
        f"A queue of Collector {{{{ $labels.instance }}}} is {_SHARE} full.",
    ),
)


def _rule(alert: Alert, scope: str, query: str, description: str) -> dict[str, Any]:
    return {
        "alert": alert.name,
        "expr": query,
        "for": alert.hold,
        **({"keep_firing_for": alert.linger} if alert.linger else {}),
        "labels": {"severity": alert.severity, "scope": scope},
        "annotations": {
            "summary": alert.summary,
            "description": description,
            "runbook": f"docs/alerts.md#{alert.name.lower()}",
        },
    }


def _who(alert: Alert) -> str:
    own = alert.by.split(", ")
    matchers = ", ".join(f"{name}=%q" for name in own)
    values = " ".join(f"$labels.{name}" for name in own)
    order = "sort_desc" if alert.worst == "max" else "sort"
    query = f'{order}({SUSPECTS}{{alert="{alert.name}", {matchers}}})'
    return (
        f"{{{{ with $all := printf `{query}` {values} | query }}}}"
        f"{{{{ with first $all }}}}"
        f"{{{{ with .Labels.{RANK} }}}}rank {{{{ . }}}} on {{{{ end }}}}{{{{ .Labels.{HOST} }}}}"
        "{{ end }}{{ if gt (len $all) 1 }} (one of {{ len $all }}){{ end }}{{ end }}"
    )


def _job_rules(alert: Alert) -> list[dict[str, Any]]:
    query = f'{alert.worst} by ({alert.by}) ({SUSPECTS}{{alert="{alert.name}"}})'
    message = f"Job {{{{ $labels.{RUN} }}}} {alert.message.replace('WHO', _who(alert))}"
    return [
        {"record": SUSPECTS, "expr": alert.query, "labels": {"alert": alert.name}},
        _rule(alert, "job", query, message),
    ]


def _device_rule(alert: Alert) -> dict[str, Any]:
    """It keeps its job's labels for an hour, or the job's end would make it a new alert."""
    sick = f"max by ({DEVICE}) ({alert.query})"
    user = f"topk by ({DEVICE}) (1, max_over_time({_USER}[1h])) > bool 0"
    query = f"{sick} * on ({DEVICE}) group_left ({RUN}, {RANK}) ({user}) or on ({DEVICE}) {sick}"
    message = (
        f"Device {{{{ $labels.hw_id }}}} on {{{{ $labels.{HOST} }}}}{{{{ with $labels.{RUN} }}}} "
        f"(job {{{{ . }}}}, rank {{{{ $labels.{RANK} }}}}){{{{ end }}}} {alert.message}"
    )
    return _rule(alert, "device", query, message)


def document() -> dict[str, Any]:
    running, each = select(core.RUNNING), f"{RUN}, {RANK}"
    in_use = select(hardware.STATUS, equals(hardware.HW_STATE, "ok"), f'{RANK}!=""')
    records = {
        _LIVE: f"count by ({RUN}) ({current(core.RUNNING)} == 1)",
        _HEARD: f"max by ({each}) (timestamp({running}))",
        _ENDED: f"max by ({each}) (timestamp({running}) and {running} == 0)",
        _STEP_TIME: step_time(RUN, "5m"),
        _WAITING: _waiting(),
    }
    users = {"record": _USER, "expr": f"max by ({DEVICE}, {each}) (timestamp({in_use}))"}
    groups = {
        "training": [
            *({"record": name, "expr": query} for name, query in records.items()),
            *(rule for alert in JOB_ALERTS for rule in _job_rules(alert)),
        ],
        "devices": [users, *map(_device_rule, DEVICE_ALERTS)],
        "collectors": [_rule(a, "pipeline", a.query, a.message) for a in PIPELINE_ALERTS],
    }
    return {"groups": [{"name": f"otel-ascend-{n}", "rules": r} for n, r in groups.items()]}
