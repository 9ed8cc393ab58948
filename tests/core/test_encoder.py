"""The bulk encoder against its oracle: the same spans made by the SDK."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans as sdk_encode
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator

from otel_ascend.otlp.envelope import MAX_PIECE_BYTES
from otel_ascend.otlp.spans import SpanIds, encode_spans
from otel_ascend.records import Kernels, Label, Operator, Origin, Ranges
from tests.support import cli, recorded

text = st.text(st.characters(codec="utf-8"), min_size=1, max_size=200)
values = {
    "shape": text,
    "dynamic": st.booleans(),
    "blocks": st.integers(-(2**63), 2**63 - 1),
    "clock": st.floats(1),
}
pairs = st.fixed_dictionaries({}, optional=values).map(lambda chosen: tuple(chosen.items()))
operator = st.builds(Operator, text, text | st.just(""), st.booleans(), pairs)
an_id = st.integers(1, 2**64 - 1)
time = st.integers(1, 2**63 - 1)
row = st.fixed_dictionaries(
    {
        "label": st.integers(0, 3),
        **dict.fromkeys(["high", "low", "span", "parent"], an_id),
        **dict.fromkeys(["start", "end"], time),
        "ascend.task.id": st.integers(-1, 300) | time,
        "ascend.stream.id": st.integers(-1, 2),
        "ratio": st.floats(),
    }
)
COLUMNS = {"ascend.task.id": np.int64, "ascend.stream.id": np.int64, "ratio": np.float64}


class Given(IdGenerator):
    def generate_trace_id(self):
        return self.row["high"] << 64 | self.row["low"]

    def generate_span_id(self):
        return self.row["span"]


IDS = Given()
TRACER = TracerProvider(id_generator=IDS).get_tracer("oracle")


def column(rows, name, kind=np.int64):
    return np.array([row[name] for row in rows], kind)


def context(row):
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    return trace.SpanContext(row["high"] << 64 | row["low"], row["parent"], False, sampled)


def comparable(spans):
    for span in spans:
        span.attributes.sort(key=lambda pair: pair.key)
    return sorted(span.SerializeToString() for span in spans)


def ours(pieces):
    return comparable([s for piece, _ in pieces for s in ScopeSpans.FromString(bytes(piece)).spans])


def theirs(spans):
    return comparable(sdk_encode(spans).resource_spans[0].scope_spans[0].spans)


def batch_of(kind, labels, rows, columns):
    label, start, end = (column(rows, name) for name in ("label", "start", "end"))
    return kind(Origin("x"), labels, label, label, start, end, columns)


@given(st.lists(operator, min_size=4, max_size=4), st.lists(row, min_size=1, max_size=12))
def test_kernels_decode_to_what_the_sdk_gives(operators, rows):
    expected = []
    for IDS.row in rows:
        row, op = IDS.row, operators[IDS.row["label"]]
        attributes = {
            "ascend.task.kind": "communication" if op.communication else "compute",
            "ascend.op.type": op.type,
            **({"ascend.op.name": op.name} if op.name else {}),
            **dict(op.attributes),
            **{
                name: row[name] for name in ("ascend.task.id", "ascend.stream.id") if row[name] >= 0
            },
            **({} if math.isnan(row["ratio"]) else {"ratio": row["ratio"]}),
        }
        parent = trace.set_span_in_context(trace.NonRecordingSpan(context(row)))
        span = TRACER.start_span(op.type, parent, attributes=attributes, start_time=row["start"])
        span.end(row["end"])
        expected.append(span)

    columns = {name: column(rows, name, kind) for name, kind in COLUMNS.items()}
    ids = SpanIds(*(column(rows, name, np.uint64) for name in ("high", "low", "span", "parent")))
    assert ours(encode_spans(batch_of(Kernels, operators, rows, columns), ids)) == theirs(expected)


@given(st.lists(text, min_size=4, max_size=4), st.lists(row, min_size=1, max_size=4), text)
def test_failed_roots_with_links_decode_to_what_the_sdk_gives(names, rows, error):
    expected = []
    for IDS.row in rows:
        row = IDS.row
        links = [trace.Link(context(row))]
        span = TRACER.start_span(names[row["label"]], links=links, start_time=row["start"])
        span.set_status(trace.StatusCode.ERROR, error)
        span.end(row["end"])
        expected.append(span)

    high, low, span, parent = (
        column(rows, n, np.uint64) for n in ("high", "low", "span", "parent")
    )
    roots = batch_of(Ranges, [Label(name) for name in names], rows, {})
    ids = SpanIds(high, low, span, link=(high, low, parent))
    assert ours(encode_spans(roots, ids, error)) == theirs(expected)


def test_a_large_batch_comes_in_bounded_pieces_with_each_span_once():
    count = 30_000
    labels = [Operator("Add", "\udcff" + "x" * 10**6), Operator("Mul")]
    number = np.arange(1, count + 1)
    kernels = Kernels(Origin("x"), labels, np.minimum(number % 100, 1), number, number, number + 1)
    pieces = list(encode_spans(kernels, SpanIds(*[number.astype(np.uint64)] * 4)))
    decoded = [ScopeSpans.FromString(bytes(piece)).spans for piece, _ in pieces]
    assert max(len(piece) for piece, _ in pieces) <= MAX_PIECE_BYTES
    assert [len(spans) for spans in decoded] == [items for _, items in pieces]
    assert [s.start_time_unix_nano for spans in decoded for s in spans] == number.tolist()


def test_a_limit_on_attribute_values_cuts_kernel_names(tmp_path):
    limit = {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": 12}
    cli("simulate", "--ranks", 1, "--steps", 1, "--out", tmp_path, env=limit)
    assert max(len(span.attributes["ascend.op.name"]) for span in recorded(tmp_path).kernels) == 12
