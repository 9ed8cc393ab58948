"""Device health, read through DCMI."""

from otel_ascend.catalog import Attribute, EventName, Metric
from otel_ascend.catalog.core import DEVICE_ID, PID

HW_ID = Attribute("hw.id", "`npu` and the device's physical id, as in `/dev/davinci<id>`.")
HW_MODEL = Attribute("hw.model", "The chip, such as `910B3`.")
HW_VENDOR = Attribute("hw.vendor", "`Huawei`.")
HW_SERIAL = Attribute("hw.serial_number", "The serial number on the device's label.")
HW_DRIVER = Attribute("hw.driver_version", "The driver's version.")
HW_TYPE = Attribute("hw.type", "`gpu` (the conventions have no NPU), `memory` or `network`.")
HW_STATE = Attribute("hw.state", "`ok`, `degraded` or `failed`.")
SENSOR = Attribute("hw.sensor_location", "`chip` or `hbm`.")
UNIT = Attribute(
    "hw.gpu.task", "`general` (the AI cores), `cube`, `vector`, `ai_cpu` or `overall`."
)
ERROR_TYPE = Attribute(
    "error.type", "For `hw.errors`: `corrected` or `uncorrected` in memory, else a link's error."
)
DIRECTION = Attribute("network.io.direction", "`transmit` or `receive`.")
PCI_ADDRESS = Attribute("ascend.device.pci_address", "Domain, bus, device and function.")
DIE_ID = Attribute("ascend.device.die_id", "The chip's virtual die id.")
MEMORY_KIND = Attribute("ascend.memory.kind", "`hbm` or `ddr`.")
CLOCK_NAME = Attribute("ascend.clock.name", "`ai_core`, `ai_core_rated` or `hbm`.")
LINK = Attribute("ascend.link.kind", "`hccs`, `roce`, `pcie` or `sio` (between dies).")
LANE = Attribute("ascend.link.lane", "An HCCS lane, or a class of PCIe traffic.")
CONTROL = Attribute("ascend.link.control", "`pause`, `pfc`, `cnp`, `ecn` or `retry`.")
FAULT_CODE = Attribute("ascend.device.fault.code", "The driver's error code, as `0x80E01801`.")

FAULT = EventName("ascend.device.fault", "The driver raised or cleared an error code.")

_DEVICE = (HW_ID, HW_MODEL, DEVICE_ID)
_MEMORY = (*_DEVICE, MEMORY_KIND)
_TRAFFIC = (*_DEVICE, LINK, DIRECTION)

DEVICES = Metric("ascend.device.count", "gauge", "{device}", "Devices that the driver lists.")
INFO = Metric(
    "ascend.device.info",
    "gauge",
    "",
    "Always 1: what the device is.",
    (*_DEVICE, HW_VENDOR, HW_SERIAL, HW_DRIVER, PCI_ADDRESS, DIE_ID),
)
STATUS = Metric(
    "hw.status", "updowncounter", "1", "1 for the state it is in.", (*_DEVICE, HW_TYPE, HW_STATE)
)
ALARM = Metric(
    "ascend.device.alarm", "gauge", "", "0 none, 1 minor, 2 major or 3 critical.", _DEVICE
)
FAULTS = Metric(
    "ascend.device.fault.active",
    "gauge",
    "{fault}",
    "1 while an error code is raised.",
    (*_DEVICE, FAULT_CODE),
)
UTILIZATION = Metric(
    "hw.gpu.utilization", "gauge", "1", "Share of time that a unit is busy.", (*_DEVICE, UNIT)
)
MEMORY_USAGE = Metric("hw.gpu.memory.usage", "updowncounter", "By", "Memory in use.", _MEMORY)
MEMORY_LIMIT = Metric("hw.gpu.memory.limit", "updowncounter", "By", "Memory's size.", _MEMORY)
MEMORY_UTILIZATION = Metric(
    "hw.gpu.memory.utilization", "gauge", "1", "Share of memory in use.", _MEMORY
)
MEMORY_BANDWIDTH = Metric(
    "ascend.memory.bandwidth.utilization", "gauge", "1", "Share of bandwidth in use.", _MEMORY
)
PROCESSES = Metric(
    "ascend.device.process.count", "gauge", "{process}", "Processes on the device.", _DEVICE
)
PROCESS_MEMORY = Metric(
    "ascend.process.memory.usage", "gauge", "By", "A process's device memory.", (*_DEVICE, PID)
)
TEMPERATURE = Metric("hw.temperature", "gauge", "Cel", "Temperature.", (*_DEVICE, SENSOR))
POWER = Metric("hw.power", "gauge", "W", "Power, once for each card.", (*_DEVICE, HW_TYPE))
VOLTAGE = Metric("hw.voltage", "gauge", "V", "The chip's voltage.", _DEVICE)
FREQUENCY = Metric("ascend.clock.frequency", "gauge", "Hz", "A clock.", (*_DEVICE, CLOCK_NAME))
ERRORS = Metric(
    "hw.errors",
    "counter",
    "{error}",
    "ECC and link errors since the first reading.",
    (*_TRAFFIC, LANE, HW_TYPE, ERROR_TYPE),
)
ECC_ENABLED = Metric("ascend.memory.ecc.enabled", "gauge", "", "1 if HBM has ECC on.", _DEVICE)
ECC_LIFETIME = Metric(
    "ascend.memory.ecc.lifetime_errors",
    "gauge",
    "{error}",
    "ECC errors in the device's whole life.",
    (*_DEVICE, ERROR_TYPE),
)
ISOLATED_PAGES = Metric(
    "ascend.memory.isolated_pages",
    "gauge",
    "{page}",
    "HBM pages taken out of use after errors.",
    (*_DEVICE, ERROR_TYPE),
)
LINK_UP = Metric(
    "hw.network.up", "updowncounter", "1", "1 if the RoCE port is healthy.", (*_DEVICE, LINK)
)
LINK_IO = Metric("hw.network.io", "counter", "By", "Data through the RoCE port.", _TRAFFIC)
LINK_PACKETS = Metric(
    "hw.network.packets", "counter", "{packet}", "Packets on a link.", (*_TRAFFIC, LANE)
)
LINK_CONTROL = Metric(
    "ascend.link.control_packets",
    "counter",
    "{packet}",
    "Signs of congestion on a link.",
    (*_TRAFFIC, LANE, CONTROL),
)
LINK_THROUGHPUT = Metric(
    "ascend.link.throughput",
    "gauge",
    "By/s",
    "A link's traffic over 0.1 s. From `node` alone.",
    (*_TRAFFIC, LANE),
)
