import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support import CLI, cli, environment, script, wait_until

WAITS = """
    import sys, otel_ascend
    for _ in range(2):
        for _ in range(3):
            with otel_ascend.step():
                pass
        sys.stdin.readline()
"""


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    line = [CLI, *map(str, arguments)]
    subprocess.run(line, stdout=theirs, env=environment(TERM="xterm", **env), check=True)
    return os.read(ours, 1 << 16).decode()


def test_the_verdict_comes_first_then_why_then_what_next_in_80_columns(runs):
    lines = cli("report", runs / "slow").stdout.splitlines()
    assert lines[1] == "1 problem found: slow_kernel."
    assert lines[4].startswith("! slow_kernel, from step ")
    assert any(line.startswith("  Next: ") for line in lines[5:9])
    assert max(map(len, lines[:-1])) <= 80
    assert cli("report", runs / "healthy").stdout.splitlines()[1] == "No problem found."


def test_colour_is_for_terminals_that_want_it(runs):
    assert "\x1b[1;31m" in on_a_terminal("report", runs / "slow", NO_COLOR="")
    assert "\x1b" not in on_a_terminal("report", runs / "slow", NO_COLOR="1")
    assert "\x1b" not in cli("report", runs / "slow").stdout


def test_follow_shows_a_running_job_and_ends_with_it(tmp_path):
    line = [CLI, "run", "--out", tmp_path / "out", "--", sys.executable, script(tmp_path, WAITS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, env=environment(), **pipes) as job:
        wait_until(lambda: list(tmp_path.rglob("summary.json")))
        with subprocess.Popen([CLI, "report", tmp_path / "out", "--follow"], **pipes) as view:
            assert "still running" in view.stdout.readline()
            next(line for line in view.stdout if " steps on 1 rank" in line)
            job.stdin.close()
            assert "6 steps on 1 rank" in view.stdout.read().rpartition("otel-ascend: run")[2]
    assert view.returncode == 0


@pytest.mark.parametrize(("new", "old", "status"), [("slow", "healthy", 1), ("healthy", "slow", 0)])
def test_a_baseline_names_the_kernel_and_fails_only_a_slower_run(runs, new, old, status):
    line = ["report", runs / new, "--baseline", runs / old, "--threshold", "10%"]
    assert f"{'slower' if status else 'faster'} than {old}" in cli(*line, status=status).stdout
    kernels = json.loads(cli(*line, "--json", status=status).stdout)["comparison"]["kernels"]
    truth = json.loads((runs / "slow/ground_truth.json").read_text())
    assert kernels[0 if status else -1]["name"] == truth["where"]


def test_a_run_is_no_slower_than_itself_and_one_with_no_step_cannot_pass(runs, tmp_path):
    done = cli("report", runs / "healthy", "--baseline", runs / "healthy", "--threshold", 0)
    assert "0.0% faster" in done.stdout
    cli("run", "--out", tmp_path, "--", "true")
    done = cli("report", tmp_path, "--baseline", runs / "healthy", "--threshold", 5, status=2)
    assert "the run has no step to compare" in done.stderr
