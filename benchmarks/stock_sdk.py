"""The yardstick: what the same telemetry costs with the stock OpenTelemetry SDK, in CPU seconds."""

import time

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider


class _Keep(SpanProcessor):
    def __init__(self):
        self.spans = []

    def on_end(self, span):
        self.spans.append(span)


def _tracer():
    provider, kept = TracerProvider(), _Keep()
    provider.add_span_processor(kept)
    return provider.get_tracer("benchmark"), kept.spans


def hand_written():
    """A function that runs a step's four phases with five spans and histograms, and the spans."""
    tracer, kept = _tracer()
    meter = MeterProvider([InMemoryMetricReader()]).get_meter("benchmark")
    names = ("step", "data", "forward", "backward", "optimizer")
    whole, *parts = [(name, meter.create_histogram(name, "s")) for name in names]

    def step(number, phases):
        step_start, result = time.perf_counter(), None
        with tracer.start_as_current_span(whole[0], attributes={"step": number}):
            for (name, histogram), phase in zip(parts, phases, strict=True):
                start = time.perf_counter()
                with tracer.start_as_current_span(name):
                    result = phase(result)
                histogram.record(time.perf_counter() - start)
        whole[1].record(time.perf_counter() - step_start)

    return step, kept


def step_cost(steps=500, rounds=7):
    """Five hand-written spans and five histogram points on the training thread, not exported."""
    (step, kept), phases, costs = hand_written(), [id] * 4, []
    for _ in range(rounds):
        begin = time.process_time()
        for number in range(steps):
            step(number, phases)
        costs.append((time.process_time() - begin) / steps)
        kept.clear()
    return min(costs)


def kernel_cost(kernels=2048, rounds=7):
    """One kernel span, made and encoded in the exporter's batches of 512."""
    tracer, kept = _tracer()
    costs = []
    for _ in range(rounds):
        begin = time.process_time()
        with tracer.start_as_current_span("training.step"):
            for task in range(kernels):
                attributes = {
                    "ascend.task.kind": "compute",
                    "ascend.op.type": "MatMulV2",
                    "ascend.op.name": "aclnnAddmm_MatMulCommon_MatMulV2",
                    "ascend.task.id": task,
                    "ascend.stream.id": 2,
                    "ascend.device.id": 0,
                }
                start = 1_750_000_000_000_000_000 + task * 1000
                span = tracer.start_span("MatMulV2", attributes=attributes, start_time=start)
                span.end(start + 900)
                if len(kept) == 512:
                    encode_spans(kept).SerializeToString()
                    kept.clear()
        costs.append((time.process_time() - begin) / kernels)
        kept.clear()
    return min(costs)
