"""The few kinds of panel that the dashboards are made of."""

from typing import Any, TypeVar

from grafana_foundation_sdk.builders import common, dashboard, heatmap, logs, prometheus, timeseries
from grafana_foundation_sdk.builders import stat as stats
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from promql import HOST, RANK, RUN

METRICS = style.DataSourceRef(type_val="prometheus", uid="otel-ascend-metrics")
EVENTS = style.DataSourceRef(type_val="victoriametrics-logs-datasource", uid="otel-ascend-events")
_VARIABLES = {RUN: "run", RANK: "rank", HOST: "host"}
_HEADINGS = {RUN: "Job", RANK: "Rank", HOST: "Node", "hw_id": "Device"}
_LINKS = {RUN: ("job", [RUN]), RANK: ("rank", [RUN, RANK]), HOST: ("devices", [HOST])}

P = TypeVar("P", timeseries.Panel, stats.Panel, tables.Panel, heatmap.Panel)


def _link(column: str, fields: str) -> dashboard.DashboardLink:
    page, labels = _LINKS[column]
    values = "".join(f"var-{_VARIABLES[n]}=${{{fields}.{n}:percentencode}}&" for n in labels)
    url = f"/d/otel-ascend-{page}?{values}${{__url_time_range}}"
    return dashboard.DashboardLink(f"Open the {page} dashboard").url(url)


def _query(index: int, text: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(METRICS).ref_id(chr(ord("A") + index)).expr(text)


def _panel(panel: P, title: str, unit: str, width: int, height: int) -> P:
    return panel.title(title).datasource(METRICS).unit(unit).span(width).height(height)


def graph(
    title: str, unit: str, lines: dict[str, str], stacked: bool = False, link: str | None = None
) -> timeseries.Panel:
    """`lines` holds each query under its legend. Those of histogram buckets show exemplars."""
    panel = _panel(timeseries.Panel(), title, unit, 12, 8).max_data_points(240)
    for index, (legend, text) in enumerate(lines.items()):
        query = _query(index, text).range().legend_format(legend)
        panel.with_target(query.exemplar("_bucket" in text and index == 0))
    if stacked:
        panel.fill_opacity(60).stacking(common.StackingConfig().mode(style.StackingMode.NORMAL))
    if link:
        panel.data_links([_link(link, "__field.labels")])
    legend_options = common.VizLegendOptions().show_legend(True)
    return panel.legend(legend_options).tooltip(
        common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI)
    )


def number(title: str, unit: str, text: str) -> stats.Panel:
    return (
        _panel(stats.Panel(), title, unit, 6, 4)
        .with_target(_query(0, text).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_mode(style.BigValueColorMode.NONE)
        .graph_mode(style.BigValueGraphMode.NONE)
    )


def table(title: str, columns: dict[str, tuple[str, str]], width: int = 12) -> tables.Panel:
    """`columns` holds a unit and a query under each heading. Jobs, ranks and nodes are links."""
    panel = _panel(tables.Panel(), title, "none", width, 8).no_value("None")
    for index, (heading, (unit, text)) in enumerate(columns.items()):
        query = _query(index, text).instant().format(PromQueryFormat.TABLE)
        field = "Value" if len(columns) == 1 else f"Value #{query.build().ref_id}"
        panel.with_target(query).override_by_name(field, _set(displayName=heading, unit=unit))
    for column, heading in _HEADINGS.items():
        links = [_link(column, "__data.fields").build()] if column in _LINKS else []
        panel.override_by_name(column, _set(displayName=heading, links=links))
    for name, options in (("merge", {}), ("organize", {"excludeByName": {"Time": True}})):
        panel.with_transformation(model.DataTransformerConfig(id_val=name, options=options))
    return panel


def _set(**properties: Any) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(name, value) for name, value in properties.items()]


def rank_map(title: str, text: str) -> heatmap.Panel:
    """A row for each rank, of a share."""
    colors = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Blues")
    return (
        _panel(heatmap.Panel(), title, "none", 24, 10)
        .max_data_points(120)
        .with_target(_query(0, text).range().legend_format(f"{{{{{RANK}}}}}"))
        .calculate(False)
        .rows_frame(heatmap.RowsHeatmapOptions().layout(style.HeatmapCellLayout.UNKNOWN))
        .color(colors.steps(64).min(0))
        .cell_gap(0)
        .cell_values(heatmap.CellValues().unit("percentunit"))
        .y_axis(heatmap.YAxisConfig().axis_label("Rank"))
        .tooltip(heatmap.HeatmapTooltip().mode(style.TooltipDisplayMode.SINGLE))
        .show_legend()
    )


class _EventQuery(Builder[Dataquery]):
    """The SDK has no builder for VictoriaLogs."""

    def __init__(self, text: str) -> None:
        self._fields = {"refId": "A", "expr": text, "queryType": "instant", "maxLines": 200}

    def build(self) -> Dataquery:
        return UnknownDataquery({**self._fields, "datasource": EVENTS})


def events(text: str) -> logs.Panel:
    return (
        logs.Panel()
        .title("Events")
        .datasource(EVENTS)
        .with_target(_EventQuery(text))
        .span(24)
        .height(9)
        .show_time(True)
        .wrap_log_message(True)
        .enable_log_details(True)
    )
