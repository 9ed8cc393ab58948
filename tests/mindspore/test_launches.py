import socket
from pathlib import Path

import pytest

from tests.mindspore.runs import JOBS
from tests.support import MINDSPORE_PYTHON, ROOT, observe, script

pytestmark = pytest.mark.mindspore


def test_the_example_is_healthy(tmp_path):
    _, signals = observe(
        tmp_path, MINDSPORE_PYTHON, ROOT / "examples/mindspore_model.py", "--graph"
    )
    assert (signals.report["steps"], signals.findings) == (60, [])
    assert signals.total("training.samples") == 960


def test_msrun_has_its_workers_as_ranks_and_not_its_scheduler(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tools = Path(MINDSPORE_PYTHON).parent
    options = ["--worker_num=2", "--local_worker_num=2", "--join=True"]
    meeting = ["--master_addr=127.0.0.1", f"--master_port={port}"]
    _, signals = observe(
        tmp_path,
        *(tools / "msrun", *options, *meeting, JOBS / "distributed.py"),
        cwd=tmp_path,
        env={"PATH": f"{tools}:/usr/bin:/bin"},
    )
    assert [(rank["rank"], rank["steps"]) for rank in signals.report["ranks"]] == [(0, 3), (1, 4)]
    resources = [span.resource for span in signals.named("training.step")]
    assert len({resource["service.instance.id"] for resource in resources}) == 2
    assert {resource["training.world.size"] for resource in resources} == {2}


def test_an_error_in_a_model_fails_its_step_and_reaches_the_job(tmp_path):
    job = script(
        tmp_path,
        """
        import mindspore as ms, numpy as np

        class Breaks(ms.nn.Dense):
            calls = 0

            def construct(self, x):
                Breaks.calls += 1
                if Breaks.calls == 3:
                    raise KeyError("no such layer")
                return super().construct(x)

        net, rows = Breaks(1, 1), np.ones((8, 1), np.float32)
        data = ms.dataset.NumpySlicesDataset((rows, rows), ["x", "y"]).batch(2)
        ms.Model(net, ms.nn.MSELoss(), ms.nn.SGD(net.trainable_params())).train(1, data)
        """,
    )
    done, signals = observe(tmp_path, MINDSPORE_PYTHON, job, status=1)
    assert "KeyError: 'no such layer'" in done.stderr
    assert signals.report["steps"] == 2
    failed = signals.named("training.step")[-1]
    assert failed.attributes["training.step.number"] == 3
    assert "forward" in failed.raw.status.message
