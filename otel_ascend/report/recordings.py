"""Opens the node recordings that make up one job."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from otel_ascend.errors import say
from otel_ascend.otlp.documents import read_document
from otel_ascend.otlp.manifest import Manifest, node_folders, read_manifest
from otel_ascend.otlp.summary import SUMMARY_FILE, Summary
from otel_ascend.otlp.tables import Table, read_rows

_SAME_TIME_NS = 60 * 10**9  # allows for clocks that differ


class Node(NamedTuple):
    folder: Path
    manifest: Manifest
    summary: Summary

    @property
    def ranks(self) -> set[int]:
        return {origin.rank for origin in self.summary.origins if origin.rank is not None}

    def rows(self, table: Table, newest_first: bool = False) -> Iterator[NDArray[Any]]:
        return read_rows(self.folder, table, newest_first)


def _times(nodes: Iterable[Node]) -> list[int]:
    spans = ((each.first_ns, each.last_ns) for node in nodes for each in node.summary.origins)
    return [time_ns for span in spans for time_ns in span if time_ns]


def _newest_job(nodes: list[Node]) -> set[str]:
    """Nodes may disagree on the run id. Other ranks that ran at the same time are the same job."""
    runs = defaultdict(list)
    for node in reversed(nodes):
        runs[node.manifest.run_id].append(node)
    job, ranks, first, last = set[str](), set[int](), math.inf, -math.inf
    for run, members in runs.items():
        own, times = set().union(*(node.ranks for node in members)), _times(members)
        apart = bool(times) and first < math.inf
        apart = apart and max(min(times) - last, first - max(times)) > _SAME_TIME_NS
        if not (apart or own & ranks):
            job.add(run)
            ranks |= own
            first, last = min([first, *times]), max([last, *times])
    return job


def _without_copies(nodes: list[Node]) -> list[Node]:
    """An imported rank's id comes from its files, so importing them again gives the same one."""
    seen, copies = set[str](), set[Path]()
    for node in sorted(nodes, key=lambda x: (-len(x.summary.origins), -x.manifest.started_ns)):
        if node.manifest.source == "imported":
            ids = {x.instance.partition("-")[0] for x in node.summary.origins if x.rank is not None}
            if ids and ids <= seen:
                copies.add(node.folder)
            seen |= ids
    return [node for node in nodes if node.folder not in copies]


def open_nodes(path: Path) -> list[Node]:
    """Those of the newest job, oldest first."""
    nodes = [
        Node(folder, read_manifest(folder), read_document(folder / SUMMARY_FILE, Summary))
        for folder in node_folders(path)
    ]
    job = _newest_job(nodes)
    if other := next((node for node in nodes if node.manifest.run_id not in job), None):
        say(
            f"{path} holds several runs; this is the newest. "
            f"Name another's folder, as {other.folder}"
        )
    return _without_copies([node for node in nodes if node.manifest.run_id in job])
