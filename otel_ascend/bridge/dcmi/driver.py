"""The program that calls libdcmi, which is not thread-safe and may hang or crash.

It runs by its path, on the standard library alone. Its argument is a JSON object of `interval`,
`devices` (logical ids, or null for all) and `skip` (names of calls). It writes JSON lines:

    ["failed", why]                        the library is of no use; the last line
    ["devices", api, [device, ...]]        a round begins
    ["calling", device id, name]           so that a hang or crash can be blamed
    ["read", device id, name, time, data]  data is null where the call failed
    ["idle"]                               the round is over
"""

import ctypes
import functools
import json
import os
import resource
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

LIBRARY = "libdcmi.so"
DEVICE_ABSENT = 0xFFFFFFFF
_NOT_READY = -8012  # from the health call, a card that has dropped off the bus
_MAX_CARDS, _MAX_CODES, _MAX_PROCESSES = 64, 128, 64
_WINDOW_MS = 100
_HBM, _HCCS, _SIO, _VDIE = 2, 16, 56, 1

# Calls that take a device as (card, chip) in the first API, with their names in the second.
_RENAMED_IN_V2 = {
    "device_errorcode_v2": "device_error_code_list",
    "device_errorcode_string": "device_error_info",
    "device_resource_info": "device_proc_mem_info",
    "device_pcie_info_v2": "device_pcie_info",
    "device_chip_info_v2": "device_chip_info",
    "device_die_v2": "device_die_id",
}


class CallFailed(Exception):
    """Its argument is DCMI's error code, or the name of a function that the library lacks."""


class Device(NamedTuple):
    id: int
    physical_id: int
    address: tuple[int, ...]


class Buffer:
    """An output. It is larger than any struct, because structs grow from driver to driver."""

    def __init__(self, *first: int) -> None:
        self._as_parameter_ = self._bytes = ctypes.create_string_buffer(4096)
        struct.pack_into(f"{len(first)}i", self._bytes, 0, *first)

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(layout, self._bytes)

    def number(self) -> int:
        return int(self.unpack("i")[0])

    def text(self, offset: int = 0, size: int = 256) -> str:
        return self._bytes.raw[offset : offset + size].partition(b"\0")[0].decode(errors="replace")


class Library:
    def __init__(self, library: ctypes.CDLL, api: str) -> None:
        self._library, self.api = library, api
        self.call("init")

    def call(self, name: str, *arguments: Any) -> None:
        function = getattr(self._library, f"{self.api}_{name}", None)
        if code := function(*arguments) if function else f"no {self.api}_{name}":
            raise CallFailed(code)

    def get(self, device: Device, name: str, *before: Any, after: tuple[Any, ...] = ()) -> Buffer:
        """Calls `get_<name>(device, *before, output, *after)` and returns the output."""
        output = Buffer()
        self.fill(device, name, *before, output, *after)
        return output

    def fill(self, device: Device, name: str, *arguments: Any) -> None:
        name = _RENAMED_IN_V2.get(name, name) if self.api == "dcmiv2" else name
        self.call(f"get_{name}", *device.address, *arguments)

    def devices(self) -> list[Device]:
        count, listed = Buffer(), Buffer()
        v2 = self.api == "dcmiv2"
        if v2:
            self.call("get_device_list", listed, count, _MAX_CARDS)
        else:
            self.call("get_card_list", count, listed, _MAX_CARDS)
        found = []
        for card in listed.unpack(f"{_MAX_CARDS}i")[: max(count.number(), 0)]:
            try:
                found += [self._device(card, (card,))] if v2 else self._chips(card)
            except CallFailed:  # in a container, a card that was not handed in
                continue
        return [device for device in found if device.id >= 0]

    def _chips(self, card: int) -> list[Device]:
        count, logical, chips = Buffer(), Buffer(), []
        self.call("get_device_id_in_card", card, count, Buffer(), Buffer())
        for chip in range(min(count.number(), _MAX_CARDS)):
            try:
                self.call("get_device_logic_id", logical, card, chip)
            except CallFailed:
                continue
            chips.append(self._device(logical.number(), (card, chip)))
        return chips

    def _device(self, logical: int, address: tuple[int, ...]) -> Device:
        name = "chip_phy_id_by_dev_id" if self.api == "dcmiv2" else "device_phyid_from_logicid"
        physical = Buffer()
        try:
            self.call(f"get_{name}", logical, physical)
        except CallFailed:
            return Device(logical, logical, address)
        return Device(logical, physical.number(), address)


Call = Callable[[Library, Device], Any]


def _struct(name: str, layout: str, *before: int) -> Call:
    return lambda library, device: library.get(device, name, *before).unpack(layout)


def _health(library: Library, device: Device) -> tuple[Any, ...]:
    try:
        return library.get(device, "device_health").unpack("I")
    except CallFailed as failure:
        if failure.args[0] == _NOT_READY:
            return (DEVICE_ABSENT,)
        raise


def _processes(library: Library, device: Device) -> list[tuple[int, int]]:
    count = Buffer()
    flat = library.get(device, "device_resource_info", after=(count,)).unpack("iQ" * _MAX_PROCESSES)
    return list(zip(flat[::2], flat[1::2], strict=True))[: max(count.number(), 0)]


@functools.cache
def _fault_text(library: Library, device: Device, code: int) -> str:
    try:
        return library.get(device, "device_errorcode_string", code, after=(256,)).text()
    except CallFailed:
        return ""


def _faults(library: Library, device: Device) -> list[tuple[int, str]]:
    count = Buffer()
    codes = library.get(device, "device_errorcode_v2", count, after=(_MAX_CODES,))
    active = codes.unpack(f"{_MAX_CODES}I")[: max(count.number(), 0)]
    return [(code, _fault_text(library, device, code)) for code in active if code]


def _info(main: int, sub: int, layout: str) -> Call:
    size = struct.calcsize(layout)
    return lambda library, device: library.get(
        device, "device_info", main, sub, after=(Buffer(size),)
    ).unpack(layout)


def _hccs(library: Library, device: Device) -> Any:
    try:
        return _info(_HCCS, 5, "64Q512x")(library, device)
    except CallFailed:  # older drivers count in 32 bits only
        return _info(_HCCS, 3, "64I256x")(library, device)


def _window(name: str, layout: str) -> Call:
    def call(library: Library, device: Device) -> Any:
        library.fill(device, name, both := Buffer(_WINDOW_MS))
        return both.unpack(layout)

    return call


def _driver_version(library: Library, _: Device) -> str:
    library.call("get_driver_version", version := Buffer(), 64)
    return version.text()


def _model(library: Library, device: Device) -> str:
    try:
        chip = library.get(device, "device_chip_info_v2")
    except CallFailed:
        chip = library.get(device, "device_chip_info")
    name, variant = chip.text(32, 32), chip.text(100, 32)
    return f"{name}_{variant}" if variant.isdecimal() else name  # an A3, such as Ascend910_9382


def _die(library: Library, device: Device) -> str:
    parts = library.get(device, "device_die_v2", _VDIE).unpack("5I")
    return "-".join(f"{part:08X}" for part in parts)


# What does not change is asked until it is known.
IDENTITY: dict[str, Call] = {
    "model": _model,
    "pci": lambda library, device: "{:04x}:{:02x}:{:02x}.{:x}".format(
        *library.get(device, "device_pcie_info_v2").unpack("16x4I")
    ),
    "die": _die,
    "serial": lambda library, device: library.get(device, "device_elabel_info").text(1024),
    "driver": _driver_version,
}
READINGS: dict[str, Call] = {
    "processes": _processes,
    "health": _health,
    "faults": _faults,
    "temperature": _struct("device_temperature", "i"),
    "power": _struct("device_power_info", "i"),
    "voltage": _struct("device_voltage", "I"),
    "hbm": _struct("device_hbm_info", "QIQiI"),
    "ddr": _struct("device_memory_info_v3", "QQ"),
    "ecc": _struct("device_ecc_info", "7I", _HBM),
    "ai_core_load": _struct("device_utilization_rate", "I", 2),
    "ai_cpu_load": _struct("device_utilization_rate", "I", 3),
    "vector_load": _struct("device_utilization_rate", "I", 12),
    "overall_load": _struct("device_utilization_rate", "I", 13),
    "cube_load": _struct("device_utilization_rate", "I", 14),
    "clock": _struct("device_frequency", "I", 7),
    "rated_clock": _struct("device_frequency", "I", 9),
    "hccs": _hccs,
    "sio": _info(_SIO, 0, "2H8x"),
    "roce": _struct("netdev_pkt_stats_info", "44Q", 0),
    "network": _struct("device_network_health", "I"),
}
# These measure for a while, by the device's profiling channel, which a job may want for itself.
WINDOWS: dict[str, Call] = {
    "hccs_rate": _window("hccs_link_bandwidth_info", "i2d"),
    "pcie_rate": _window("pcie_link_bandwidth_info", "4x21I"),
    "roce_rate": _struct("rdma_bandwidth_info", "2I", 0, _WINDOW_MS),
}


def _open() -> Library:
    """The first API that lists a device: the second serves the 950 and later."""
    library, problems = ctypes.CDLL(LIBRARY), []
    for api in ("dcmi", "dcmiv2"):
        try:
            if (opened := Library(library, api)).devices():
                return opened
            problems.append(f"{api} lists no device")
        except CallFailed as failure:
            problems.append(f"{api} gave {failure}")
    raise OSError(", and ".join(problems))


def _serve(tell: Callable[..., None], interval: float, devices: Any, skip: list[str]) -> None:
    library = _open()
    known: set[tuple[int, str]] = set()
    while True:
        began = time.monotonic()
        listed = library.devices()
        tell("devices", library.api, listed)
        chosen = [device for device in listed if devices is None or device.id in devices]
        for name, call in (IDENTITY | READINGS | WINDOWS).items():
            for device in chosen:
                if name in skip or (device.id, name) in known:
                    continue
                tell("calling", device.id, name)
                try:
                    data = call(library, device)
                    if name in IDENTITY:
                        known.add((device.id, name))
                except CallFailed:
                    data = None
                tell("read", device.id, name, time.time_ns(), data)
        tell("idle")
        time.sleep(max(began + interval - time.monotonic(), 0))


def _leave_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def main() -> None:
    output = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the library prints
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_leave_with_parent, daemon=True).start()

    def tell(*message: Any) -> None:
        output.write(json.dumps(message) + "\n")

    try:
        _serve(tell, **json.loads(sys.argv[1]))
    except OSError as error:
        tell("failed", str(error))
    except CallFailed as failure:
        tell("failed", f"listing devices gave {failure}")


if __name__ == "__main__":
    main()
