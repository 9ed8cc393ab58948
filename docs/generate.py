"""Writes signals.md and settings.md from their declarations: python docs/generate.py [DIR]"""

import sys
from dataclasses import fields
from pathlib import Path

from otel_ascend.catalog import Attribute, EventName, Metric, SpanName
from otel_ascend.catalog.index import declared
from otel_ascend.settings import Settings
from otel_ascend.units import size

MARK = "<!-- Written by docs/generate.py. Change the declarations, then run `make docs`. -->"
SETTINGS = """
Each setting has one name in three places. The strongest comes first:

| Place | Example |
|---|---|
| A flag | `--hang-after 60` |
| A variable | `OTEL_ASCEND_HANG_AFTER=60` |
| A key in the `--config` file: TOML, YAML or JSON | `hang_after: 60` |

A wrong setting stops the command before the job starts, with status 2. A live setting follows the \
config file [while the job runs](live-control.md).

The standard variables work too: those for [delivery](delivery.md), `OTEL_SERVICE_NAME`, \
`OTEL_RESOURCE_ATTRIBUTES`, `OTEL_METRIC_EXPORT_INTERVAL` (default 10 s), \
`OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT` and `OTEL_SDK_DISABLED`. `OTEL_TRACES_SAMPLER` set to \
`always_off` or `traceidratio` gives the default of `trace` or `trace_every`. `always_on` is \
ignored, since clusters set it for cheaper traces than these: use `trace=all`.
"""
SIGNALS = """
A trace is one step of one rank. A kernel's span is named after its operator's type, and is the \
only kind with `ascend.task.kind`. Every step and kernel counts in the metrics, traced or not. \
Kernel metrics have a series for each of a rank's first 100 operator types, and the rest share \
`other`.
"""


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(f"| {' | '.join(x.replace('|', '/') for x in line)} |\n" for line in lines)


def default_of(setting):
    value = setting.default
    if isinstance(value, bool):
        return "on" if value else "off"
    if value in (None, ()):
        return ""
    return size(value) if setting.name.endswith("_size") else str(value).removesuffix(".0")


def settings():
    rows = [
        [f"`{x.name}`", default_of(x), about["kind"].allowed, "yes" * about["live"], about["doc"]]
        for x in fields(Settings)
        for about in [x.metadata]
    ]
    return SETTINGS + "\n" + table(["Setting", "Default", "Takes", "Live", "Meaning"], rows)


def signals():
    text = SIGNALS
    for title, kind in (("Spans", SpanName), ("Events", EventName), ("Attributes", Attribute)):
        rows = [[f"`{name}`", name.doc] for name in sorted(declared(kind))]
        text += f"\n## {title}\n\n" + table(["Name", "Meaning"], rows)
    rows = [
        [f"`{x.name}`", x.kind, x.unit, ", ".join(f"`{name}`" for name in x.attributes), x.doc]
        for x in sorted(declared(Metric))
    ]
    return (
        text + "\n## Metrics\n\n" + table(["Name", "Kind", "Unit", "Attributes", "Meaning"], rows)
    )


folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
for page in (settings, signals):
    title = page.__name__
    (folder / f"{title}.md").write_text(f"{MARK}\n# {title.title()}\n{page()}", "utf-8")
