"""The package as users get it: built, installed elsewhere, and run away from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import MINDSPORE_PYTHON, ROOT, TORCH_PYTHON, environment

UV = Path(sys.executable).with_name("uv")


def call(*words, **options):
    done = subprocess.run(words, env=environment(), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("route", "python"),
    [
        ("wheel", sys.executable),
        ("git", sys.executable),
        pytest.param("git", MINDSPORE_PYTHON, marks=pytest.mark.mindspore),  # our oldest Python
    ],
)
def test_an_installed_package_observes_a_job(tmp_path, route, python):
    source = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        call("git", "clone", "-q", ROOT, tmp_path / "clone")
        call(UV, "build", "-q", "--out-dir", tmp_path / "dist", tmp_path / "clone")
        (source,) = (tmp_path / "dist").glob("*.whl")
    call(UV, "venv", "-q", "--python", python, tmp_path / "env")
    call(UV, "pip", "install", "-q", "--python", tmp_path / "env", source)
    installed, job = tmp_path / "env/bin/otel-ascend", ROOT / "examples/train_mlp.py"
    call(installed, "run", "--out", "out", "--", TORCH_PYTHON, job, cwd=tmp_path)
    report = json.loads(call(installed, "report", "out", "--json", cwd=tmp_path))
    assert report["steps"] > 0
    assert {"data", "forward", "backward", "optimizer"} <= set(report["ranks"][0]["phases_s"])
    assert list((tmp_path / "env").rglob("otel_ascend/bridge/**/*.so"))
