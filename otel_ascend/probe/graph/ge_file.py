"""ge_check_op.json: JSON documents back to back, in which later ones repeat earlier entries."""

from __future__ import annotations

import enum
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from otel_ascend.probe.graph.failures import Failure

FILE_NAME = "ge_check_op.json"
_SPACE = re.compile(r"\s*")


class GraphStage(enum.Enum):
    """Each value is the file's `error_type`, spelt as GE spells it."""

    PARSER = "paser_error"
    INFER_SHAPE = "infer_shape_error"
    CHECK_SUPPORT = "check_support_error"
    GRAPH_OPTIMIZE = "graph_optimize_error"
    GRAPH_PARTITION = "graph_partion_error"
    GRAPH_BUILDER = "graph_builder_error"


_STAGES = {stage.value: stage.name.lower() for stage in GraphStage}


def _tensors(entry: Mapping[str, Any], role: str) -> tuple[str, ...]:
    slots = sorted(int(key[len(role) :]) for key in entry if re.fullmatch(rf"{role}\d+", key))
    tensors = (entry[f"{role}{slot}"] for slot in slots)
    return tuple(f"{x.get('data_type')} {x.get('layout')} {x.get('shape') or []}" for x in tensors)


def failure_of(session_id: int, graph_id: int, entry: Mapping[str, Any]) -> Failure:
    error = str(entry["error_type"])
    return Failure(
        _STAGES.get(error, error.removesuffix("_error")),
        str(entry.get("reason", "")),
        str(entry["name"]),
        str(entry["type"]),
        session_id,
        graph_id,
        _tensors(entry, "input"),
        _tensors(entry, "output"),
    )


def read_failures(content: bytes) -> Iterator[Failure]:
    """With repeats. It raises JSONDecodeError where the file breaks off."""
    text, at = content.decode(json.detect_encoding(content), "replace"), 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        document, at = json.JSONDecoder().raw_decode(text, at)
        for entry in document["op"] or ():
            yield failure_of(int(document["session_id"]), int(document["graph_id"]), entry)
