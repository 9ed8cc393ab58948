"""The catalogue's signals as Prometheus names them, and the queries that are used twice."""

import re

from otel_ascend.catalog import Attribute, Metric, core, hardware, training

_UNITS = {"s": "seconds", "By": "bytes", "Cel": "celsius", "W": "watts", "V": "volts"}
_UNITS |= {"Hz": "hertz", "By/s": "bytes_per_second"}


def label(attribute: Attribute) -> str:
    return attribute.replace(".", "_")


RUN, RANK, HOST = map(label, (core.RUN_ID, core.RANK, core.HOST_NAME))
KIND, PHASE, STATE = map(label, (core.FINDING_KIND, core.PHASE, core.DEVICE_STATE))
DEVICE = f"{HOST}, {label(hardware.HW_ID)}"
EACH_RANK = f"{RUN}, {RANK}, {HOST}"


def name(metric: Metric) -> str:
    """By the OpenTelemetry specification's rules for units and counters."""
    unit = _UNITS.get(metric.unit) or ("per_second" if metric.unit.endswith("/s") else "")
    if metric.unit == "1" and metric.kind == "gauge":
        unit = "ratio"
    words = re.split(r"[._]", metric.name)
    suffixes = [unit if unit not in words else "", "total" if metric.kind == "counter" else ""]
    return "_".join(filter(None, words + suffixes))


def equals(attribute: Attribute, value: str) -> str:
    return f'{label(attribute)}="{value}"'


def select(metric: Metric, *matchers: str, part: str = "") -> str:
    """`part` is a histogram's `_sum`, `_count` or `_bucket`."""
    chosen = ", ".join(filter(None, matchers))
    return name(metric) + part + (f"{{{chosen}}}" if chosen else "")


def rate(metric: Metric, by: str, window: str, *matchers: str, part: str = "") -> str:
    return f"sum by ({by}) (rate({select(metric, *matchers, part=part)}[{window}]))"


def current(metric: Metric, *matchers: str) -> str:
    """Prometheus would go on giving a pushed series' last value for five minutes."""
    return f"last_over_time({select(metric, *matchers)}[1m])"


def steps(by: str, window: str, where: str = "") -> str:
    return f"({rate(core.STEP_DURATION, by, window, where, part='_count')} > 0)"


def step_seconds(by: str, window: str, where: str = "") -> str:
    return f"({rate(core.STEP_DURATION, by, window, where, part='_sum')} > 0)"


def step_time(by: str, window: str, where: str = "") -> str:
    return f"({step_seconds(by, window, where)} / {steps(by, window, where)})"


def waiting_share(window: str, where: str = "") -> str:
    """Each rank's share of step time spent waiting for others. A traced device knows best."""
    device = rate(core.DEVICE_TIME, EACH_RANK, window, where, f'{STATE}="communication"')
    host = rate(training.COLLECTIVE_WAIT, EACH_RANK, window, where)
    return f"(({device} > 0 or {host}) / {step_seconds(EACH_RANK, window, where)})"


def grown(selector: str, window: str) -> str:
    """A counter's rise, where above 0. `increase` misses the rise that brings one into being."""
    born = f"max_over_time({selector}[{window}]) unless {selector} offset {window}"
    return f"(({born}) > 0 or increase({selector}[{window}]) > 0)"
