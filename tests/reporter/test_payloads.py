"""Properties of the payload parsers: no split changes what they give, and no input breaks them."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.reporter.calls import Rank, hwts, training_trace

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
TAGS = (
    *("framework", "task_desc_info", "graph_desc_info", "point", "hash_dic"),
    *("hwts", "training_trace", "ts_track"),
)
words = st.text(st.characters(categories=("L", "N"), include_characters="/-_.:"), min_size=1)
names = st.lists(words, min_size=1, max_size=3).map(" ".join)
tasks = st.dictionaries(st.tuples(st.integers(0, 600), st.integers(0, 20_000)), names, min_size=1)


def pieces(data, payload):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(payload)), max_size=12)))
    return [payload[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@seeded
@given(tasks, st.sampled_from(["framework", "task_desc_info"]), st.booleans(), st.data())
def test_streams_may_be_split_anywhere_and_interleaved(named, tag, eager, data):
    form = "{} {}_{};" if tag == "framework" else "{0} 1 {2} {1}\n"
    text = "".join(form.format(name, *ids) for ids, name in named.items())
    log = b"".join(hwts(*ids, 100 * n, 101 * n) for n, ids in enumerate(named, 1))
    marks = training_trace((1, 1), (2, 2), (255, 10**6))
    streams = {tag: text.encode(), "hwts": log, "training_trace": marks}
    waiting = {stream: pieces(data, payload) for stream, payload in streams.items()}
    rank = Rank(eager)
    for stream in data.draw(st.permutations([s for s, parts in waiting.items() for _ in parts])):
        rank.report(stream, waiting[stream].pop(0))
    assert [(op.name, step, duration) for op, step, duration in rank.finish().kernels] == [
        (name, 1, 10 * n) for n, name in enumerate(named.values(), 1)
    ]
    assert rank.dropped == 0


@st.composite
def damaged(draw):
    """Random bytes seldom get past a parser's first check, so these begin as good payloads."""
    marks = training_trace((1, 5), (3, 6), (4, 7), (2, 8), (255, 9))
    good = (hwts(1, 9, 5, 6), marks, b"\x5a\x5a\x15" + bytes(253), b"Name 1 9 1\n", b"3 N\n4:N\n")
    payload = bytearray(draw(st.sampled_from(good)))
    for place in draw(st.lists(st.integers(0, len(payload) - 1), max_size=6)):
        payload[place] = draw(st.integers(0, 255))
    return bytes(payload)


@settings(seeded, max_examples=100)
@given(st.lists(st.tuples(st.sampled_from(TAGS), st.binary() | damaged())), st.booleans())
def test_junk_never_costs_what_was_good(calls, eager):
    rank = Rank(eager)
    rank.report("framework", b"Good 4000000_4000000000;")
    rank.tasks((4_000_000, 4_000_000_000, 10, 15))
    for call in calls:
        rank.report(*call)
    assert rank.finish().names.count("Good") == 1


def test_an_entry_that_never_ends_is_given_up():
    rank = Rank()
    for _ in range(5):
        rank.report("framework", b"x" * 250_000)
    rank.report("framework", b"A 7;")
    rank.tasks((1, 7, 10, 15))
    assert (rank.finish().names, rank.dropped) == (["A"], 1)
