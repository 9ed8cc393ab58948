import os
import pickle
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_ascend.probe.ring import HEAD, HEADER_BYTES, RingReader, RingWriter

DROPS = 16


def ring(folder, capacity=256):
    path = str(folder / "a.ring")
    return RingWriter(path, capacity), RingReader(path)


@given(st.lists(st.none() | st.tuples(st.integers(1, 255), st.binary(max_size=300)), max_size=60))
def test_each_frame_arrives_in_order_or_is_counted(tmp_path_factory, actions):
    writer, reader = ring(tmp_path_factory.mktemp("ring"))
    accepted, received = [], []
    for frame in [*actions, None]:
        if frame is None:
            received += reader.read()
            reader.release()
            continue
        promised, before = writer.fits(len(frame[1])), writer.words[DROPS]
        writer.write(*frame, DROPS)
        if writer.words[DROPS] == before:
            accepted.append(frame)
        else:
            assert not promised
    assert received == accepted
    assert len(received) + reader.words[DROPS] == sum(frame is not None for frame in actions)


def test_a_torn_frame_waits_until_it_is_whole(tmp_path):
    writer, reader = ring(tmp_path)
    writer.write(1, b"first", DROPS)
    writer.write(1, b"second", DROPS)
    with open(tmp_path / "a.ring", "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"\0", HEADER_BYTES + 24)
        assert reader.read() == [(1, b"first")]
        os.pwrite(file.fileno(), b"s", HEADER_BYTES + 24)
    assert (reader.read(), reader.corrupt) == ([(1, b"second")], 0)


def test_a_frame_of_the_lap_before_is_not_read_again(tmp_path):
    writer, reader = ring(tmp_path, capacity=32)
    for _ in range(2):
        writer.write(1, b"old", DROPS)
    assert len(reader.read()) == 2
    writer.words[HEAD] += 16
    assert reader.read() == []


@given(st.binary(min_size=256, max_size=256), st.integers(1, 2**40))
def test_overwritten_memory_is_counted_and_passed(tmp_path_factory, noise, head):
    folder = tmp_path_factory.mktemp("ring")
    writer, reader = ring(folder)
    with open(folder / "a.ring", "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"\xff" + noise[1:], HEADER_BYTES)
    writer.words[HEAD] = head * 8
    assert (reader.read(), reader.read(), reader.corrupt) == ([], [], 1)
    assert reader.position == head * 8


def test_a_successor_rereads_only_what_was_read_after_the_last_save(tmp_path):
    writer, reader = ring(tmp_path)
    writer.write(1, b"saved", DROPS)
    reader.read()
    saved = pickle.dumps(reader)
    writer.write(1, b"unsaved", DROPS)
    reader.read()
    assert pickle.loads(saved).read() == [(1, b"unsaved")]


def test_threads_lose_no_frame(tmp_path):
    writer, reader = ring(tmp_path, 1 << 22)

    def write(kind):
        for number in range(20_000):
            writer.write(kind, b"%d" % number, DROPS)

    threads = [threading.Thread(target=write, args=(kind,)) for kind in (1, 2, 3, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    frames = reader.read()
    assert len(set(frames)) == len(frames) == 80_000
    for kind in (1, 2, 3, 4):
        assert [int(body) for k, body in frames if k == kind] == list(range(20_000))


def test_only_its_user_can_open_it_and_a_failure_leaves_nothing(tmp_path):
    ring(tmp_path)
    assert (tmp_path / "a.ring").stat().st_mode & 0o777 == 0o600
    with pytest.raises(OSError):
        RingWriter(str(tmp_path / "b.ring"), 1 << 60)
    assert os.listdir(tmp_path) == ["a.ring"]
