"""`run` as a launcher. The jobs mark their own steps, so they start in an instant."""

import os
import pty
import random
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import (
    CLI,
    TORCH_PYTHON,
    cli,
    environment,
    observe,
    recorded,
    script,
    wait_until,
)

PACED = """
    import os, sys, otel_ascend
    print(os.getpid(), os.environ["OTEL_ASCEND_SESSION"], flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            with otel_ascend.step(), otel_ascend.span("work"):
                pass
        print("done", flush=True)
"""
COUNTING = """
    import signal, sys, time
    seen = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: seen.append(number))
    print("ready", flush=True)
    while not seen:
        time.sleep(0.01)
    time.sleep(0.5)
    print("got", seen)
    sys.exit(7)
"""


def start(folder, source, *flags):
    return subprocess.Popen(
        [CLI, "run", "--out", folder / "out", *flags, "--", TORCH_PYTHON, script(folder, source)],
        env=environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def advance(run, steps):
    print(steps, file=run.stdin, flush=True)
    assert run.stdout.readline() == "done\n"


def agent_of(run):
    def find():
        for child in psutil.Process(run.pid).children():
            try:
                if "otel_ascend.cli.agent" in " ".join(child.cmdline()):
                    return child
            except psutil.Error:
                continue
        return None

    return wait_until(find)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_streams_descriptors_and_status_pass_through(tmp_path):
    reading, writing = os.pipe()
    command = f"cat; echo err >&2; echo extra >/dev/fd/{writing}; exit 42"
    done, _ = observe(tmp_path, "sh", "-c", command, input="in\n", status=42, pass_fds=[writing])
    assert (done.stdout, done.stderr.splitlines()[0]) == ("in\n", "err")
    assert os.read(reading, 99) == b"extra\n"


@pytest.mark.parametrize("name", ["TERM", "KILL", "SEGV", "INT", "PIPE"])
def test_a_job_that_dies_of_a_signal_ends_us_the_same_way(tmp_path, name):
    done, _ = observe(tmp_path, "sh", "-c", f"kill -{name} $$", status=None)
    assert done.returncode == -signal.Signals[f"SIG{name}"]


def test_the_job_starts_with_the_signal_state_it_would_have_had(tmp_path):
    command = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]
    alone = subprocess.run(["nohup", *command], capture_output=True, text=True)
    observed = subprocess.run(
        ["nohup", CLI, "run", "--out", tmp_path, "--", *command], capture_output=True, text=True
    )
    assert observed.stdout == alone.stdout != ""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_exactly_once(tmp_path, send, number):
    run = start(tmp_path, COUNTING)
    assert run.stdout.readline() == "ready\n"
    send(run.pid, number)
    assert (run.communicate()[0], run.returncode) == (f"got [{int(number)}]\n", 7)


def test_pdb_and_ctrl_c_work_on_a_terminal(tmp_path):
    job = script(tmp_path, "\n    answer = 6 * 7\n    breakpoint()" + COUNTING)
    pid, terminal = pty.fork()
    if pid == 0:
        words = [CLI, "run", "--out", str(tmp_path / "out"), "--", sys.executable, str(job)]
        os.execve(CLI, words, environment())
    screen = b""
    for expected, keys in [(b"(Pdb)", b"p answer\n"), (b"42", b"c\n"), (b"ready", b"\x03")]:
        while expected not in screen:
            screen += os.read(terminal, 4096)
        screen = b""
        os.write(terminal, keys)
    while b"Recording" not in screen:
        screen += os.read(terminal, 4096)
    assert b"got [2]" in screen
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7


def test_killing_the_agent_at_any_moment_loses_and_doubles_nothing(tmp_path):
    run, chance = start(tmp_path, PACED, "--trace", "all"), random.Random(1)
    session = Path(run.stdout.readline().split()[1])
    for _ in range(5):
        advance(run, 400)
        agent = agent_of(run)
        with pytest.raises(psutil.TimeoutExpired):
            agent.wait(chance.uniform(0, 1.8))
        advance(run, 400)
        agent.kill()
        wait_until(lambda agent=agent: is_gone(agent))
    _, errors = run.communicate()
    signals = recorded(tmp_path / "out")
    assert run.returncode == 0
    assert errors.count("a new one takes over") == 1
    numbers = [span.attributes["training.step.number"] for span in signals.named("training.step")]
    assert sorted(numbers) == list(range(1, 4001))
    assert len(signals.named("work")) == signals.total("training.step.duration") == 4000
    assert (signals.report["steps"], signals.report["dropped"]) == (4000, 0)
    assert not session.exists()


def test_with_the_agent_stopped_the_job_goes_on_and_counts_what_is_lost(tmp_path):
    run = start(tmp_path, PACED)
    run.stdout.readline()
    agent_of(run).suspend()
    advance(run, 60_000)
    run.communicate()
    report = recorded(tmp_path / "out").report
    lost = {loss["what"]: loss["count"] for loss in report["drops"]}
    assert report["steps"] + lost["steps"] == 60_000


def test_a_killed_rank_keeps_its_steps_and_shows_where_it_died(tmp_path):
    source = """
        import os, otel_ascend
        for number in range(1, 100):
            with otel_ascend.step():
                if number == 31:
                    os.kill(os.getpid(), 9)
    """
    _, signals = observe(tmp_path, TORCH_PYTHON, script(tmp_path, source), status=-9)
    last = signals.named("training.step")[-1]
    assert signals.report["steps"] == signals.total("training.step.duration") == 30
    assert (last.attributes["training.step.number"], last.raw.status.code) == (31, 2)


def test_killing_run_itself_leaves_a_recording_and_nothing_else(tmp_path):
    run = start(tmp_path, PACED)
    session = Path(run.stdout.readline().split()[1])
    advance(run, 10)
    agent_of(run)
    family = psutil.Process(run.pid).children(recursive=True)
    run.kill()
    wait_until(lambda: all(map(is_gone, family)))
    assert not session.exists()
    assert recorded(tmp_path / "out").report["steps"] == 10


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["true"], "no Python 3.9 or later loaded the probe"),
        ([TORCH_PYTHON, "-I", "-c", "pass"], "do not use python -I"),
        ([TORCH_PYTHON, "-c", "pass"], "imported neither PyTorch nor MindSpore"),
        ([TORCH_PYTHON, "-c", "import torch"], "no optimizer finished an update"),
    ],
)
def test_a_job_with_no_step_is_told_why(tmp_path, command, cause):
    done, signals = observe(tmp_path, *command)
    assert cause in done.stderr
    assert signals.report["steps"] == 0


def test_a_missing_command_fails_as_in_a_shell(tmp_path):
    done = cli("run", "--", "no-such-program", status=127, cwd=tmp_path)
    assert done.stderr == "otel-ascend: cannot run no-such-program: No such file or directory\n"
    assert not list(tmp_path.rglob("*.json"))


def test_a_wrong_flag_gives_one_line_and_starts_nothing(tmp_path):
    done = cli("run", "--trace", "most", "--", "touch", "started", status=2, cwd=tmp_path)
    assert done.stderr == "otel-ascend: --trace must be one of auto, all, none, not 'most'\n"
    assert not list(tmp_path.iterdir())


def test_the_jobs_modules_do_not_reach_the_agent(tmp_path):
    script(tmp_path, "raise SystemExit('the wrong NumPy')", "numpy.py")
    job = "import otel_ascend\nwith otel_ascend.step(): pass"
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": tmp_path}}
    assert observe(tmp_path, TORCH_PYTHON, "-c", job, **options)[1].report["steps"] == 1


def test_standard_variables_name_the_service_or_turn_us_off(tmp_path):
    job = [TORCH_PYTHON, "-c", "import otel_ascend\nwith otel_ascend.step(): pass"]
    env = {"OTEL_SERVICE_NAME": "llama", "OTEL_RESOURCE_ATTRIBUTES": "team=a%20b"}
    resource = observe(tmp_path, *job, env=env)[1].named("training.step")[0].resource
    assert (resource["service.name"], resource["team"]) == ("llama", "a b")
    off = cli("run", "--out", tmp_path / "off", "--", *job, env={"OTEL_SDK_DISABLED": "TRUE"})
    assert (off.stderr, (tmp_path / "off").exists()) == ("", False)
