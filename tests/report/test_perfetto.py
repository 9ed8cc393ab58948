from collections import defaultdict

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from tests.support import cli, recorded, sample


def slices(folder, tmp_path, *flags):
    """As Perfetto pairs them: by time, an end closes the last begin of its track."""
    cli("report", folder, "--perfetto", tmp_path / "trace", *flags)
    packets = Trace.FromString((tmp_path / "trace").read_bytes()).packet
    tracks = {p.track_descriptor.uuid: p.track_descriptor for p in packets}
    stacks, found = defaultdict(list), []
    for packet in sorted(packets, key=lambda packet: packet.timestamp):
        event = packet.track_event
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stacks[event.track_uuid].append((event.name, packet.timestamp))
        elif event.type == TrackEvent.TYPE_SLICE_END:
            process = tracks[tracks[event.track_uuid].parent_uuid].process.process_name
            found.append(
                (int(process.split()[1]), *stacks[event.track_uuid].pop(), packet.timestamp)
            )
    assert not any(stacks.values())
    return sorted(found)


def expected(spans):
    plain = (x for x in spans if x.name not in ("training.activity", "training.step.continued"))
    return sorted((span.rank, span.name, span.start, span.end) for span in plain)


def test_every_span_of_a_real_capture_is_a_slice_to_the_nanosecond(tmp_path):
    cli("import", sample("torch-npu-2rank-level1"), "--out", tmp_path / "out")
    assert slices(tmp_path / "out", tmp_path) == expected(recorded(tmp_path / "out").spans)


def test_one_step_comes_whole_though_it_continues_in_other_traces(tmp_path):
    cli("simulate", "--ranks", 2, "--steps", 3, "--kernels", 30_000, "--out", tmp_path / "out")
    spans = recorded(tmp_path / "out").spans
    traces = {span.trace for span in spans if span.attributes.get("training.step.number") == 2}
    wanted = expected(span for span in spans if span.trace in traces)
    assert len(wanted) > 60_000
    assert slices(tmp_path / "out", tmp_path, "--step", 2) == wanted


def test_a_step_that_was_not_traced_is_said_and_leaves_no_file(runs, tmp_path):
    done = cli("report", runs / "healthy", "--perfetto", tmp_path / "trace", "--step", 17, status=2)
    assert "no trace of step 17" in done.stderr
    assert not (tmp_path / "trace").exists()
