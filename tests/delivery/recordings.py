"""Small recordings with known content, for tests of the sender alone."""

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_ascend.otlp.endpoints import load_endpoints
from otel_ascend.otlp.segments import SIGNALS, segment_path
from otel_ascend.otlp.sender import Sender


def frame(signal, *names):
    items = [{"name": name} for name in names]
    if signal == "traces":
        request = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": items}]}])
    elif signal == "metrics":
        metrics = [item | {"gauge": {"data_points": [{"as_double": 1}]}} for item in items]
        request = ExportMetricsServiceRequest(
            resource_metrics=[{"scope_metrics": [{"metrics": metrics}]}]
        )
    else:
        logs = [{"event_name": name} for name in names]
        request = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": logs}]}])
    return request.SerializeToString()


def append(folder, signal, *names, segment=1):
    body = frame(signal, *names)
    with segment_path(folder, signal, segment).open("ab") as file:
        file.write(len(body).to_bytes(4, "big") + body)


def append_each_signal(folder):
    for signal in SIGNALS:
        append(folder, signal, signal)


def names(backend):
    signals = backend.signals
    return [item.name for item in (*signals.spans, *signals.points, *signals.events)]


def started(folder, env, **options):
    sender = Sender(folder, load_endpoints(env), **options)
    sender.start()
    return sender


def deliver(folder, env):
    return started(folder, env).finish(None)
