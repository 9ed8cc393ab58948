"""Asks the stores what Grafana would ask them for a dashboard."""

import json
import re
import time

from tests.stack.programs import CONFIG

DASHBOARDS = {
    path.stem: json.loads(path.read_text())
    for path in sorted((CONFIG / "grafana/dashboards").glob("*.json"))
}
_EXPORT_SECONDS = 10


def filled(text, **variables):
    def value(match):
        found = variables[match[1] or match[2]]
        return json.dumps(found) if match[2] else found

    return re.sub(r"\$(\w+)|\$\{(\w+):doublequote\}", value, text)


def ask(stack, panel, target, seconds=3600, **variables):
    """The series or events of one query, over the last `seconds`."""
    if target["datasource"]["type"] != "prometheus":
        return stack.events(f"{filled(target['expr'], **variables)} | limit {target['maxLines']}")
    step = max(seconds // panel.get("maxDataPoints", seconds), _EXPORT_SECONDS)
    window = max(step + _EXPORT_SECONDS, 4 * _EXPORT_SECONDS)
    spans = {"__range": f"{seconds}s", "__rate_interval": f"{window}s"}
    query = filled(target["expr"], **variables, **spans)
    if target["instant"]:
        return stack.query(query)
    now = time.time()
    fields = {"query": query, "start": now - seconds, "end": now, "step": step}
    return stack.get("prometheus", "/api/v1/query_range", **fields).json()["data"]["result"]


def choices(stack, variable, **variables):
    """What a dashboard's drop-down list offers."""
    series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    fields = {"match[]": filled(series, **variables)}
    return stack.get("prometheus", f"/api/v1/label/{label}/values", **fields).json()["data"]
