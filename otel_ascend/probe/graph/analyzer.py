"""GE's Analyzer, for graph compilers and converters written in Python."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from otel_ascend.probe.graph.failures import current_line, tell
from otel_ascend.probe.graph.ge_file import FILE_NAME, GraphStage, failure_of
from otel_ascend.probe.guard import guarded

__all__ = ["GraphAnalyzer", "GraphStage"]

Tensors = Iterable[Mapping[str, Any]]


def _numbered(role: str, tensors: Tensors) -> dict[str, Any]:
    return {
        f"{role}{slot}": {
            "data_type": str(tensor["data_type"]),
            "layout": str(tensor.get("layout", "ND")),
            "shape": [int(size) for size in tensor["shape"]],
        }
        for slot, tensor in enumerate(tensors)
    }


class GraphAnalyzer:
    """Collects failed operators by session and graph. Any thread may call any method."""

    def __init__(self, folder: str | os.PathLike[str] = ".") -> None:
        self.path = os.path.abspath(os.path.join(folder, FILE_NAME))
        self._lock = threading.Lock()
        self._open: dict[tuple[int, int], dict[str, Any]] = {}
        self._saved: dict[tuple[int, int], dict[str, Any]] = {}

    @property
    def keep_going(self) -> bool:
        """Whether the caller should build the next graph after one has failed."""
        return "ENABLE_NETWORK_ANALYSIS_DEBUG" in os.environ

    def begin_graph(self, session_id: int, graph_id: int) -> None:
        with self._lock:
            self._open.setdefault((int(session_id), int(graph_id)), {})

    def analyze(
        self,
        session_id: int,
        graph_id: int,
        stage: GraphStage,
        *,
        name: str,
        type: str,
        reason: str,
        inputs: Tensors = (),
        outputs: Tensors = (),
    ) -> None:
        """Notes a failed operator. Each tensor has `data_type`, `shape` and maybe `layout`."""
        entry = {
            "error_type": GraphStage(stage).value,
            "name": str(name),
            "type": str(type),
            "reason": str(reason),
            **_numbered("input", inputs),
            **_numbered("output", outputs),
        }
        with self._lock:
            self._graph(session_id, graph_id)[json.dumps(entry)] = entry
        failure = failure_of(int(session_id), int(graph_id), entry)
        guarded(tell)(failure._replace(line=current_line()), failure)

    def failures(self, session_id: int, graph_id: int) -> list[dict[str, Any]]:
        with self._lock:
            return list(map(json.loads, self._graph(session_id, graph_id)))

    def save(self, session_id: int, graph_id: int) -> None:
        """Afterwards the file holds each graph saved so far, once. With no failure, it is gone."""
        with self._lock:
            self._saved[int(session_id), int(graph_id)] = dict(self._graph(session_id, graph_id))
            documents = [
                {"session_id": session, "graph_id": graph, "op": list(entries.values())}
                for (session, graph), entries in self._saved.items()
                if entries
            ]
            if documents:
                self._write(
                    "".join(json.dumps(x, indent=4, sort_keys=True) + "\n" for x in documents)
                )
            elif os.path.exists(self.path):
                os.remove(self.path)

    def end_graph(self, session_id: int, graph_id: int) -> None:
        with self._lock:
            self._open.pop((session_id, graph_id), None)

    def end_session(self, session_id: int) -> None:
        with self._lock:
            self._open = {key: graph for key, graph in self._open.items() if key[0] != session_id}

    def close(self) -> None:
        with self._lock:
            self._open.clear()

    def _graph(self, session_id: int, graph_id: int) -> dict[str, Any]:
        if (session_id, graph_id) not in self._open:
            raise LookupError(f"call begin_graph({session_id}, {graph_id}) first")
        return self._open[session_id, graph_id]

    def _write(self, text: str) -> None:
        draft = f"{self.path}.{os.getpid()}.{id(self)}"
        with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o640)) as file:
            file.write(text)
        os.replace(draft, self.path)
