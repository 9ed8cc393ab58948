import json
from pathlib import Path

import pytest

from tests.support import MINDSPORE_PYTHON, observe

pytestmark = pytest.mark.mindspore


@pytest.fixture(scope="module")
def accounts(tmp_path_factory):
    job = Path(__file__).with_name("jobs") / "mindspore_accounts.py"
    done, signals = observe(tmp_path_factory.mktemp("accounts"), MINDSPORE_PYTHON, job)
    return json.loads(done.stdout.splitlines()[-1]), signals


@pytest.mark.parametrize("stage", ["GeneratorOp", "MapOp"])
def test_an_operator_has_the_time_that_the_kernel_accounts(accounts, stage):
    spent, signals = accounts
    ours = signals.total("training.pipeline.cpu.time", where={"training.pipeline.stage": stage})
    assert ours == pytest.approx(spent[stage], rel=0.05)


def test_an_operator_with_a_pool_has_its_process_and_the_thread_that_feeds_it(accounts):
    spent, signals = accounts
    ours = signals.total("training.pipeline.cpu.time", where={"training.pipeline.stage": "MapOp#2"})
    assert spent["MapOp#2"] <= ours <= 1.1 * spent["MapOp#2"]


def test_operators_in_cpp_share_a_stage(accounts):
    where = {"training.pipeline.stage": "native(MapOp#3, BatchOp)"}
    assert 0 < accounts[1].total("training.pipeline.cpu.time", where=where) < 0.5


def test_the_slowest_operator_is_named(accounts):
    [finding] = [f for f in accounts[1].report["findings"] if f["kind"] == "input_bound"]
    assert finding["where"].endswith(" in decode")
    assert "MapOp#2" in finding["summary"]
