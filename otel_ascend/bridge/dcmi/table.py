"""Readings as a table for the terminal."""

from collections.abc import Iterator, Sequence

from otel_ascend.catalog import Metric, core
from otel_ascend.catalog import hardware as hw
from otel_ascend.records import Event, Record, Samples

_HEADINGS = (
    "Device",
    "Model",
    "Health",
    "AI core",
    "Memory GiB",
    "Temp",
    "Power",
    "Clock",
    "Procs",
)


def _row(device: int, samples: Sequence[Samples]) -> list[str]:
    own = [(s, dict(s.attributes)) for s in samples if (core.DEVICE_ID, device) in s.attributes]

    def cell(layout: str, metric: Metric, label: str = "", scale: float = 1) -> str:
        values = [
            sample.values[-1]
            for sample, attributes in own
            if sample.metric == metric and label in ("", *attributes.values())
        ]
        return layout.format(values[-1] * scale) if values else "-"

    states = [
        a[hw.HW_STATE] for sample, a in own if sample.metric == hw.STATUS and sample.values[0]
    ]
    memory = (hw.MEMORY_USAGE, hw.MEMORY_LIMIT)
    kind = "ddr" if cell("{}", hw.MEMORY_LIMIT, "hbm") == "-" else "hbm"
    return [
        str(device),
        str(own[0][1].get(hw.HW_MODEL, "-")) if own else "-",
        str(states[-1]) if states else "-",
        cell("{:.0%}", hw.UTILIZATION, "general"),
        " / ".join(cell("{:.1f}", metric, kind, 2**-30) for metric in memory),
        cell("{:.0f} C", hw.TEMPERATURE, "chip"),
        cell("{:.1f} W", hw.POWER),
        cell("{:.0f} MHz", hw.FREQUENCY, "ai_core", 1e-6),
        cell("{}", hw.PROCESSES),
    ]


def device_table(devices: Sequence[int], records: Sequence[Record]) -> Iterator[str]:
    """A row for each device, with `-` for what is unreadable, then the errors that are raised."""
    samples = [record for record in records if isinstance(record, Samples)]
    rows = [_HEADINGS, *(_row(device, samples) for device in devices)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
    yield from (record.body for record in records if isinstance(record, Event))
