"""The five dashboards. They read the pushed series themselves, so they also show late data."""

from typing import Any

import rules
from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model
from panels import METRICS, events, graph, number, rank_map, table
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
    label,
    rate,
    select,
    step_time,
    steps,
    waiting_share,
)

from otel_ascend.catalog import Attribute, Metric, core, device, hardware, host, numerics, training

_WINDOW = "$__rate_interval"
_JOB, _NODE = f'{RUN}="$run"', f'{HOST}="$host"'
_RANK = f'{_JOB}, {RANK}="$rank"'
_GRAFANA_UNITS = {"s": "s", "By": "bytes", "1": "percentunit", "Cel": "celsius", "W": "watt"}
_GRAFANA_UNITS |= {"Hz": "hertz", "By/s": "Bps"}
_JOB_EVENTS = f"{core.RUN_ID}:=${{run:doublequote}}"


def _legend(attributes: tuple[Attribute, ...], otherwise: str) -> str:
    return " ".join(f"{{{{{label(name)}}}}}" for name in attributes) or otherwise


def _levels(title: str, metric: Metric, where: str, *by: Attribute, total: str = "max") -> Any:
    query = f"{total} by ({', '.join(map(label, by))}) ({current(metric, where)})"
    unit = _GRAFANA_UNITS.get(metric.unit, "short")
    return graph(title, unit, {_legend(by, title): query}).description(metric.doc)


def _rates(title: str, unit: str, metric: Metric, where: str, *by: Attribute) -> Any:
    query = rate(metric, ", ".join(map(label, by)), _WINDOW, where)
    return graph(title, unit, {_legend(by, title): query}, stacked=True).description(metric.doc)


def _per_step(metric: Metric, attribute: Attribute, where: str) -> str:
    seconds = rate(metric, label(attribute), _WINDOW, where)
    return f"{seconds} / on () group_left () {steps('', _WINDOW, where)}"


def _phases(where: str) -> Any:
    query = _per_step(core.PHASE_TIME, core.PHASE, where)
    return graph("Step time by phase", "s", {f"{{{{{PHASE}}}}}": query}, stacked=True)


def _percentiles(title: str, where: str) -> Any:
    buckets = rate(core.STEP_DURATION, "le", _WINDOW, where, part="_bucket")
    lines = {f"p{n}": f"histogram_quantile(0.{n}, {buckets})" for n in (99, 50)}
    return graph(title, "s", lines).description("A dot is a traced step. It links to the trace.")


def _findings(where: str = "") -> Any:
    query = f"max by ({EACH_RANK}, {KIND}) ({current(core.FINDINGS, where)} == 1)"
    return table("Open findings", {"Open": ("none", query)})


def _running(where: str = "") -> str:
    return f"({current(core.RUNNING, where)} == 1)"


_UNWELL = current(hardware.STATUS, f'{label(hardware.HW_STATE)}!="ok"')
_SICK = f"max by ({DEVICE}, {label(hardware.HW_STATE)}) ({_UNWELL} == 1)"


def _fleet() -> list[Any]:
    goodput = f"avg by ({RUN}) ({select(core.GOODPUT)})"
    jobs = {
        "Goodput": ("percentunit", f"sort(avg by ({RUN}) ({_final(core.GOODPUT)}))"),
        "Running ranks": ("none", f"sum by ({RUN}) ({current(core.RUNNING)})"),
        "Step": ("none", f"min by ({RUN}) ({_final(core.CURRENT_STEP)})"),
        "Step time": ("s", step_time(RUN, "5m")),
    }
    firing = 'ALERTS{alertstate="firing", scope!=""}'
    alerts = f"count by (alertname, severity, {RUN}, {HOST}) ({firing})"
    return [
        number("Running jobs", "none", f"count(count by ({RUN}) {_running()}) or vector(0)"),
        number("Running ranks", "none", f"count{_running()} or vector(0)"),
        number("Devices", "none", f"count(count by ({DEVICE}) ({current(hardware.STATUS)}))"),
        number("Sick devices", "none", f"count({_SICK}) or vector(0)"),
        table("Jobs, lowest goodput first", jobs, width=24),
        _findings(),
        table("Sick devices", {"Active": ("none", _SICK)}),
        table("Firing alerts", {"Alerts": ("none", alerts)}),
        graph("Goodput", "percentunit", {f"{{{{{RUN}}}}}": goodput}, link=RUN),
    ]


def _final(metric: Metric, where: str = "") -> str:
    """Its last value in the dashboard's range, so that a job that has ended is still listed."""
    return f"last_over_time({select(metric, where)}[$__range])"


def _job() -> list[Any]:
    ranks = {
        "Waiting for others": ("percentunit", f"sort({waiting_share('$__range', _JOB)})"),
        "Step time": ("s", step_time(EACH_RANK, "$__range", _JOB)),
        "Step": ("none", f"max by ({EACH_RANK}) ({_final(core.CURRENT_STEP, _JOB)})"),
    }
    throughput = {
        legend: rate(metric, "", _WINDOW, _JOB)
        for legend, metric in (("samples", training.SAMPLES), ("tokens", training.TOKENS))
    }
    spoilt = {
        legend: f"max{grown(select(metric, _JOB), _WINDOW)}"
        for legend, metric in (("overflowed", numerics.OVERFLOWS), ("skipped", numerics.SKIPS))
    }
    return [
        number("Running ranks", "none", f"count{_running(_JOB)} or vector(0)"),
        number("Step", "none", f"min({_final(core.CURRENT_STEP, _JOB)})"),
        number("Step time", "s", step_time("", "$__range", _JOB)),
        number("Goodput", "percentunit", f"avg({_final(core.GOODPUT, _JOB)})"),
        _phases(_JOB),
        _percentiles("Step time of rank 0", f'{_JOB}, {RANK}="0"'),
        rank_map("Waiting for other ranks", waiting_share(_WINDOW, _JOB)).description(
            "Share of step time. The rank that waits least is the one that the others wait for."
        ),
        table("Ranks, least waiting first", ranks),
        _findings(_JOB),
        graph("Throughput", "cps", throughput),
        _levels("Model FLOPs utilisation", training.MFU, _JOB, total="avg"),
        _levels("Loss", training.LOSS, _JOB, total="avg"),
        graph("Overflows", "none", spoilt).no_value("None"),
        _levels("Loss scale", training.LOSS_SCALE, _JOB, total="min"),
        _levels("Gradient norm", training.GRADIENT_NORM, _JOB),
        events(_JOB_EVENTS),
    ]


def _rank() -> list[Any]:
    kernels = f"topk(10, {_per_step(core.KERNEL_TIME, core.OP_TYPE, _RANK)})"
    allocator = _levels("Allocator memory", device.MEMORY, _RANK, device.MEMORY_STATE)
    return [
        _phases(_RANK),
        _percentiles("Step time", _RANK),
        graph("Costliest kernels, a step", "s", {_legend((core.OP_TYPE,), ""): kernels}, True),
        _rates("Device time", "percentunit", core.DEVICE_TIME, _RANK, core.DEVICE_STATE),
        graph("Waiting for other ranks", "percentunit", {"share": waiting_share(_WINDOW, _RANK)}),
        _rates("Data in collectives", "Bps", core.COLLECTIVE_IO, _RANK),
        _rates("Data pipeline, cores", "none", host.STAGE_CPU_TIME, _RANK, host.STAGE),
        _levels("Batches ready", host.STAGE_QUEUE, _RANK, host.STAGE),
        _rates("Process, cores", "none", host.PROCESS_CPU_TIME, _RANK, host.CPU_MODE),
        _rates("Waiting for a core", "percentunit", host.CPU_WAIT_TIME, _RANK),
        _levels("Host memory", host.PROCESS_MEMORY, _RANK),
        _levels("Device memory", hardware.MEMORY_USAGE, _RANK, hardware.MEMORY_KIND),
        allocator,
        _rates("Garbage collection", "percentunit", training.GC_TIME, _RANK),
        events(f"{_JOB_EVENTS} {core.RANK}:=${{rank:doublequote}}"),
    ]


def _device_rates(title: str, unit: str, metric: Metric, attribute: Attribute) -> Any:
    """`node` and a job's agent may both read a device, so they are not added up."""
    by = (hardware.HW_ID, attribute)
    names = ", ".join(map(label, by))
    query = f"max by ({names}) ({rate(metric, f'instance, {names}', _WINDOW, _NODE)})"
    return graph(title, unit, {_legend(by, ""): query}).description(metric.doc)


def _devices() -> list[Any]:
    each, hbm = hardware.HW_ID, f"{_NODE}, {equals(hardware.MEMORY_KIND, 'hbm')}"
    cores = f"{_NODE}, {equals(hardware.UNIT, 'general')}"
    clock = f"{_NODE}, {equals(hardware.CLOCK_NAME, 'ai_core')}"
    states = f"{DEVICE}, {label(hardware.HW_MODEL)}, {label(hardware.HW_STATE)}, {RUN}, {RANK}"
    codes = f"{DEVICE}, {label(hardware.FAULT_CODE)}"
    raised = {
        metric: ("none", f"max by ({by}) ({current(metric, _NODE)} == 1)")
        for metric, by in ((hardware.STATUS, states), (hardware.FAULTS, codes))
    }
    return [
        table("Health", {"Active": raised[hardware.STATUS]}),
        table("Error codes", {"Active": raised[hardware.FAULTS]}),
        _levels("AI core load", hardware.UTILIZATION, cores, each),
        _levels("HBM in use", hardware.MEMORY_UTILIZATION, hbm, each),
        _levels("Temperature", hardware.TEMPERATURE, _NODE, each, hardware.SENSOR),
        _levels("AI core clock", hardware.FREQUENCY, clock, each),
        _levels("Power", hardware.POWER, _NODE, each),
        _device_rates("ECC and link errors", "cps", hardware.ERRORS, hardware.ERROR_TYPE),
        _device_rates("RoCE traffic", "Bps", hardware.LINK_IO, hardware.DIRECTION),
        _device_rates("Link congestion", "pps", hardware.LINK_CONTROL, hardware.CONTROL),
        _levels("The node's CPU", host.SYSTEM_CPU_UTILIZATION, _NODE, host.CPU_MODE),
        _levels("The node's memory", host.SYSTEM_MEMORY, _NODE, host.MEMORY_STATE),
        events(f"{core.HOST_NAME}:=${{host:doublequote}} event_name:={hardware.FAULT}"),
    ]


def _monitor() -> list[Any]:
    causes = f"{RUN}, {label(core.DROPPED_WHAT)}, {label(core.DROPPED_WHY)}"
    lag = f"max by ({RUN}) ({current(core.LAG)})"
    from_nodes = "{tier='gateway', receiver='otlp'}"
    received = {
        items: f"sum(rate(otelcol_receiver_accepted_{items}{from_nodes}[2m]))"
        for items in ("metric_points", "spans", "log_records")
    }
    queues = f"topk(10, max by (instance, data_type) ({rules.QUEUE_SHARE}))"
    refused = f"sum by (instance, lost) ({rules.collector_losses('$__range')})"
    return [
        table("Lost by agents", {"Items": ("none", f"sum by ({causes}) ({_final(core.DROPPED)})")}),
        graph("Delivery lag", "s", {f"{{{{{RUN}}}}}": lag}, link=RUN),
        table("Lost by Collectors", {"Items": ("none", refused)}),
        graph("Collectors up", "none", {"{{tier}}": f"sum by (tier) ({rules.COLLECTORS_UP})"}),
        graph("Received by gateways", "cps", received),
        graph("Fullest queues", "percentunit", {"{{instance}} {{data_type}}": queues}),
    ]


def _variable(name: str, title: str, series: str, values: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(title)
        .datasource(METRICS)
        .query(f"label_values({series}, {values})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NUMERICAL_ASC)
    )


def documents() -> dict[str, model.Dashboard]:
    ranks = '{__name__=~"' + f"{select(core.RUNNING)}|{select(core.CURRENT_STEP)}" + '"'
    run = _variable("run", "Job", f"{ranks}}}", RUN)
    rank = _variable("rank", "Rank", f"{ranks}, {_JOB}}}", RANK)
    node = _variable("host", "Node", select(hardware.STATUS), HOST)
    pages = {
        "fleet": ("Fleet", [], _fleet()),
        "job": ("Job", [run], _job()),
        "rank": ("Rank", [run, rank], _rank()),
        "devices": ("Device health", [node], _devices()),
        "monitor": ("The monitor", [], _monitor()),
    }
    built = {}
    for page, (title, variables, panels) in pages.items():
        others = dashboard.DashboardLink("Dashboards").type(model.DashboardLinkType.DASHBOARDS)
        board = (
            dashboard.Dashboard(title)
            .uid(f"otel-ascend-{page}")
            .tags(["otel-ascend"])
            .time("now-1h", "now")
            .refresh("30s")
            .tooltip(model.DashboardCursorSync.CROSSHAIR)
            .variables(list(variables))
            .link(others.tags(["otel-ascend"]).keep_time(True).include_vars(True))
        )
        for place, panel in enumerate(panels, 1):
            board.with_panel(panel.id(place))
        built[page] = board.build()
    return built
