"""The page's charts, as Plotly figures. A chart with no data is left out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np

from otel_ascend.catalog import hardware, host
from otel_ascend.errors import UserError
from otel_ascend.records import Floats
from otel_ascend.report.history import Line, SampleHistory, StepHistory, Wanted, step_history
from otel_ascend.report.overview import Overview
from otel_ascend.report.recordings import Node
from otel_ascend.report.timeline import MOST_RANKS, Timeline, timeline_of

_COLOURS = {
    "data": "#e69f00",
    "forward": "#56b4e9",
    "backward": "#0072b2",
    "optimizer": "#009e73",
    "graph": "#7b61c9",
    "checkpoint": "#cc79a7",
    "compute": "#3e4c59",
    "communication": "#d55e00",
}
_GREY, _RED = "#cbd2d9", "#b42318"
_TOP_TYPES, _MOST_LINES, _MOST_MARKS = 12, 8, 8
_TIME_UNITS = ((3600, "hours"), (60, "minutes"))
_STAGES = Wanted(host.STAGE_CPU_TIME)
_HEALTH = {
    Wanted(hardware.UTILIZATION, ((hardware.UNIT, "general"),)): ("AI core load", "%", 100),
    Wanted(hardware.MEMORY_USAGE, ((hardware.MEMORY_KIND, "hbm"),)): (
        "Device memory",
        "GB",
        2**-30,
    ),
    Wanted(hardware.TEMPERATURE, ((hardware.SENSOR, "chip"),)): ("Device temperature", "°C", 1),
    Wanted(hardware.ALARM): ("Device alarms", "0 none to 3 critical", 1),
}


class Chart(NamedTuple):
    title: str
    note: str
    figure: dict[str, Any]
    wide: bool = False


def _text(name: str) -> str:
    """Plotly reads tags in its labels."""
    return escape(name if len(name) <= 48 else f"{name[:47]}…", quote=False)


def _numbers(values: Floats) -> list[float]:
    return [float(f"{value:.4g}") for value in values.tolist()]


def _figure(data: list[Any], x: str, y: str, height: int = 280, **layout: Any) -> dict[str, Any]:
    for name, title in (("xaxis", x), ("yaxis", y)):
        layout[name] = {"title": {"text": title}, "automargin": True} | layout.get(name, {})
    usual = {
        "height": height,
        "margin": {"l": 50, "r": 10, "t": 30, "b": 40},
        "font": {"family": "system-ui, sans-serif"},
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }
    return {"data": data, "layout": usual | layout}


def _step_charts(history: StepHistory, overview: Overview) -> Iterator[Chart]:
    steps = history.first_steps.tolist()
    onsets = list(dict.fromkeys(x.step for x in overview.findings if x.step is not None))
    line = {
        "type": "line",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": _RED, "dash": "dot"},
    }
    marks = [line | {"x0": step, "x1": step} for step in onsets[:_MOST_MARKS]]
    note = "The mean over ranks." + " A dotted line is the start of a finding." * bool(marks)
    if history.share_read < 1:
        note += f" Drawn from {history.share_read:.0%} of the steps."
    bars = [
        {"type": "bar", "name": name, "x": steps, "y": _numbers(seconds * 1e3)}
        | {"marker": {"color": _COLOURS.get(name, _GREY)}}
        for name, seconds in history.phases_s.items()
    ]
    # One long first step would flatten all the others.
    totals = np.nansum(list(history.phases_s.values()), 0) * 1e3
    top = min(totals.max(), 2 * np.quantile(totals, 0.95) or np.inf) * 1.05
    layout: dict[str, Any] = {
        "barmode": "stack",
        "bargap": 0,
        "shapes": marks,
        "yaxis": {"range": [0, float(top)]},
    }
    yield Chart("Step time by phase", note, _figure(bars, "step", "ms", **layout), wide=True)
    if len(history.ranks) > 1 and np.isfinite(history.own_s).any():
        yield _rank_map(history)
    if np.isfinite(history.loss).any() or history.overflows.any():
        spoilt = history.first_steps[history.overflows > 0].tolist()
        data = [
            {"name": "loss", "x": steps, "y": _numbers(history.loss)},
            {"name": "not finite", "x": spoilt, "y": [1] * len(spoilt), "yaxis": "y2"}
            | {"mode": "markers", "marker": {"color": _RED, "symbol": "x"}, "hoverinfo": "x+name"},
        ]
        over = {"overlaying": "y", "visible": False, "range": [0, 1.05]}
        figure = _figure(data, "step", "loss", yaxis2=over, shapes=marks)
        yield Chart("Loss and overflows", "The mean over ranks of the finite losses.", figure)


def _rank_map(history: StepHistory) -> Chart:
    own, ranks, note = history.own_s * 1e3, np.array(history.ranks), ""
    # A row thinner than a pixel could hide the one rank that matters.
    if (size := -(-len(ranks) // 128)) > 1:
        starts = np.arange(0, len(ranks), size)
        slowest = np.fmax.reduce(own, 1)
        rows = [at + int(np.nan_to_num(slowest[at : at + size]).argmax()) for at in starts]
        own, ranks = np.fmax.reduceat(own, starts), ranks[rows]
        note = f" A row is the slowest of {size} ranks."
    usual = float(np.nanmedian(own))
    high = max(float(np.nanquantile(np.fmax.reduce(own), 0.9)), 1.25 * usual)
    heat = {
        "type": "heatmap",
        "x": history.first_steps.tolist(),
        "y": list(map(str, ranks)),
        "z": list(map(_numbers, own)),
        "zmin": float(np.nanquantile(own, 0.02)),
        "zmax": high,
        "colorscale": [[0, "#eef2f7"], [0.5, "#f5b971"], [1, _RED]],
        "colorbar": {"title": {"text": "ms"}, "thickness": 12},
        "hovertemplate": "rank %{y}, step %{x}: %{z} ms<extra></extra>",
    }
    rows_down = {"type": "category", "autorange": "reversed", "nticks": 16}
    figure = _figure([heat], "step", "rank", min(110 + 18 * len(ranks), 480), yaxis=rows_down)
    note = "A step less its wait for other ranks. The others wait for a dark row." + note
    return Chart("Each rank's own time", note, figure, wide=True)


def _timeline(timeline: Timeline, ranks: int) -> Chart:
    """Bars are thick lines with gaps, so that thousands of them are one shape."""
    kinds: dict[str, list[tuple[Any, ...]]] = defaultdict(list, step=[])
    for lane, bars in timeline.lanes.items():
        for bar in bars:
            text = f"{_text(bar.name)}: {bar.end_ms - bar.start_ms:.3f} ms"
            times = (bar.start_ms, (bar.start_ms + bar.end_ms) / 2, bar.end_ms)
            kinds[bar.kind] += [*((round(x, 4), lane, text) for x in times), (None, None, "")]
    data = [
        dict(zip(("x", "y", "text"), zip(*points, strict=True), strict=True))
        | {"name": kind, "mode": "lines", "hoverinfo": "text"}
        | {"line": {"width": 12, "color": _COLOURS.get(kind, _GREY)}}
        for kind, points in kinds.items()
    ]
    lanes = {"type": "category", "categoryarray": list(timeline.lanes), "dtick": 1}
    lanes |= {"range": [len(timeline.lanes) - 0.5, -0.5], "fixedrange": True}
    figure = _figure(data, "ms", "", 100 + 18 * len(timeline.lanes), yaxis=lanes)
    note = "Drag to zoom." + f" {MOST_RANKS} ranks, with those of findings." * (ranks > MOST_RANKS)
    return Chart(f"Step {timeline.step} across ranks", note, figure, wide=True)


def _kernels(overview: Overview) -> Chart:
    top, whole = overview.kernels.types[:_TOP_TYPES], overview.kernels.time_us or 1
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [round(100 * each.time_us / whole, 2) for each in top],
        "marker": {"color": [_COLOURS[each.kind] for each in top]},
        "hovertext": [f"{x.count:,} kernels, {x.time_us / 1e3:,.1f} ms" for x in top],
        "hoverinfo": "text",
    }
    names = {"tickvals": list(range(len(top))), "ticktext": [_text(each.type) for each in top]}
    figure = _figure([bars], "% of kernel time", "", yaxis=names | {"autorange": "reversed"})
    return Chart("Top kernels", "By operator type. Collectives are orange.", figure)


def _over_time(history: SampleHistory, lines: dict[str, Floats], unit: str) -> dict[str, Any]:
    longer = (each for each in _TIME_UNITS if history.seconds[-1] > 3 * each[0])
    scale, name = next(longer, (1, "seconds"))
    times = _numbers(history.seconds / scale)
    data = [
        {"name": _text(k), "x": times, "y": _numbers(v), "mode": "lines"} for k, v in lines.items()
    ]
    return _figure(data, name, unit, showlegend=True, yaxis={"rangemode": "tozero"})


def _by_device(lines: Sequence[Line]) -> dict[str, Floats]:
    """Of many devices, the one that reached the highest value and the range of all."""
    several = len({line.host for line in lines}) > 1
    named = {f"{x.host} " * several + x.attributes.get(hardware.HW_ID, ""): x.values for x in lines}
    if len(named) <= _MOST_LINES:
        return dict(sorted(named.items()))
    highest = max(named, key=lambda name: np.nanmax(named[name]))
    values = list(named.values())
    spread = {"highest of all": np.fmax.reduce(values), "lowest of all": np.fmin.reduce(values)}
    return spread | {highest: named[highest]}


def _sample_charts(history: SampleHistory) -> Iterator[Chart]:
    stages = defaultdict(list)
    for line in history.lines[_STAGES]:
        stages[line.attributes[host.STAGE]].append(line.values)
    if stages:
        tables = {name: np.stack(lines) for name, lines in stages.items()}
        cores = {
            name: np.where(np.isnan(table).all(0), np.nan, np.nansum(table, 0))
            for name, table in tables.items()
        }
        note = "The workers of all ranks together."
        yield Chart("CPU by pipeline stage", note, _over_time(history, cores, "cores"))
    for wanted, (title, unit, factor) in _HEALTH.items():
        lines = history.lines[wanted]
        if any(np.nanmax(line.values) > 0 for line in lines):
            scaled = {name: values * factor for name, values in _by_device(lines).items()}
            yield Chart(title, wanted.metric.doc, _over_time(history, scaled, unit))


def charts_of(nodes: Sequence[Node], overview: Overview, step: int | None) -> Iterator[Chart]:
    if history := step_history(nodes):
        yield from _step_charts(history, overview)
    if overview.kernels.count:
        yield _kernels(overview)
    if (timeline := timeline_of(nodes, overview.findings, step)) and timeline.lanes:
        yield _timeline(timeline, len(overview.ranks))
    elif step is not None:
        raise UserError(f"the recording has no trace of step {step}")
    yield from _sample_charts(SampleHistory(nodes, [_STAGES, *_HEALTH]))
