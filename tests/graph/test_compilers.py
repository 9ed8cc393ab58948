import subprocess
import sys

import pytest

from tests.support import (
    CLI,
    MINDSPORE_PYTHON,
    TORCH_PYTHON,
    environment,
    observe,
    recorded,
    script,
)

COMPILED = """\
    import sys, torch
    class Model(torch.nn.Linear):
        def forward(self, x, label):
            x = super().forward(x) * len(label)
            print(end="")
            return x.sum()
    model = Model(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    call = torch.compile(model, backend="eager")
    for step in range(12):
        call(torch.ones(4), f"private-{step * int(sys.argv[1])}").backward()
        optimizer.step()
"""
GRAPHS = """\
    import mindspore, numpy, otel_ascend
    @mindspore.jit
    def product(a, b):
        return mindspore.ops.matmul(a, b)
    def ones(*shape):
        return mindspore.Tensor(numpy.ones(shape, numpy.float32))
    for size in (2, 2, 3, 3):
        with otel_ascend.step():
            product(ones(size, 4), ones(4, 2))
    try:
        product(ones(2, 4), ones(5, 2))
    except RuntimeError:
        print("caught")
"""
WARNING = (
    "CAUTION: The operator 'aten::{}' is not currently supported on the NPU backend and will fall"
    " back to run on the CPU. This may have performance implications."
)
FALLS_BACK = f"""\
    import os, warnings, otel_ascend, torch_npu
    with otel_ascend.step():
        warnings.warn({WARNING.format("slogdet")!r})
        os.write(2, b"[W compiler_depend.ts:51] Warning: {WARNING.format("lstsq.out")}\\n")
"""


def failures(signals):
    found = [event.attributes for event in signals.events if event.name == "ascend.graph.analysis"]
    return [(each["ascend.graph.stage"], each.get("code.line.number")) for each in found]


def test_a_graph_break_is_an_event_with_its_line_and_no_finding(tmp_path):
    _, signals = observe(tmp_path, TORCH_PYTHON, script(tmp_path, COMPILED), 0)
    assert failures(signals) == [("graph_break", 5)]
    assert signals.total("ascend.graph.compile.time") > 0
    assert signals.findings == []


def test_code_that_compiles_in_every_step_is_a_finding_that_holds_no_value(tmp_path):
    _, signals = observe(tmp_path, TORCH_PYTHON, script(tmp_path, COMPILED), 1)
    assert ("recompile", 3) in failures(signals)
    [finding] = signals.findings
    assert (finding["kind"], finding["step"]) == ("graph_problem", 2)
    assert finding["where"] == "train.py:3 in forward"
    assert "label changed" in finding["summary"]
    assert not any(b"private-" in frame for frame in signals.frames["logs"])


@pytest.mark.mindspore
def test_mindspores_compilations_and_errors(tmp_path):
    done, signals = observe(tmp_path, MINDSPORE_PYTHON, script(tmp_path, GRAPHS), cwd=tmp_path)
    assert done.stdout == "caught\n"
    assert failures(signals) == [("recompile", 9), ("compile", 4)]
    assert signals.total("ascend.graph.compile.count") == 2


def test_fallbacks_come_from_python_warnings_and_from_the_jobs_log(tmp_path):
    script(tmp_path, "", "torch_npu.py")
    (tmp_path / "log").write_text(WARNING.format("of_an_earlier_job") + "\n")
    job = [sys.executable, script(tmp_path, FALLS_BACK)]
    with (tmp_path / "log").open("a") as log:
        subprocess.run(
            [CLI, "run", "--out", tmp_path / "out", "--", *job],
            stderr=log,
            env=environment(),
            check=True,
        )
    assert failures(recorded(tmp_path / "out")) == [("cpu_fallback", 3), ("cpu_fallback", None)]
    assert "UserWarning: CAUTION" in (tmp_path / "log").read_text()
