"""A device that says it is ill: uncorrected ECC errors, heat, an alarm or a link that went down."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_ascend.catalog import hardware as hw
from otel_ascend.diagnose.rule import Evidence, Rule
from otel_ascend.records import Finding, Origin, Samples

_HOT, _COOLED = 100, 95
_MAJOR = 2
_WATCHED = {m.name for m in (hw.ERRORS, hw.TEMPERATURE, hw.ALARM, hw.FAULTS, hw.LINK_UP, hw.STATUS)}
_ADVICE = {  # the gravest first
    "ecc": "Its results cannot be trusted. Restart from a checkpoint on another device, "
    "and have this one serviced.",
    "heat": "Check the node's fans and airflow. The device slows its clock to protect itself.",
    "link": "Check the port's cable, optics and switch with `hccn_tool`.",
    "alarm": "Read the cause with `npu-smi info -t health`, and move the job off this device.",
}


@dataclass
class _Device:
    troubles: dict[tuple[str, str], str] = field(default_factory=dict)  # by kind and part
    codes: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)  # that have been up: many ports are never wired
    numbers: dict[str, float] = field(default_factory=dict)
    since_ns: int = 0
    step: int | None = None

    def note(self, kind: str, part: str, text: str | None, time_ns: int) -> None:
        if text is None:
            self.troubles.pop((kind, part), None)
            return
        if not self.troubles:
            self.since_ns, self.step = time_ns, None
        self.troubles[kind, part] = text

    def read(self, metric: str, labels: dict[str, Any], value: float, time_ns: int) -> None:
        if metric == hw.ERRORS.name and labels.get(hw.ERROR_TYPE) == "uncorrected" and value:
            self.numbers["uncorrected_errors"] = value
            text = f"has had {value:,.0f} uncorrected ECC error{'s' * (value > 1)}"
            self.note("ecc", "", text, time_ns)
        elif metric == hw.TEMPERATURE.name:
            sensor = labels[hw.SENSOR]
            hot = value >= (_COOLED if ("heat", sensor) in self.troubles else _HOT)
            self.numbers[f"{sensor}_celsius"] = value
            self.note("heat", sensor, f"is at {value:.0f} C ({sensor})" if hot else None, time_ns)
        elif metric == hw.ALARM.name:
            text = f"has a {'major' if value == _MAJOR else 'critical'} alarm"
            self.note("alarm", "", text if value >= _MAJOR else None, time_ns)
        elif metric == hw.STATUS.name and labels[hw.HW_STATE] == "failed":
            self.note("alarm", "failed", "has failed" if value else None, time_ns)
        elif metric == hw.FAULTS.name:
            (self.codes.add if value else self.codes.discard)(labels[hw.FAULT_CODE])
        elif metric == hw.LINK_UP.name:
            link = labels[hw.LINK]
            self.links |= {link} if value else set()
            lost = link in self.links and not value
            self.note("link", link, f"has lost its {link} link" if lost else None, time_ns)


class DeviceFault(Rule):
    def __init__(self) -> None:
        self._devices: dict[int | None, dict[str, _Device]] = {}
        self._last_step: dict[int | None, tuple[int, int]] = {}  # its number and its end

    def observe(self, record: Evidence) -> None:
        if isinstance(record, Samples) and record.metric.name in _WATCHED:
            labels = dict(record.attributes)
            devices = self._devices.setdefault(record.origin.rank, {})
            device = devices.setdefault(str(labels.get(hw.HW_ID)), _Device())
            for time_ns, value in zip(record.time_ns, record.values, strict=True):
                device.read(record.metric.name, labels, value, time_ns)

    def steps(self, origin: Origin, rows: NDArray[Any]) -> None:
        """A reading may come before or after the step in which it was taken."""
        ends = rows["start_ns"] + rows["duration_ns"]
        self._last_step[origin.rank] = int(rows["number"][-1]), int(ends[-1])
        for device in self._devices.get(origin.rank, {}).values():
            if device.troubles and device.step is None and ends[-1] >= device.since_ns:
                device.step = int(rows["number"][np.argmax(ends >= device.since_ns)])

    def findings(self) -> Iterator[Finding]:
        for rank, devices in self._devices.items():
            if ill := {name: device for name, device in devices.items() if device.troubles}:
                first = min(ill.values(), key=lambda device: device.since_ns)
                last_step, last_ns = self._last_step.get(rank, (None, 0))
                if first.step is None and last_ns >= first.since_ns:
                    first.step = last_step
                kinds = {kind for device in ill.values() for kind, _ in device.troubles}
                yield Finding(
                    "device_fault",
                    rank,
                    last_step if first.step is None else first.step,
                    ", ".join(ill),
                    " ".join(_describe(name, rank, device) for name, device in ill.items()),
                    next(advice for kind, advice in _ADVICE.items() if kind in kinds),
                    dict(first.numbers),
                )


def _describe(name: str, rank: int | None, device: _Device) -> str:
    gravest_first = sorted(device.troubles, key=lambda key: list(_ADVICE).index(key[0]))
    one_of_each: dict[str, str] = {}
    for key in gravest_first:
        one_of_each.setdefault(key[0], device.troubles[key])
    troubles = " and ".join(one_of_each.values())
    codes = f" (error {', '.join(sorted(device.codes))})" if device.codes else ""
    return f"Device {name}{'' if rank is None else f' of rank {rank}'} {troubles}{codes}."
