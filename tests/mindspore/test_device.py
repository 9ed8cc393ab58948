import numpy as np
import pytest

from tests.mindspore.runs import run

pytestmark = pytest.mark.mindspore


@pytest.fixture(scope="module")
def ways(tmp_path_factory):
    return run(tmp_path_factory.mktemp("device"), "device.py")[2]


def test_a_sunk_graph_is_one_span_with_the_number_and_samples_of_its_steps(ways):
    assert ways["graph_sink"].phases == ["graph"] * 2
    assert ways["graph_sink"].rows["number"].tolist() == [3, 6]
    assert ways["graph_sink"].rows["samples"].tolist() == [12, 12]


def test_an_eager_sink_has_each_step(ways):
    assert ways["eager_sink"].phases == ["forward backward optimizer"] * 6
    assert ways["eager_sink"].rows["samples"].tolist() == [4] * 6


@pytest.mark.parametrize("name", ["custom", "graph_sink"])
def test_no_tensor_is_read_where_the_job_does_not_wait(ways, name):
    assert len(ways[name].rows) and not ways[name].reads
    assert np.isnan(ways[name].rows["loss"]).all()


@pytest.mark.parametrize("name", ["eager_sink", "monitored"])
def test_the_loss_is_read_once_the_job_has_waited(ways, name):
    assert ways[name].reads
    assert np.isfinite(ways[name].rows["loss"]).all()
