"""Unedited PyTorch loops. A shape has a letter for each phase, and a space between steps."""

import re
from itertools import pairwise
from pathlib import Path

import pytest

from tests.probe.runs import Run, seconds, shape
from tests.support import ROOT, TORCH_PYTHON, observe

pytestmark = pytest.mark.timeout(900)

PLAIN = "dfbo dfbo dfbo dfbo"
NO_LOADER = "fbo fbo fbo fbo"
STEPS = {
    "pseudo_labels": "dfbo dffbo dffbo",
    "prediction_before_the_update": "dfbfo dfbfo dfbfo",
    "updates_in_backward": "dfb dfb dfb",
    "plain": "dfbo dfbo dfbo dfbo dfbo dfbo",
    "no_loader": NO_LOADER,
    "criterion_module": "dffbo dffbo dffbo dffbo",
    "accumulation": "dfbdfbo dfbdfbo dfbdfbo dfbdfbo",
    "accumulation_across_epochs": "dfbdfbo dfbdfbo dfbdfbo",
    "two_optimizers": "fboo fboo fboo fboo",
    "gan": "dfffbofbo dfffbofbo dfffbofbo dfffbofbo",
    "gan_no_loader": "fffbofbo fffbofbo fffbofbo fffbofbo",
    "gan_with_a_rare_generator": "fffbofbo fffbo fffbo fffbofbo",
    "idle_optimizer": NO_LOADER,
    "two_stages": NO_LOADER,
    "wrapped_optimizer": PLAIN,
    "closure": "dfbfbo dfbfbo dfbfbo dfbfbo",
    "scaler_skips": PLAIN,
    "fused_scaler_skips": PLAIN,
    "teacher": "dffbo dffbo dffbo dffbo",
    "recomputation": PLAIN,
    "look_at_a_batch_first": PLAIN,
    "stream": PLAIN,
    "loader_of_another_library": PLAIN,
    "endless_loader": PLAIN,
    "in_a_thread": PLAIN,
    "caught_error": "dfbo dfbo dfdfbo dfbo",
    "sharded_checkpoint": "dfbo dfboc",
    "workers_and_children": PLAIN,
    "compiled_model": PLAIN,
    "compiled_in_place": PLAIN,
    "compiled_optimizer": PLAIN,
    "compiled_loss": "dbo dbo dbo dbo",
    "compiled_step": "dbo dbo dbo dbo",
    "other_tracers": PLAIN,
}
EVALUATIONS = {
    "evaluation": PLAIN,
    "evaluation_no_loader": NO_LOADER,
    "evaluation_in_inference_mode": PLAIN,
    "evaluation_with_gradients": PLAIN,
    "evaluation_in_training_mode": PLAIN,
    "evaluation_in_training_mode_no_loader": NO_LOADER,
    "evaluation_within_an_epoch": PLAIN,
    "evaluation_first": PLAIN,
    "evaluation_of_an_average": PLAIN,
    "master_weights": PLAIN,
    "compiled_with_evaluation": PLAIN,
    "compiled_evaluation": PLAIN,
    "fsdp1": PLAIN,
    "fsdp2": PLAIN,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    flags = ("--flops-per-step", "1e6", "--peak-flops", "1e9")
    return Run(tmp_path_factory.mktemp("loops"), "loops.py", flags=flags)


@pytest.mark.parametrize("name", STEPS)
def test_steps_and_their_phases(run, name):
    job = run(name)
    assert job.shapes == STEPS[name]
    assert job.numbers == list(range(1, len(job.steps) + 1))
    assert not job.named("training.evaluation")
    assert all(one.end <= following.start for one, following in pairwise(job.steps))
    for step in job.steps:
        children = job.signals.children(step)
        assert step.start <= children[0].start
        assert all(one.end <= following.start for one, following in pairwise(children))
        assert children[-1].end <= step.end


@pytest.mark.parametrize("name", EVALUATIONS)
def test_an_evaluation_is_a_span_of_its_own(run, name):
    job = run(name)
    evaluations = job.named("training.evaluation")
    assert job.shapes == EVALUATIONS[name]
    assert [bool(span.parent) for span in evaluations] == [False, False]
    for span in evaluations:
        assert seconds(span) >= 0.02
        assert all(step.end <= span.start or span.end <= step.start for step in job.steps)
    assert "no_loader" in name or job.column("samples") == [2, 2, 2, 2]


def test_a_step_keeps_its_values_across_an_evaluation(run):
    job = run("evaluation_between_micro_batches")
    assert job.column("samples") == [4, 4]
    assert job.column("loss")[0] == pytest.approx(sum(job.printed("loss")[:2]))


def test_a_checkpoint_belongs_to_the_step_before_it(run):
    job = run("checkpoints")
    assert job.shapes == "dfboc dfboc dfbo dfboc"
    saved = sum(map(seconds, job.named("training.checkpoint")))
    assert job.phase_time("checkpoint") == pytest.approx(saved)


def test_time_goes_to_the_phase_that_took_it(run):
    job = run("slow_phases")
    for step in job.steps:
        spans = job.signals.children(step)
        assert all(seconds(s) >= t for s, t in zip(spans, (0.02, 0.04, 0.06, 0.08), strict=True))
    for phase in ("data", "forward", "backward", "optimizer"):
        spans = job.named(f"training.{phase}")
        assert job.phase_time(phase) == pytest.approx(sum(map(seconds, spans)))


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("name", ["ddp", "fsdp1", "fsdp2"])
def test_each_member_of_a_group_is_a_rank(run, name, rank):
    job = run(name, rank)
    assert job.shapes == (STEPS["accumulation"] if name == "ddp" else PLAIN)
    assert {(step.rank, step.resource["training.world.size"]) for step in job.steps} == {(rank, 2)}


def test_loader_workers_and_other_children_are_no_ranks(run):
    ranks = {span.resource["process.pid"] for span in run.signals.spans}
    assert ranks == set(run.pids)
    assert run.signals.report["dropped"] == 0


def test_the_job_prints_what_it_would_without_us(run):
    """That is its losses to the last bit, its warnings, and Dynamo's graphs, breaks and frames."""

    def steady(text):
        text = re.sub(r"(?m)^W\d{4} [\d:.]+ \d+ ", "", text)  # a log line's time and process
        return re.sub(r"(?m)^\S+:\d+: (\w*Warning: .*)\n.*$", r"\1", text)  # a warning's frame

    alone = {name: steady(text) for name, text in run.unobserved().items()}
    assert {name: steady(run(name).output) for name in run.names} == alone
    assert "graphs 1 operators 3\nbreaks 0" in alone["compiled_model"]
    assert alone["warned"].count("Warning") >= 3
    assert run.done.stdout == ""


@pytest.mark.parametrize(
    "name", ["plain", "accumulation", "scaler_skips", "fused_scaler_skips", "compiled_step"]
)
def test_the_loss_is_the_jobs_own_and_unscaled(run, name):
    job = run(name)
    assert job.column("loss") == pytest.approx(job.printed("loss"), rel=1e-6)
    assert job.last("training.loss") == pytest.approx(job.printed("loss")[-1], rel=1e-6)


@pytest.mark.parametrize("name", ["scaler_skips", "fused_scaler_skips"])
def test_a_scalers_scale_and_skips(run, name):
    assert run(name).column("loss_scale") == [1024, 512, 512, 256]
    assert run(name).column("skipped") == [1, 0, 1, 0]


@pytest.mark.parametrize("name", ["values", "fsdp1", "fsdp2"])
def test_the_gradient_norm_is_the_one_that_the_job_computed(run, name):
    assert run(name).column("gradient_norm") == pytest.approx(run(name).printed("norm"))


def test_samples_tokens_learning_rate_and_collector_pauses(run):
    job = run("values")
    assert job.column("samples") == [3, 3, 2]
    assert job.column("tokens") == [15, 15, 10]
    assert job.column("learning_rate") == [0.125, 0.0625, 0.03125]
    assert [pause > 0 for pause in job.column("gc_time")] == [False, True, False]
    assert (job.last("training.samples"), job.last("training.tokens")) == (8, 40)


def test_rates_goodput_and_start_up(run):
    job = run("slow_phases")
    (startup,), (first, last) = job.named("training.startup"), job.steps
    assert startup.end == first.start
    assert job.phase_time("startup") == pytest.approx(seconds(startup))
    goodput = (last.end - first.start) / (last.end - startup.start)
    assert job.last("training.goodput") == pytest.approx(goodput)
    # A rate covers the steps since the export before.
    paces = [1 / seconds(last), 2 / (seconds(first) + seconds(last))]
    assert any(job.last("training.samples.rate") == pytest.approx(2 * pace) for pace in paces)
    assert any(job.last("training.mfu") == pytest.approx(pace / 1000) for pace in paces)


def test_what_we_cannot_know_is_left_out(run):
    for metric in ("samples", "tokens", "gradient.norm", "loss.scale"):
        assert not run("no_loader").points(f"training.{metric}")


def test_the_example_under_torchrun(tmp_path):
    torchrun = Path(TORCH_PYTHON).with_name("torchrun")
    launch = [torchrun, "--standalone", "--nproc-per-node", "2"]
    done, signals = observe(tmp_path, *launch, ROOT / "examples/train_mlp.py", "--steps", "20")
    assert done.stdout.startswith("step 20: loss")
    assert [(r["rank"], r["steps"]) for r in signals.report["ranks"]] == [(0, 20), (1, 20)]
    for rank in (0, 1):
        step = signals.named("training.step", rank)[1]
        assert shape(signals, step) == "dfbo"
        assert step.resource["training.local.rank"] == rank
        assert step.resource["training.restart.count"] == 0
