"""Makes records of one device's DCMI results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from otel_ascend.bridge.dcmi.decode import Reading, Readings, decode
from otel_ascend.catalog import core
from otel_ascend.catalog import hardware as hw
from otel_ascend.records import Event, Origin, Pairs, Samples

_MEMORY_UNKNOWN = 2**64 - 1
_DETAILS = {"serial": hw.HW_SERIAL, "driver": hw.HW_DRIVER, "pci": hw.PCI_ADDRESS, "die": hw.DIE_ID}


class Meter:
    """Its counters start at zero, and go on rising when the device's own are reset."""

    def __init__(
        self, origin: Origin, device: int, physical_id: int, identity: Mapping[str, str]
    ) -> None:
        self._origin = origin
        self._name = f"device {device} (npu{physical_id})"
        self._identity = identity
        model = ((hw.HW_MODEL, identity["model"]),) if identity.get("model") else ()
        self._attributes: Pairs = (
            (hw.HW_ID, f"npu{physical_id}"),
            (core.DEVICE_ID, device),
            *model,
        )
        self._counters: dict[tuple[str, Pairs], tuple[float, float]] = {}  # last raw, total
        self._faults: dict[int, str] = {}
        self._pids: set[int] = set()

    def read(self, call: str, time_ns: int, data: Sequence[Any]) -> list[Samples | Event]:
        events: list[Event] = []
        if call == "faults":
            before, self._faults = self._faults, dict(data)
            events += self._fault_changes(before, time_ns)
            readings = self._fault_readings(before)
        elif call == "processes":
            readings = self._processes(data)
        else:
            readings = decode(call, data)
        return [*events, *(self._sample(reading, time_ns) for reading in readings)]

    def describe(self, time_ns: int) -> Samples:
        known = [
            (name, text) for key, name in _DETAILS.items() if (text := self._identity.get(key))
        ]
        return self._sample(Reading(hw.INFO, ((hw.HW_VENDOR, "Huawei"), *known), 1), time_ns)

    def _sample(self, reading: Reading, time_ns: int) -> Samples:
        metric, attributes, value = reading
        if metric.kind == "counter":
            last, total = self._counters.get((metric.name, attributes), (value, 0))
            total += value - last if value >= last else value
            self._counters[metric.name, attributes] = value, total
            value = total
        return Samples(self._origin, metric, self._attributes + attributes, [time_ns], [value])

    def _processes(self, processes: Sequence[tuple[int, int]]) -> Readings:
        yield Reading(hw.PROCESSES, (), len(processes))
        gone, self._pids = self._pids, {pid for pid, _ in processes}
        for pid, size in (dict.fromkeys(gone, 0) | dict(processes)).items():
            if size != _MEMORY_UNKNOWN:
                yield Reading(hw.PROCESS_MEMORY, ((core.PID, pid),), size)

    def _fault_readings(self, before: Mapping[int, str]) -> Readings:
        for code in {**before, **self._faults}:
            yield Reading(hw.FAULTS, ((hw.FAULT_CODE, f"0x{code:08X}"),), int(code in self._faults))

    def _fault_changes(self, before: Mapping[int, str], time_ns: int) -> Iterator[Event]:
        for code, text in {**before, **self._faults}.items():
            raised = code in self._faults
            if raised != (code in before):
                name = f"0x{code:08X}"
                body = f"{self._name} {'raised' if raised else 'cleared'} error {name}"
                yield Event(
                    self._origin,
                    hw.FAULT,
                    time_ns,
                    f"{body}: {text}" if text else body,
                    {**dict(self._attributes), hw.FAULT_CODE: name},
                    "ERROR" if raised else "INFO",
                )
