"""Device health as records: for a job's ranks, or for the whole machine."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import psutil

from otel_ascend.bridge.dcmi import driver, worker
from otel_ascend.bridge.dcmi.meter import Meter
from otel_ascend.bridge.dcmi.pool import Pool, Result, Trouble
from otel_ascend.catalog import core, training
from otel_ascend.catalog import hardware as hw
from otel_ascend.records import Dropped, Fact, Notice, Origin, Record, Samples
from otel_ascend.settings import Settings

# Dense 16-bit operations a second: cube cores x clock x 8,192. On an A3, of one die.
_PEAK_FLOPS = {
    model: teraflops * 1e12
    for teraflops, models in {
        363.7: "910B1 910_9391 910_9392",
        353.9: "910B2 910B2C 910_9381 910_9382",
        294.9: "910B3 910_9372",
        245.8: "910B4 910_9362",
        262.1: "910A",
        221.2: "910B",
    }.items()
    for model in models.split()
}


def _chosen_device(pid: int, rank: Origin) -> int | None:
    """The device that a rank says it uses. In a container the driver lists others' pids."""
    environ: Mapping[str, str] = {}
    with contextlib.suppress(psutil.Error):
        environ = psutil.Process(pid).environ()
    said = environ.get("ASCEND_DEVICE_ID", environ.get("DEVICE_ID", 0))
    index = rank.attributes.get(core.DEVICE_ID, rank.attributes.get(training.LOCAL_RANK, said))
    try:
        if (visible := environ.get("ASCEND_RT_VISIBLE_DEVICES")) is None:
            return int(str(index))
        devices = [int(word) for word in visible.split(",")]
        return devices[0] if len(devices) == 1 else devices[int(str(index))]
    except (ValueError, IndexError):
        return None


class DeviceHealth:
    """With `whole_machine`, every device is read, and belongs to the node and not to a rank."""

    def __init__(self, settings: Settings, whole_machine: bool = False) -> None:
        self._interval = settings.device_health_interval
        self._whole_machine = whole_machine
        self._on = (whole_machine or settings.device_health) and worker.installed()
        self.pool: Pool | None = None
        self._identities: dict[int, dict[str, str]] = {}
        self._holdings: dict[int, dict[int, int]] = {}  # by device and pid, bytes
        self._chosen: dict[int, int | None] = {}  # by pid
        self._meters: dict[tuple[str, int], Meter] = {}
        self._said: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"pool": None}

    def poll(self, now_ns: int, node: Origin, ranks: Mapping[int, Origin]) -> list[Record]:
        """Never blocks. `ranks` is by pid."""
        if not self._on or not (ranks or self._whole_machine or self.pool):
            return []
        if self.pool is None:
            self.pool = Pool(self._interval, () if self._whole_machine else tuple(driver.WINDOWS))
        records: list[Record] = []
        results = []
        for item in self.pool.poll():
            if isinstance(item, Trouble):
                records += self._trouble(item, node)
            elif item.data is not None and item.call in driver.IDENTITY:
                self._identities.setdefault(item.device, {})[item.call] = item.data
            else:
                results.append(item)
                if item.call == "processes":
                    self._holdings[item.device] = dict(item.data or ())
        if results:
            records += self._measure(results, self.pool.devices, self._owners(node, ranks))
        if self._whole_machine and any(result.call == "health" for result in results):
            records.append(Samples(node, hw.DEVICES, (), [now_ns], [len(self.pool.devices)]))
        return records

    def close(self) -> None:
        if self.pool:
            self.pool.close()
            self.pool = None

    def _trouble(self, trouble: Trouble, node: Origin) -> Iterator[Record]:
        if trouble.device is not None:
            yield Dropped(node, "device readings", "a DCMI call hung or crashed", 1)
        if trouble.text not in self._said:
            self._said.add(trouble.text)
            yield Notice(f"{trouble.text}; going on without it, and trying again later")

    def _owners(self, node: Origin, ranks: Mapping[int, Origin]) -> dict[int | None, list[Origin]]:
        """A rank's device is the one on which it holds most memory, else the one that it chose."""
        if self._whole_machine:
            return {device: [node] for device in self.pool.devices} if self.pool else {}
        self._chosen = {
            pid: self._chosen[pid] if pid in self._chosen else _chosen_device(pid, rank)
            for pid, rank in ranks.items()
        }
        owners: dict[int | None, list[Origin]] = {}
        for pid, rank in ranks.items():
            if held := [(by[pid], device) for device, by in self._holdings.items() if pid in by]:
                self._chosen[pid] = max(held)[1]
            owners.setdefault(self._chosen[pid], []).append(rank)
        return owners

    def _measure(
        self,
        results: Iterable[Result],
        devices: Mapping[int, driver.Device],
        owners: Mapping[int | None, list[Origin]],
    ) -> Iterator[Record]:
        live = {(origin.instance, device) for device, some in owners.items() for origin in some}
        self._meters = {key: meter for key, meter in self._meters.items() if key in live}
        for number, call, time_ns, data in results:
            device = devices[number]
            if call in driver.IDENTITY or (call == "power" and _shares_power(device, devices)):
                continue
            for origin in owners.get(number, ()):
                if (meter := self._meters.get((origin.instance, number))) is None:
                    identity = self._identities.setdefault(number, {})
                    meter = Meter(origin, number, device.physical_id, identity)
                    self._meters[origin.instance, number] = meter
                    model = identity.get("model", "").removeprefix("Ascend")
                    if origin.rank is not None and model in _PEAK_FLOPS:
                        yield Fact(origin, "peak_flops", time_ns, {"value": _PEAK_FLOPS[model]})
                if call == "health":
                    yield meter.describe(time_ns)
                if data is not None:
                    yield from meter.read(call, time_ns, data)


def _shares_power(device: driver.Device, devices: Mapping[int, driver.Device]) -> bool:
    """A card has one reading of power, which `npu-smi` too shows for its first chip alone."""
    return any(
        other.address[0] == device.address[0] and other.address < device.address
        for other in devices.values()
    )
