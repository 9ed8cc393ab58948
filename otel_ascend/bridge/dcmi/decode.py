"""Turns what one DCMI call returned into readings in standard units, leaving out sentinels."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from otel_ascend.bridge.dcmi.driver import DEVICE_ABSENT
from otel_ascend.catalog import Metric
from otel_ascend.catalog import hardware as hw
from otel_ascend.records import Pairs


class Reading(NamedTuple):
    metric: Metric
    attributes: Pairs
    value: float


Readings = Iterator[Reading]
_MIB = 1 << 20
_INT32_MAX = 2**31 - 1
_SENSOR_FAILURES = (0x7FFD, 0x7FFF)
_COUNTER_FAILURES = (2**32 - 1, 2**64 - 1)
_GPU = (hw.HW_TYPE, "gpu")
_SENT, _RECEIVED = (hw.DIRECTION, "transmit"), (hw.DIRECTION, "receive")
_NETWORK_OK, _NETWORK_STARTING, _NETWORK_LAST = 0, 6, 8


def _sensor(
    metric: Metric, attributes: Pairs, scale: float, low: int = 0, high: int = _INT32_MAX - 1
) -> Callable[[int], Readings]:
    def decode(raw: int) -> Readings:
        if low <= raw <= high and raw not in _SENSOR_FAILURES:
            yield Reading(metric, attributes, round(raw * scale, 6))

    return decode


def _load(unit: str) -> Callable[[int], Readings]:
    return _sensor(hw.UTILIZATION, ((hw.UNIT, unit),), 0.01, high=100)


def _clock(name: str) -> Callable[[int], Readings]:
    return _sensor(hw.FREQUENCY, ((hw.CLOCK_NAME, name),), 1e6, low=1)


def _temperature(place: str, low: int) -> Callable[[int], Readings]:
    return _sensor(hw.TEMPERATURE, ((hw.SENSOR, place),), 1, low, 250)


def _count(metric: Metric, attributes: Pairs, raw: int) -> Readings:
    if raw not in _COUNTER_FAILURES:
        yield Reading(metric, attributes, raw)


def _health(level: int) -> Readings:
    state = {0: "ok", 1: "degraded", 2: "degraded", 3: "failed", DEVICE_ABSENT: "failed"}.get(level)
    if state:
        for name in ("ok", "degraded", "failed"):
            yield Reading(hw.STATUS, (_GPU, (hw.HW_STATE, name)), int(name == state))
    yield from _sensor(hw.ALARM, (), 1, high=3)(level)


def _memory(kind: str, size: int, used: int) -> Readings:
    attributes = ((hw.MEMORY_KIND, kind),)
    if 0 < size < _INT32_MAX:
        yield Reading(hw.MEMORY_LIMIT, attributes, size * _MIB)
        if 0 <= used <= size:
            yield Reading(hw.MEMORY_USAGE, attributes, used * _MIB)
            yield Reading(hw.MEMORY_UTILIZATION, attributes, used / size)


def _hbm(size: int, clock: int, used: int, temperature: int, bandwidth: int) -> Readings:
    if size:  # a chip without HBM answers with zeros
        yield from _memory("hbm", size, used)
        yield from _clock("hbm")(clock)
        yield from _temperature("hbm", 1)(temperature)
        kind = ((hw.MEMORY_KIND, "hbm"),)
        yield from _sensor(hw.MEMORY_BANDWIDTH, kind, 0.01, high=100)(bandwidth)


def _ecc(enabled: int, *counts: int) -> Readings:
    yield from _sensor(hw.ECC_ENABLED, (), 1, high=1)(enabled)
    for bits, name in enumerate(("corrected", "uncorrected")):
        kind = (hw.ERROR_TYPE, name)
        yield from _count(hw.ERRORS, ((hw.HW_TYPE, "memory"), kind), counts[bits])
        yield from _count(hw.ECC_LIFETIME, (kind,), counts[2 + bits])
        yield from _count(hw.ISOLATED_PAGES, (kind,), counts[4 + bits])


def _error(name: str, *more: tuple[str, str]) -> tuple[Metric, Pairs]:
    return hw.ERRORS, ((hw.HW_TYPE, "network"), (hw.ERROR_TYPE, name), *more)


def _control(name: str, direction: tuple[str, str]) -> tuple[Metric, Pairs]:
    return hw.LINK_CONTROL, ((hw.CONTROL, name), direction)


_PACKETS_SENT, _PACKETS_RECEIVED = (hw.LINK_PACKETS, (_SENT,)), (hw.LINK_PACKETS, (_RECEIVED,))
_HCCS_LANES = 16
_HCCS = (_PACKETS_SENT, _PACKETS_RECEIVED, _error("crc", _RECEIVED), _control("retry", _SENT))
_SIO = {0: _error("crc", _SENT), 1: _error("crc", _RECEIVED)}
_ROCE = {  # by place in dcmi_network_pkt_stats_info
    0: _control("pause", _SENT),
    1: _control("pause", _RECEIVED),
    2: _control("pfc", _SENT),
    11: _control("pfc", _RECEIVED),
    21: (hw.LINK_IO, (_SENT,)),
    22: _error("bad_frame", _SENT),
    25: (hw.LINK_IO, (_RECEIVED,)),
    26: _error("bad_frame", _RECEIVED),
    28: _error("crc", _RECEIVED),
    30: _PACKETS_RECEIVED,
    31: _error("bad_packet", _RECEIVED),
    33: _PACKETS_SENT,
    34: _error("bad_packet", _SENT),
    36: _control("cnp", _RECEIVED),
    37: _control("cnp", _SENT),
    38: _error("unexpected_ack", _RECEIVED),
    39: _error("out_of_order", _RECEIVED),
    40: _error("verification", _RECEIVED),
    41: _error("queue_pair_state", _RECEIVED),
    42: _control("retry", _SENT),
    43: _control("ecn", _RECEIVED),
}


def _link_counts(link: str, places: dict[int, tuple[Metric, Pairs]]) -> Callable[..., Readings]:
    def decode(*counts: int) -> Readings:
        for place, (metric, attributes) in places.items():
            yield from _count(metric, ((hw.LINK, link), *attributes), counts[place])

    return decode


def _hccs(*counts: int) -> Readings:
    for lane in range(_HCCS_LANES):
        if any(own := counts[lane::_HCCS_LANES]):  # a lane that is not wired stays at zero
            for (metric, attributes), count in zip(_HCCS, own, strict=True):
                where = ((hw.LINK, "hccs"), (hw.LANE, str(lane)))
                yield from _count(metric, (*where, *attributes), count)


def _network(result: int) -> Readings:
    if result <= _NETWORK_LAST:
        up = result in (_NETWORK_OK, _NETWORK_STARTING)
        yield Reading(hw.LINK_UP, ((hw.LINK, "roce"),), int(up))


def _rates(link: str, scale: float, rates: Sequence[float], *more: tuple[str, str]) -> Readings:
    for direction, rate in zip((_SENT, _RECEIVED), rates, strict=True):
        if 0 <= rate < _INT32_MAX:
            yield Reading(hw.LINK_THROUGHPUT, ((hw.LINK, link), direction, *more), rate * scale)


def _pcie(*triples: int) -> Readings:
    means = triples[2::3]
    for index, name in enumerate(("posted", "non_posted", "completion")):
        yield from _rates("pcie", 1e9, (means[index], means[4 + index]), (hw.LANE, name))


DECODERS: dict[str, Callable[..., Readings]] = {
    "health": _health,
    "temperature": _temperature("chip", -100),
    "power": _sensor(hw.POWER, (_GPU,), 0.1, low=1),
    "voltage": _sensor(hw.VOLTAGE, (), 0.01, low=1),
    "hbm": _hbm,
    "ddr": lambda size, available: _memory("ddr", size, size - available),
    "ecc": _ecc,
    "ai_core_load": _load("general"),
    "ai_cpu_load": _load("ai_cpu"),
    "vector_load": _load("vector"),
    "overall_load": _load("overall"),
    "cube_load": _load("cube"),
    "clock": _clock("ai_core"),
    "rated_clock": _clock("ai_core_rated"),
    "hccs": _hccs,
    "sio": _link_counts("sio", _SIO),
    "roce": _link_counts("roce", _ROCE),
    "network": _network,
    "hccs_rate": lambda _, *rates: _rates("hccs", 1e9, rates),
    "pcie_rate": _pcie,
    "roce_rate": lambda *rates: _rates("roce", 1e6, rates),
}


def decode(call: str, data: Sequence[Any]) -> Readings:
    return DECODERS[call](*data)
