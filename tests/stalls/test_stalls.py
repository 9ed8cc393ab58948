"""Hangs and crashes of real two-rank jobs. The last rank is always the one at fault."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support import CLI, ROOT, TORCH_PYTHON, environment, observe, recorded, wait_until

JOB = ROOT / "tests/stalls/train.py"


@contextmanager
def running(folder, *arguments, flags=(), **env):
    """Ends the job as a scheduler does."""
    log = folder / f"log-{env.get('RANK')}"
    env = environment(MEET_AT=f"file://{folder}/store", **env)
    line = [CLI, "run", "--run-id", "job", "--out", folder / "out", *flags, "--", TORCH_PYTHON, JOB]
    with log.open("w") as output:
        job = subprocess.Popen([*line, *arguments], env=env, stderr=output, start_new_session=True)
    try:
        yield log
    finally:
        for number in (signal.SIGTERM, signal.SIGCONT):
            os.killpg(job.pid, number)
        job.wait()


def await_hang(log):
    wait_until(lambda: "otel-ascend: hang: " in log.read_text(), 120)


@pytest.mark.parametrize(
    ("arguments", "state", "where"),
    [
        (["read_shard"], "sleeping", "in read_shard"),
        (["read_shard", "worker"], "sleeping", "in read_shard"),
        (["hold_gil"], "holding the GIL", ""),
        (["stop"], "stopped", ""),
        (["skip", "manual"], "sleeping", "in main"),
    ],
)
def test_a_hang_names_the_rank_that_the_others_wait_for(tmp_path, arguments, state, where):
    with running(tmp_path, *arguments, flags=["--hang-after", "2"], FORK=2) as log:
        await_hang(log)
        wait_until(lambda: recorded(tmp_path / "out").named("training.step.open", 0))
    [finding] = recorded(tmp_path / "out").findings
    assert (finding["kind"], finding["rank"], finding["step"]) == ("hang", 1, 20)
    assert finding["evidence"]["training.process.state"] == state
    assert (finding["where"] or "").endswith(where)
    assert "rank 0" in finding["evidence"]["training.hang.stacks"]
    assert log.read_text().count("otel-ascend: hang: ") == 1


def test_an_agent_that_sees_a_waiter_blames_nobody_and_report_names_the_rank(tmp_path):
    options = {"flags": ["--hang-after", "2"], "WORLD_SIZE": 2}
    with (
        running(tmp_path, "read_shard", RANK=0, **options) as waiting,
        running(tmp_path, "read_shard", RANK=1, **options) as stuck,
    ):
        await_hang(waiting)
        await_hang(stuck)
    assert "for another node" in waiting.read_text()
    assert [(x["kind"], x["rank"]) for x in recorded(tmp_path / "out").findings] == [("hang", 1)]


def test_a_hang_is_found_unasked_and_clears_when_the_job_goes_on(tmp_path):
    _, signals = observe(tmp_path, TORCH_PYTHON, JOB, "read_shard", env={"PAUSE": 15})
    events = [event.attributes for event in signals.events if event.name == "training.finding"]
    hangs = [x["training.finding.state"] for x in events if x["training.finding.kind"] == "hang"]
    assert hangs == ["raised", "cleared"]


@pytest.mark.parametrize(
    ("fault", "key", "value"),
    [
        ("fail", "exception.type", "ValueError"),
        ("segfault", "training.crash.signal", "SIGSEGV"),
        ("kill", "training.crash.signal", "SIGKILL"),
    ],
)
def test_a_crash_names_the_first_rank_to_fail(tmp_path, fault, key, value):
    env = {"FORK": 2, "MEET_AT": f"file://{tmp_path}/store", "SAMPLE": "private-text"}
    _, signals = observe(tmp_path, TORCH_PYTHON, JOB, fault, env=env, status=1)
    [finding] = signals.findings
    assert (finding["kind"], finding["rank"], finding["step"]) == ("crash", 1, 20)
    assert finding["evidence"][key] == value
    assert not any(b"private-text" in frame for frame in signals.frames["logs"])


def test_a_device_s_error_codes_and_lack_of_memory_are_told(tmp_path):
    message = "NPU out of memory. Tried to allocate 2.00 GiB. error code is 207001 EL0004: [PID: 7]"
    job = f"import otel_ascend\nwith otel_ascend.step(): raise RuntimeError({message!r})"
    _, signals = observe(tmp_path, TORCH_PYTHON, "-c", job, status=1)
    [event] = [each.attributes for each in signals.events if each.name == "training.finding"]
    assert event["training.crash.cause"] == "device_oom"
    assert set(event["ascend.cann.error.codes"].split(",")) == {"207001", "EL0004"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_job_that_is_told_to_stop_has_not_crashed(tmp_path, number):
    stopped = f"os.killpg(0, {int(number)}); time.sleep(9)"
    job = f"import os, time, otel_ascend\nwith otel_ascend.step(): {stopped}"
    _, signals = observe(tmp_path, TORCH_PYTHON, "-c", job, status=-number, start_new_session=True)
    assert signals.report["findings"] == []
