import json

import numpy as np
import pytest

from tests.support import MINDSPORE_PYTHON, ROOT, observe

pytestmark = pytest.mark.mindspore
JOB = ROOT / "tests/numerics/jobs/cells.py"


def dumps(signals):
    return [event.attributes for event in signals.events if event.name == "training.dump"]


def test_the_first_cell_to_overflow_is_named_and_dumped(tmp_path):
    flags = ["--dump", "overflow"]
    _, signals = observe(tmp_path, MINDSPORE_PYTHON, JOB, "eager", flags=flags, cwd=tmp_path)
    [finding] = signals.findings
    assert (finding["kind"], finding["step"], finding["where"]) == ("overflow", 3, "blocks.2")
    given, made = (np.load(each["training.dump.path"]) for each in dumps(signals)[:2])
    assert np.isfinite(given).all()
    assert np.isinf(made).all()


def test_what_mindspore_dumps_itself_is_followed_and_not_dumped_again(tmp_path):
    common = {"dump_mode": 1, "path": str(tmp_path / "dumps"), "net_name": "Net"}
    common |= {"iteration": "1-2", "input_output": 0, "kernels": ["mul"], "support_device": [0]}
    config = {
        "common_dump_settings": common,
        "e2e_dump_settings": {"enable": True, "trans_flag": True},
    }
    (tmp_path / "dump.json").write_text(json.dumps(config))
    env = {"MINDSPORE_DUMP_CONFIG": tmp_path / "dump.json"}
    _, signals = observe(tmp_path, MINDSPORE_PYTHON, JOB, "graph", env=env, cwd=tmp_path)
    paths = [each["training.dump.path"] for each in dumps(signals)]
    assert paths
    assert sorted(paths) == sorted(map(str, tmp_path.rglob("*.npy")))
    [finding] = signals.findings
    assert (finding["kind"], finding["step"]) == ("overflow", 3)
    assert "Square_Mul" in finding["where"]
