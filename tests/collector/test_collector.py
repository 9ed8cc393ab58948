"""A real job and a real capture arrive complete in a real OpenTelemetry Collector."""

import contextlib
import json
import socket
import subprocess
from collections import Counter

import pytest

from otel_ascend.otlp.segments import SIGNALS, segment_path
from tests.backend import PROTOCOLS, free_port, wait_until
from tests.delivery.jobs import TWO_RANKS
from tests.support import ROOT, TORCH_PYTHON, cli, observe, recorded, sample, script

pytestmark = [pytest.mark.collector, pytest.mark.parametrize("protocol", PROTOCOLS)]


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def collector(folder, protocol):
    """Gives the variables that lead to it. Its files are framed, and named, as a recording's."""
    folder.mkdir()
    (folder / "manifest.json").touch()
    port = free_port()
    receiver = {protocol.partition("/")[0]: {"endpoint": f"127.0.0.1:{port}"}}
    config = {
        "receivers": {"otlp": {"protocols": receiver}},
        "exporters": {
            f"file/{s}": {"path": str(segment_path(folder, s, 1)), "format": "proto"}
            for s in SIGNALS
        },
        "service": {
            "pipelines": {s: {"receivers": ["otlp"], "exporters": [f"file/{s}"]} for s in SIGNALS},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    with subprocess.Popen([ROOT / ".tools/otelcol", "--config", folder / "config.yaml"]) as process:
        try:
            wait_until(lambda: process.poll() is not None or _is_listening(port))
            yield {
                "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
                "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            }
        finally:
            process.terminate()
    assert process.returncode == 0


def assert_same(arrived, sent):
    for kind in ("spans", "points", "events"):
        got, expected = (
            [(item.resource, item.name, item.raw) for item in getattr(signals, kind)]
            for signals in (arrived, sent)
        )
        assert got == expected


def test_a_two_rank_pytorch_job(tmp_path, protocol):
    launcher = [TORCH_PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    with collector(tmp_path / "collected", protocol) as env:
        job = script(tmp_path, TWO_RANKS)
        _, sent = observe(tmp_path, *launcher, job, flags=["--trace", "all"], env=env)
    arrived = recorded(tmp_path / "collected")
    assert_same(arrived, sent)
    phases = {f"training.{phase}" for phase in ("data", "forward", "backward", "optimizer")}
    for rank in (0, 1):
        steps = arrived.named("training.step", rank)
        assert [step.attributes["training.step.number"] for step in steps] == list(range(1, 13))
        assert all(phases <= {child.name for child in arrived.children(step)} for step in steps)
        assert arrived.total("training.step.duration", rank) == 12


def test_a_two_rank_ascend_capture(tmp_path, protocol):
    capture = sample("torch-npu-2rank-level1")
    with collector(tmp_path / "collected", protocol) as env:
        cli("import", capture, "--out", tmp_path / "out", env=env)
    arrived = recorded(tmp_path / "collected")
    assert_same(arrived, recorded(tmp_path / "out"))
    counts, nanoseconds = Counter(), Counter()
    for kernel in arrived.kernels:
        key = kernel.rank, kernel.attributes["ascend.task.kind"]
        counts[key] += 1
        nanoseconds[key] += kernel.end - kernel.start
    assert {key: (counts[key], nanoseconds[key]) for key in counts} == {
        (0, "compute"): (187, 8_873_737),
        (0, "communication"): (4, 105_991_876),
        (1, "compute"): (187, 8_878_275),
        (1, "communication"): (4, 100_375_284),
    }
    assert arrived.total("ascend.kernel.time") == pytest.approx(nanoseconds.total() / 1e9)


def test_traces_metrics_and_events_of_many_megabytes_with_gzip(tmp_path, protocol):
    job = ["--ranks", 2, "--steps", 12, "--kernels", 1500, "--trace", "all", "--fault", "overflow"]
    with collector(tmp_path / "collected", protocol) as env:
        env["OTEL_EXPORTER_OTLP_COMPRESSION"] = "gzip"
        cli("simulate", *job, "--out", tmp_path / "out", env=env)
    arrived = recorded(tmp_path / "collected")
    assert_same(arrived, recorded(tmp_path / "out"))
    assert len(arrived.kernels) == 2 * 12 * 1500
    assert "training.overflow" in {event.name for event in arrived.events}
