"""What DCMI would say of a simulated device, made into records by the code for real ones."""

from typing import Any

from otel_ascend.bridge.dcmi.meter import Meter
from otel_ascend.records import Event, Origin, Samples
from otel_ascend.simulator.faults import THROTTLED, Fault

DEVICES_PER_NODE = 8
_RATED_MHZ = 1800
_MULTI_BIT_ECC = (0x80E01801, "multi-bit ECC error in HBM")


class Sensors:
    def __init__(self, rank: int, fault: Fault | None) -> None:
        self._rank, self._fault = rank, fault
        device = rank % DEVICES_PER_NODE
        self._meter = Meter(Origin("simulated"), device, device, {"model": "910B3"})

    def read(self, step: int, busy: float, time_ns: int) -> list[Samples | Event]:
        results = self._results(step, busy).items()
        return [
            record for call, data in results for record in self._meter.read(call, time_ns, data)
        ]

    def _results(self, step: int, busy: float) -> dict[str, Any]:
        fault = self._fault
        hot = bool(fault and fault.hits("overheating", self._rank, step))
        errors = (
            step - fault.step + 1 if fault and fault.hits("ecc_errors", self._rank, step) else 0
        )
        temperature = 105 if hot else round(42 + 16 * busy) + self._rank * 3 % 7
        single, double = 3 + 12 * errors, errors
        return {
            "health": (2 if hot or errors else 0,),
            "faults": [_MULTI_BIT_ECC] if errors else [],
            "temperature": (temperature,),
            "power": (round(950 + 2400 * busy),),
            "hbm": (65536, 1600, 52_400, temperature - 4, round(35 * busy)),
            "ecc": (1, single, double, single, double, 0, min(double, 64)),
            "ai_core_load": (round(100 * busy),),
            "clock": (round(_RATED_MHZ * (THROTTLED if hot else 1)),),
            "rated_clock": (_RATED_MHZ,),
        }
