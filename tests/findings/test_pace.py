import numpy as np
import pytest

from otel_ascend.catalog import hardware, training
from otel_ascend.diagnose.causes import root_causes
from otel_ascend.records import Fact, Finding, Samples
from otel_ascend.report.recordings import open_nodes
from tests.core.builders import EPOCH
from tests.findings.jobs import Job, reported, verdicts
from tests.probe.runs import number
from tests.support import recorded


@pytest.mark.parametrize("chunk", [1, 10, 200])
def test_a_rank_ten_percent_slow_is_named_however_its_steps_arrive(tmp_path, chunk):
    job = Job()
    job.forward[2, 80:] *= 1.1
    (case,) = job.watch(tmp_path, chunk=chunk)
    found = case.finding
    assert (found.kind, found.rank, found.where) == ("straggler", 2, "forward")
    assert abs(found.step - 81) <= 4
    assert found.evidence["cause"] == "compute"
    assert found.cost_s == pytest.approx(120 * 0.01, rel=0.3)


def test_a_gross_fault_is_said_once_within_30_steps_and_clears(tmp_path, capfd):
    job = Job()
    job.forward[1, 50:120] *= 2
    assert verdicts(job.watch(tmp_path / "early", last_step=80)) == [("straggler", 1, 51)]
    capfd.readouterr()
    (case,) = job.watch(tmp_path / "whole")
    assert case.cleared_ns
    assert capfd.readouterr().err.count("straggler") == 1
    signals = recorded(tmp_path / "whole")
    states = [event.attributes["training.finding.state"] for event in signals.events]
    levels = [p.value for p in signals.points if p.name == "training.finding.active"]
    assert states == ["raised", "cleared"]
    assert (levels[0], levels[-1]) == (1, 0)


def test_one_slow_loader_is_one_straggler_whose_cause_is_data(tmp_path):
    job = Job()
    job.data[3, 40:] += 0.1
    (case,) = job.watch(tmp_path)
    assert verdicts([case]) == [("straggler", 3, 41)]
    assert case.finding.evidence["cause"] == "data"


def test_slow_loaders_everywhere_are_one_finding_said_once(tmp_path, capfd):
    job = Job()
    job.data[:, 40:] += 0.1
    assert verdicts(job.watch(tmp_path)) == [("input_bound", None, 41)]
    assert len(capfd.readouterr().err.splitlines()) == 1


def test_a_slow_network_is_no_straggler_unless_one_link_has_errors(tmp_path):
    job = Job()
    job.transfer[60:] = 0.15
    assert verdicts(job.watch(tmp_path / "a")) == [("communication_bound", None, 61)]
    labels = ((hardware.HW_TYPE, "network"), (hardware.ERROR_TYPE, "crc"))
    errors = Samples(job.origin(2), hardware.ERRORS, labels, [EPOCH], [5000])
    (case,) = job.watch(tmp_path / "b", first=[errors])
    assert verdicts([case]) == [("straggler", 2, 61)]
    assert case.finding.evidence["cause"] == "link"


def test_a_slowdown_names_the_phase_that_grew(tmp_path):
    job = Job()
    job.forward[:, 100:] *= 1.6
    (case,) = job.watch(tmp_path)
    assert verdicts([case]) == [("slowdown", None, 101)]
    assert case.finding.where == "forward"


def test_a_slow_drift_is_a_slowdown(tmp_path):
    job = Job(ranks=1, steps=3000)
    job.forward *= np.linspace(1, 1.6, 3000)
    assert [found[:2] for found in verdicts(job.watch(tmp_path, chunk=50))] == [("slowdown", 0)]


def test_larger_batches_are_no_slowdown(tmp_path):
    job = Job(values={"samples": np.full((4, 200), 32.0)})
    job.forward[:, 100:] *= 2
    job.values["samples"][:, 100:] *= 2
    assert job.watch(tmp_path) == []


def test_a_starved_rank_is_contention_and_nothing_else(tmp_path):
    job = Job()
    job.starved[1, 60:] = 0.15
    assert verdicts(job.watch(tmp_path)) == [("cpu_contention", 1, 61)]


@pytest.mark.parametrize(
    ("column", "kind"), [("gc", "gc_pause"), ("checkpoint", "checkpoint_stall")]
)
def test_pauses_are_named_as_such_and_clear(tmp_path, column, kind):
    job = Job(steps=500)
    getattr(job, column)[0, 49:150:10] = 0.8
    (case,) = job.watch(tmp_path)
    assert verdicts([case]) == [(kind, 0, 50)]
    assert case.finding.cost_s == pytest.approx(11 * 0.8)
    assert case.cleared_ns


@pytest.mark.parametrize("seed", range(4))
def test_an_awkward_healthy_job_has_no_finding(tmp_path, seed):
    job = Job(ranks=2, steps=3000, noise=0.2, seed=seed)
    job.forward[:, :8] *= np.array([50, 8, 5, 3, 2, 2, 1.5, 1.2])
    job.forward[0, ::20] += 0.05  # logging
    job.checkpoint[0, 499::500] = 2
    job.gc[1, 77::300] = 0.2
    for burst in range(100, 3000, 170):
        job.starved[burst % 3 % 2, burst : burst + 8] = 0.1
    assert verdicts(job.watch(tmp_path, chunk=25)) == []


@pytest.mark.parametrize("stages", [[0, 0, 1, 1], [None] * 4])
def test_pipeline_stages_differ_by_design_but_one_can_still_fall_behind(tmp_path, stages):
    job = Job()
    job.forward[2:] *= 1.7
    facts = [
        Fact(job.origin(r), training.STAGE_FACT, 0, {"stage": s}) for r, s in enumerate(stages)
    ]
    assert job.watch(tmp_path / "healthy", first=facts) == []
    job.forward[3, 100:] *= 1.5
    assert verdicts(job.watch(tmp_path / "faulty", first=facts)) == [("straggler", 3, 101)]


@pytest.mark.parametrize("nodes", [([0, 1], [2, 3]), ([0, 1, 2], [3])])
def test_an_agent_blames_no_waiter_and_report_finds_the_rank_whatever_the_clocks(tmp_path, nodes):
    job = Job()
    job.forward[3, 70:] *= 2
    job.clock[nodes[1]] = 5
    job.clock[nodes[1], 120:] = -60
    (waiting,) = job.watch(tmp_path, nodes[0])
    assert waiting.finding.rank is None
    assert "another node" in waiting.finding.summary
    job.watch(tmp_path, nodes[1])
    assert reported(tmp_path) == [("straggler", 3, 71)]


def test_a_finding_makes_one_step_a_trace_on_every_rank(tmp_path):
    job = Job(steps=99)
    job.forward[1, 30:] *= 1.4
    job.watch(tmp_path, trace="auto")
    steps = [span for span in recorded(tmp_path).named("training.step") if number(span) > 5]
    assert sorted(span.rank for span in steps) == [0, 1, 2, 3]
    assert len({number(span) for span in steps}) == 1


def test_an_early_finding_outlives_all_that_the_size_cap_removes(tmp_path):
    job = Job(ranks=2, steps=30_000)
    job.forward[1, 50:150] *= 2
    job.watch(tmp_path, chunk=200, max_size=1 << 20)
    [node] = open_nodes(tmp_path)
    assert next(node.rows("steps"))["number"][0] > 20_000
    assert reported(tmp_path) == [("straggler", 1, 51)]


def test_one_long_pause_does_not_prove_a_brief_lag_beside_it(tmp_path):
    job = Job(ranks=2, steps=90, noise=0.01)
    job.forward *= 0.16
    job.forward[1, 20:70] *= 1.12
    job.forward[1, 60] += 17
    assert verdicts(job.watch(tmp_path)) == []


def test_a_leak_explains_a_slowdown_that_began_long_before_it_was_seen():
    leak, slow = (
        Finding(*each, None, "", "") for each in (("memory_growth", 0, 150), ("slowdown", 0, 61))
    )
    assert list(root_causes([slow, leak], 1).values()) == [leak]
