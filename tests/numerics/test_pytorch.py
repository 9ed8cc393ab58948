import csv
import json
import math
import stat

import numpy as np
import pytest

from tests.probe.runs import Run
from tests.support import ROOT, TORCH_PYTHON, cli, observe, recorded

JOB = ROOT / "tests/numerics/jobs/models.py"
OVERFLOWING = ["float32", "float16", "bfloat16", "backward", "compiled"]
HEALTHY = ["look_alikes", "scaler_finds_its_scale", "scaler_skips_in_float16"]
OTHERS = ["distributed", "overflow_among_look_alikes"]


def events(process, name):
    ours = (e for e in process.signals.events if e.resource.get("process.pid") == process.pid)
    return [event for event in ours if event.name == name]


def one(folder, name, *flags, **options):
    return observe(folder, TORCH_PYTHON, JOB, folder / "seen", name, flags=flags, **options)


@pytest.fixture(scope="module")
def dumping(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("dumping"), OVERFLOWING + HEALTHY + OTHERS
    return Run(folder, JOB, flags=("--dump", "overflow"), names=names)


@pytest.mark.parametrize(
    ("name", "module", "direction"),
    [
        ("float32", "blocks.2", "forward"),
        ("float16", "blocks.2", "forward"),
        ("bfloat16", "blocks.2", "forward"),
        ("backward", "blocks.2", "backward"),
        ("compiled", "blocks", "forward"),
        ("overflow_among_look_alikes", "blocks.2", "forward"),
    ],
)
def test_the_first_module_to_overflow_is_named(dumping, name, module, direction):
    [event] = events(dumping(name), "training.overflow")
    assert event.attributes["training.step.number"] == 4
    assert event.attributes["training.module"] == module
    assert event.attributes["training.pass"] == direction


@pytest.mark.parametrize("name", HEALTHY)
def test_masks_scratch_buffers_and_a_scalers_skips_are_no_overflow(dumping, name):
    assert events(dumping(name), "training.overflow") == []


def test_a_dump_is_a_private_file_and_an_event_in_its_steps_trace(dumping):
    job = dumping("float16")
    given, made = events(job, "training.dump")[:2]
    assert {given.raw.trace_id, made.raw.trace_id} == {job.steps[3].trace}
    assert (made.attributes["training.tensor.type"], made.attributes["training.tensor.shape"]) == (
        "float16",
        [8, 4],
    )
    assert made.attributes["training.tensor.inf_count"] == 32
    path = ROOT / given.attributes["training.dump.path"]
    assert path.parent.parts[-4:] == ("rank_0", "model", "0", "3")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert np.load(path).max() == given.attributes["training.tensor.max"] < math.inf


def test_dumping_changes_no_loss(dumping):
    assert {name: dumping(name).output for name in dumping.names} == dumping.unobserved()


def test_without_a_dump_the_first_rank_and_step_are_found_and_traced(tmp_path):
    done, signals = one(tmp_path, "distributed", "--trace-every", 1000)
    [finding] = signals.findings
    assert (finding["kind"], finding["rank"], finding["step"]) == ("overflow", 1, 4)
    assert "the weights were spoilt by step 5" in finding["summary"]
    assert done.stderr.count("otel-ascend: overflow:") == 1
    assert signals.named("training.step", 1)[-1].attributes["training.step.number"] == 7
    assert not list(tmp_path.rglob("*.npy"))


def test_every_skip_is_counted_and_none_is_a_finding(tmp_path):
    _, signals = one(tmp_path, "scaler_finds_its_scale")
    assert signals.total("training.loss.scale.skips") == 1
    assert signals.findings == []


def test_an_exception_keeps_the_failing_modules_inputs(tmp_path):
    _, signals = one(tmp_path, "fails", "--dump", "exception")
    [event] = [each for each in signals.events if each.name == "training.dump"]
    assert event.attributes["training.module"] == "blocks.2"
    assert event.attributes["training.step.number"] == 4
    assert np.load(event.attributes["training.dump.path"]).shape == (8, 4)


def configured(folder, **settings):
    common = {"path": str(folder / "dumps"), "net_name": "Net", "input_output": 0} | settings
    (folder / "dump.json").write_text(json.dumps({"common_dump_settings": common}))
    return {"MINDSPORE_DUMP_CONFIG": folder / "dump.json"}


def test_a_dump_config_chooses_what_is_dumped_and_import_finds_the_overflow_in_it(tmp_path):
    env = configured(
        tmp_path,
        dump_mode=1,
        iteration="1|3|50-60",
        kernels=["name-regex(blocks\\.[12])", "blocks.0.linear.weight", "NoSuchOp"],
        saved_data="full",
    )
    done, _ = one(tmp_path, "float32", env=env)
    assert "matched nothing: kernels 'NoSuchOp', iteration 50-60" in done.stderr
    folders = sorted((tmp_path / "dumps/rank_0/Net/0").iterdir())
    assert [folder.name for folder in folders] == ["1", "3"]
    with (folders[0] / "statistic.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["Op Name"], row["IO"]) for row in rows] == [
        *(("blocks.1", "input"), ("blocks.1", "output")),
        *(("blocks.2", "input"), ("blocks.2", "output")),
        *(("Gradients/blocks.2", "input"), ("Gradients/blocks.1", "input")),
        ("blocks.0.linear.weight", "output"),
    ]
    assert len(list(folders[0].glob("*.npy"))) == len(rows)
    cli("import", tmp_path / "dumps", "--out", tmp_path / "imported")
    [finding] = recorded(tmp_path / "imported").findings
    assert (finding["step"], finding["where"]) == (3, "blocks.2")


def test_dumps_stop_at_their_cap_and_the_rest_are_counted(tmp_path):
    (tmp_path / "dumps/rank_0").mkdir(parents=True)
    (tmp_path / "dumps/rank_0/earlier").write_bytes(bytes((1 << 20) - 10_000))
    flags = ("--dump", "all", "--dump-max-size", "1MB", "--dump-dir", tmp_path / "dumps")
    _, signals = one(tmp_path, "look_alikes", *flags)
    files = [path for path in (tmp_path / "dumps").rglob("*") if path.is_file()]
    assert len(files) > 2
    assert sum(path.stat().st_size for path in files) <= 1 << 20
    assert [loss["what"] for loss in signals.report["drops"]] == ["dumps"]


def test_an_overflow_is_seen_however_the_loop_treats_its_loss(tmp_path):
    run = Run(tmp_path, JOB, names=["listed", "given_a_gradient", "subclassed", "exits_first"])
    for name in run.names:
        [event] = events(run(name), "training.overflow")
        assert event.attributes["training.step.number"] == 4, name


def test_a_scalers_skips_are_not_dumped(dumping):
    job = dumping("scaler_skips_in_float16")
    assert job.printed("scale") == [2**25]
    assert events(job, "training.dump") == []
