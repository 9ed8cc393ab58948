"""Opens the node recordings that make up one job."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from otel_ascend.errors import say
from otel_ascend.otlp.documents import read_document
from otel_ascend.otlp.manifest import Manifest, node_folders, read_manifest
from otel_ascend.otlp.summary import SUMMARY_FILE, Summary
from otel_ascend.otlp.tables import Table, read_rows


class Node(NamedTuple):
    folder: Path
    manifest: Manifest
    summary: Summary

    def rows(self, table: Table, newest_first: bool = False) -> Iterator[NDArray[Any]]:
        return read_rows(self.folder, table, newest_first)


def open_nodes(path: Path) -> list[Node]:
    """Oldest first. Of different runs that have the same ranks, only the newest is the job."""
    nodes = [
        Node(folder, read_manifest(folder), read_document(folder / SUMMARY_FILE, Summary))
        for folder in node_folders(path)
    ]
    run_of_rank: dict[int | None, str] = {}
    older: set[str] = set()
    for node in reversed(nodes):
        run = node.manifest.run_id
        ranks = {origin.rank for origin in node.summary.origins} - {None}
        if any(run_of_rank.get(rank, run) != run for rank in ranks):
            older.add(run)
        else:
            run_of_rank |= dict.fromkeys(ranks, run)
    if older:
        example = next(node.folder for node in nodes if node.manifest.run_id in older)
        say(f"{path} holds several runs; this is the newest. Name another's folder, as {example}")
    return [node for node in nodes if node.manifest.run_id not in older]
