"""Runs the product as users do, and reads back what it recorded."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_ascend.otlp.segments import read_frames

ROOT = Path(__file__).parent.parent
CLI = str(Path(sys.executable).with_name("otel-ascend"))
TORCH_PYTHON = str(ROOT / ".venv-torch/bin/python")
FRAMEWORKS_PYTHON = str(ROOT / ".venv-frameworks/bin/python")
MINDSPORE_PYTHON = str(ROOT / ".venv-mindspore/bin/python")


def sample(name):
    """A real file from Ascend's tools. They are not part of the project, so the test may skip."""
    path = ROOT.parent / "shared/samples" / name
    if not path.exists():
        pytest.skip(f"no sample {name}")
    return path


def environment(**extra):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    return clean | {"OMP_NUM_THREADS": "1"} | {name: str(value) for name, value in extra.items()}


def cli(*arguments, prefix=(), env=None, status=0, **options):
    """Runs `otel-ascend`. Its exit status must be `status`, unless that is None."""
    done = subprocess.run(
        [*prefix, CLI, *map(str, arguments)],
        env=environment(**env or {}),
        capture_output=True,
        text=True,
        **options,
    )
    assert status in (None, done.returncode), done.stderr
    return done


def as_another_user():
    """A prefix for root's commands. It can still read, as Python may be in root's home."""
    if os.geteuid():
        return []
    reading = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    return ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *reading]


def wait_until(condition, patience=60):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def script(folder, source, name="train.py"):
    path = folder / name
    path.write_text(textwrap.dedent(source))
    return path


def observe(folder, *command, flags=(), **options):
    """Runs a command under `run`, recording into `folder`/out."""
    out = folder / "out"
    return cli("run", "--out", out, *flags, "--", *command, **options), recorded(out)


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    return getattr(value, kind)


def attributes(message):
    return {pair.key: _value(pair.value) for pair in message.attributes}


def _item(raw, resource, **fields):
    rank = resource.get("training.rank")
    return SimpleNamespace(
        raw=raw, resource=resource, rank=rank, attributes=attributes(raw), **fields
    )


@dataclass
class Signals:
    """Spans, metric points and events, decoded from serialised export requests."""

    frames: dict
    folder: Path | None = None

    @cached_property
    def spans(self):
        return [
            _item(
                span,
                resource,
                name=span.name,
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                trace=span.trace_id,
                id=span.span_id,
                parent=span.parent_span_id,
            )
            for frame in self.frames["traces"]
            for group in ExportTraceServiceRequest.FromString(frame).resource_spans
            for resource in [attributes(group.resource)]
            for scope in group.scope_spans
            for span in scope.spans
        ]

    @cached_property
    def points(self):
        """Points that hold a value, oldest first. A histogram's `value` is its count."""
        return [
            _item(
                point,
                resource,
                name=metric.name,
                unit=metric.unit,
                time=point.time_unix_nano,
                value=point.count if kind == "histogram" else point.as_double,
            )
            for frame in self.frames["metrics"]
            for group in ExportMetricsServiceRequest.FromString(frame).resource_metrics
            for resource in [attributes(group.resource)]
            for scope in group.scope_metrics
            for metric in scope.metrics
            for kind in [metric.WhichOneof("data")]
            for point in getattr(metric, kind).data_points
            if not point.flags
        ]

    @cached_property
    def events(self):
        return [
            _item(log, resource, name=log.event_name, body=log.body.string_value)
            for frame in self.frames["logs"]
            for group in ExportLogsServiceRequest.FromString(frame).resource_logs
            for resource in [attributes(group.resource)]
            for scope in group.scope_logs
            for log in scope.log_records
        ]

    @cached_property
    def kernels(self):
        return [span for span in self.spans if "ascend.task.kind" in span.attributes]

    def named(self, name, rank=None):
        found = [span for span in self.spans if span.name == name and rank in (None, span.rank)]
        return sorted(found, key=lambda span: span.start)

    def children(self, parent):
        found = [s for s in self.spans if (s.trace, s.parent) == (parent.trace, parent.id)]
        return sorted(found, key=lambda span: span.start)

    def total(self, name, rank=None, where=None):
        """The sum over a metric's series of each one's last value."""
        last = {
            (point.resource["service.instance.id"], str(point.attributes)): point.value
            for point in self.points
            if point.name == name
            and rank in (None, point.rank)
            and (where or {}).items() <= point.attributes.items()
        }
        return sum(last.values())

    @cached_property
    def report(self):
        return json.loads(cli("report", self.folder, "--json").stdout)

    @cached_property
    def findings(self):
        """All but those that a busy machine can rightly cause in any real job."""
        by_load = ("cpu_contention", "slowdown", "straggler", "communication_bound", "launch_bound")
        return [found for found in self.report["findings"] if found["kind"] not in by_load]


def recorded(folder):
    nodes = [manifest.parent for manifest in sorted(Path(folder).rglob("manifest.json"))]
    frames = {
        signal: [frame for node in nodes for frame, _ in read_frames(node, signal)]
        for signal in ("traces", "metrics", "logs")
    }
    return Signals(frames, Path(folder))
