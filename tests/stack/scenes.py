"""Two stories that wait out the shipped hold times, and so run side by side."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import urllib3
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tests.backend import free_port
from tests.support import CLI, ROOT, TORCH_PYTHON, environment, wait_until

CAPTURE = ROOT.parent / "shared/samples/torch-npu-2rank-level1"
OUTAGE_SECONDS = 60
_STEADY_JOB = """
import select, sys, otel_ascend
while not select.select([sys.stdin], [], [], 0)[0]:
    with otel_ascend.step(), otel_ascend.span("work"):
        select.select([], [], [], 0.5)
"""


class Scene(contextlib.ExitStack):
    """Commands that send to a stack's node Collector. Each run's name is its service's too."""

    def __init__(self, stack):
        super().__init__()
        self.stack, self.folder = self.enter_context(stack), stack.folder
        stack.add_gateway()
        stack.add_node()
        stack.add_stores()

    def launch(self, run, node, command, *arguments, **env):
        place = f"host.name={node},k8s.node.name={node},k8s.pod.name={run}-{node}"
        env |= {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{self.stack.at('node')}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
            "OTEL_SERVICE_NAME": run,
            "OTEL_RESOURCE_ATTRIBUTES": place,
        }
        settings = [f"--run-id={run}", f"--out={self.folder / 'runs' / run}"]
        with (self.folder / f"{run}-{node}.log").open("w") as log:
            process = subprocess.Popen(
                [CLI, command, *settings, *map(str, arguments)],
                env=environment(**env),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        process.log = self.folder / f"{run}-{node}.log"
        self.callback(_end, process)
        return process

    def train(self, run, *flags, **env):
        """Two nodes, each with an agent that sees one rank."""
        env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2}
        command = [*flags, "--", TORCH_PYTHON, ROOT / "tests/stack/job.py", run]
        return [
            self.launch(run, f"{run}-{rank}", "run", *command, RANK=rank, LOCAL_RANK=0, **env)
            for rank in (0, 1)
        ]

    def notified(self, run):
        return [
            n for n in self.stack.notifications if n["groupLabels"].get("training_run_id") == run
        ]


def _end(process):
    process.stdin.close()
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
    process.wait()


def finish(*processes):
    for process in processes:
        process.stdin.close()
    for process in processes:
        assert process.wait(120) == 0, process.log.read_text()


def fleet(scene):
    """A healthy job, one that ends, and jobs with a hang, a straggler and a sick device."""
    folder = scene.folder
    scene.stack.start()
    scene.train("straggler")
    scene.train("hang", "--hang-after=20")
    stand_ins = ROOT / "tests/bridge/standins"
    scene.healthy = scene.train(
        "healthy", "--flops-per-step=1e9", "--peak-flops=1e10", PYTHONPATH=stand_ins
    )
    small = ["--realtime", "--ranks=2", "--kernels=600"]
    scene.launch("sick", "sick-0", "simulate", *small, "--steps=1500", "--fault=ecc_errors")
    ended = [
        scene.launch("ended", "ended-0", "simulate", *small, "--steps=400"),
        scene.launch(
            "overflow", "overflow-0", "simulate", *small, "--steps=400", "--fault=overflow"
        ),
    ]
    library = [
        "cc",
        "-shared",
        "-fPIC",
        "-o",
        folder / "libdcmi.so",
        ROOT / "tests/hardware/libdcmi.c",
    ]
    subprocess.run(library, check=True)
    (folder / "dcmi.txt").write_text("voltage 1 crash\nhealth 1 1\nfaults 1 0x80E01801\n")
    scene.launch(
        "machine", "healthy-0", "node", LD_LIBRARY_PATH=folder, DCMI_STANDIN=folder / "dcmi.txt"
    )
    finish(*ended)
    scene.ended_at = time.time()
    # The tests say which is missing.
    with contextlib.suppress(AssertionError):
        wait_until(lambda: all(map(scene.notified, ("hang", "straggler", "sick"))), 330)


def _send_old_point(stack):
    request = ExportMetricsServiceRequest()
    metric = request.resource_metrics.add().scope_metrics.add().metrics.add(name="too.old")
    metric.gauge.data_points.add(time_unix_nano=time.time_ns() - 48 * 3600 * 10**9, as_int=1)
    answer = urllib3.request(
        "POST",
        f"http://{stack.at('node http')}/v1/metrics",
        body=request.SerializeToString(),
        headers={"content-type": "application/x-protobuf"},
        timeout=60,
    )
    assert answer.status == 200


def outages(scene):
    """The gateway goes for a minute, then the stores. Each time, what queues for them is killed."""
    stack = scene.stack
    stack.start()
    job = scene.launch("steady", "a", "run", "--trace=all", "--", sys.executable, "-c", _STEADY_JOB)
    wait_until(lambda: stack.query("training_step_current") or time.sleep(1), 120)
    for run, absent, holder in (
        ("no-gateway", ["gateway"], "node"),
        ("no-stores", ["prometheus", "events"], "gateway"),
    ):
        for name in absent:
            stack.stop(name, signal.SIGKILL if name == "gateway" else signal.SIGTERM)
        back_at = time.monotonic() + OUTAGE_SECONDS
        faulty = ["--ranks=2", "--kernels=100", "--fault=overflow"]
        finish(scene.launch(run, "b", "simulate", *faulty))
        if holder == "gateway":
            _send_old_point(stack)
        time.sleep(max(back_at - time.monotonic(), 0))
        stack.stop(holder, signal.SIGKILL)
        stack.start(*absent, holder)
    if CAPTURE.exists():
        finish(scene.launch("capture", "c", "import", CAPTURE))
    finish(job)
