"""1,024 simulated ranks on 128 nodes, through two gateways into Prometheus.

One machine cannot run 128 agents in real time. So one node of 8 ranks is simulated at default
settings, and its requests are sent under 128 names as fast as they are taken. Two node Collectors
carry 64 nodes each. Costs are divided by the simulated time.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import psutil
import urllib3
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.stack import grafana
from tests.stack.programs import Stack
from tests.support import cli, recorded, wait_until

NODES, RANKS = 128, 1024
STEP_S = 0.129  # of the simulator's default job
KINDS = {"metrics": ExportMetricsServiceRequest, "traces": ExportTraceServiceRequest}


def as_node(request, node):
    for group in request.ListFields()[0][1]:
        for pair in group.resource.attributes:
            if pair.key == "training.rank":
                pair.value.int_value = pair.value.int_value % 8 + 8 * node
            elif pair.key == "host.name":
                pair.value.string_value = f"node-{node}"
            elif pair.key == "service.instance.id":
                pair.value.string_value = f"{node:03}{pair.value.string_value[3:]}"
    return request.SerializeToString()


def send(stack, signal, frames):
    """Joined across ranks, as an agent sends them."""
    for first in range(0, len(frames), 8):
        request = KINDS[signal].FromString(b"".join(frames[first : first + 8]))
        for node in range(NODES):
            url, body = (
                f"http://{stack.at(f'node-{node % 2} http')}/v1/{signal}",
                as_node(request, node),
            )
            retries = urllib3.Retry(
                100,
                allowed_methods=None,
                status_forcelist=[429, 503],
                backoff_factor=0.2,
                backoff_max=2,
            )
            headers = {"content-type": "application/x-protobuf"}
            urllib3.request("POST", url, body=body, headers=headers, retries=retries, timeout=60)


def counter(stack, program, name):
    lines = stack.get(program, "/metrics").data.decode().splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


def await_rest(stack):
    def resting():
        before = counter(stack, "prometheus", "prometheus_tsdb_head_samples_appended_total")
        time.sleep(5)
        return (
            counter(stack, "prometheus", "prometheus_tsdb_head_samples_appended_total") - before
            < 50_000
        )

    wait_until(resting, 3600)


def slowest_queries(stack, seconds):
    times = []
    for page, board in grafana.DASHBOARDS.items():
        for panel in board["panels"]:
            for target in panel["targets"]:
                began = time.monotonic()
                grafana.ask(stack, panel, target, seconds, run="fleet", rank="700", host="node-87")
                times.append((time.monotonic() - began, f"{page}: {panel['title']}"))
    return sorted(times, reverse=True)[:3]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    seconds = parser.parse_args().minutes * 60
    with tempfile.TemporaryDirectory() as name, Stack(Path(name)) as stack:
        cli(
            "simulate",
            "--ranks",
            8,
            "--steps",
            int(seconds / STEP_S),
            "--run-id",
            "fleet",
            "--out",
            stack.folder / "run",
        )
        signals = recorded(stack.folder / "run")
        for side in "01":
            stack.add_gateway(f"gateway-{side}")
            stack.add_node(f"node-{side}", f"gateway-{side}")
        stack.add_stores(keep_traces=False)
        stack.start()
        send(stack, "traces", signals.frames["traces"])
        send(stack, "metrics", signals.frames["metrics"])
        await_rest(stack)
        counts = (
            'sum(last_over_time(training_step_duration_seconds_count{training_run_id="fleet"}[1h]))'
        )
        assert float(stack.query(counts)[0]["value"][1]) == RANKS * signals.report["steps"]
        running = signals.points[-1].time // 10**9 - 60
        [series] = stack.query(f'count({{training_run_id="fleet"}} @ {running})')
        print(f"series a rank: {float(series['value'][1]) / RANKS:.0f} (target: under 300)")
        for signal, frames in signals.frames.items():
            print(f"{signal}: {sum(map(len, frames)) / 8 / seconds:,.0f} B/s a rank, uncompressed")
        for tier in ("node", "gateway", "prometheus"):
            own = [
                psutil.Process(p.pid)
                for name, p in stack.processes.items()
                if name.startswith(tier)
            ]
            cores = sum(sum(process.cpu_times()[:2]) for process in own) / seconds / RANKS
            memory = sum(process.memory_info().rss for process in own) >> 20
            print(f"{tier}: {cores * 1e3:.3f} millicores a rank; {memory:,} MB in all")
        for spent, title in slowest_queries(stack, 3600):
            print(f"{spent:.2f} s  {title} (target: under 2 s)")


if __name__ == "__main__":
    main()
