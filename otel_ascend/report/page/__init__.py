"""The report as one HTML file that opens offline."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec

from otel_ascend.catalog import stalls
from otel_ascend.records import Finding
from otel_ascend.report import words
from otel_ascend.report.overview import Overview
from otel_ascend.report.page.charts import Chart, charts_of
from otel_ascend.report.recordings import Node

_MOST_FINDINGS = 50
_DETAILS = {stalls.STACKS: "Stacks", stalls.STACK: "Stack", "message": "Message"}


def _finding(finding: Finding) -> str:
    details = {
        title: finding.evidence[key] for key, title in _DETAILS.items() if finding.evidence.get(key)
    }
    numbers = {key: value for key, value in finding.evidence.items() if key not in _DETAILS}
    details["Evidence"] = "\n".join(f"{key}: {value}" for key, value in numbers.items())
    return (
        f"<article><h3>{escape(words.title_of(finding))}</h3><p>{escape(finding.summary)}</p>"
        f"<p><b>Next:</b> {escape(finding.advice)}</p>"
        + "".join(
            f"<details><summary>{title}</summary><pre>{escape(str(text))}</pre></details>"
            for title, text in details.items()
            if text
        )
        + "</article>"
    )


def _sections(charts: Sequence[Chart]) -> Iterator[str]:
    for place, chart in enumerate(charts):
        yield (
            f'<section class="{"wide" * chart.wide}"><h2>{escape(chart.title)}</h2>'
            f'<p>{escape(chart.note)}</p><div id="chart-{place}"></div></section>'
        )


def write_page(nodes: Sequence[Node], overview: Overview, path: Path, step: int | None) -> None:
    charts, ours = list(charts_of(nodes, overview, step)), files(__name__)
    library = (files("plotly") / "package_data/plotly.min.js").read_text("utf-8")
    script = f"{library}\n;{(ours / 'draw.js').read_text('utf-8')}"
    figures = msgspec.json.encode([chart.figure for chart in charts]).decode()
    findings = list(map(_finding, overview.findings[:_MOST_FINDINGS]))
    if hidden := len(overview.findings[_MOST_FINDINGS:]):
        findings.append(f"<p>{hidden:,} more are in <code>report --json</code>.</p>")
    page = Template((ours / "page.html").read_text("utf-8")).substitute(
        title=escape(words.name_of(overview)),
        totals=escape(words.totals_of(overview)),
        verdict=escape(words.verdict_of(overview)),
        state="bad" if overview.findings else "good",
        findings="".join(findings),
        sections="".join(_sections(charts)),
        notes="".join(f"<li>{escape(line)}</li>" for line in words.remarks_of(overview, True)),
        figures=figures.replace("<", "\\u003c"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    path.write_text(page, "utf-8", newline="")
