import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from otel_ascend.catalog.host import LOAD_FACT, STATE_FACT
from otel_ascend.host.sampler import HostSampler
from otel_ascend.records import Fact, Origin, Samples

NODE, RANK = Origin("node"), Origin("rank", 0)
SECOND = 10**9
BURN = (
    "import sys, time\nwhile time.process_time() < 0.3: pass\nprint(flush=True)\nsys.stdin.read()"
)


def look(sampler, second, pid=None):
    sampler.sample(second * SECOND, NODE, {pid or os.getpid(): RANK})
    found = {}
    for record in sampler.drain():
        if isinstance(record, Samples):
            found[(record.metric.name, *dict(record.attributes).values())] = record.values[-1]
        else:
            found[record.name] = record.data
    return found


def tell(sampler, pids, settled=0.0):
    stage = {"pids": pids, "workers": 1, "user": settled, "system": 0.0}
    stages = {"load": stage | {"queue": 3, "queue_limit": 4}}
    sampler.observe(Fact(RANK, STATE_FACT, 0, {"cpu": (0, 0), "stages": stages}))


def stage_time(found):
    return sum(found["training.pipeline.cpu.time", "load", mode] for mode in ("user", "system"))


@pytest.fixture
def worker():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", BURN], **pipes) as process:
        process.stdout.readline()
        yield process


def test_a_process_reads_as_in_psutil(worker):
    found, peer = look(HostSampler(), 1, worker.pid), psutil.Process(worker.pid)
    assert found["process.cpu.time", "user"] == pytest.approx(peer.cpu_times().user, abs=0.03)
    assert found["process.cpu.time", "system"] == pytest.approx(peer.cpu_times().system, abs=0.03)
    assert found["process.memory.usage",] == pytest.approx(peer.memory_info().rss, rel=0.05)
    assert found["process.memory.virtual",] == pytest.approx(peer.memory_info().vms, rel=0.05)
    assert found["process.thread.count",] == 1
    assert found["system.memory.limit",] == psutil.virtual_memory().total
    assert found["system.cpu.logical.count",] == psutil.cpu_count()


def test_a_worker_counts_once_from_life_to_settlement_and_across_a_restart(worker):
    sampler = HostSampler()
    tell(sampler, [worker.pid])
    alive = stage_time(look(sampler, 1))
    assert alive == pytest.approx(0.3, abs=0.03)
    sampler = pickle.loads(pickle.dumps(sampler))
    worker.communicate()
    assert stage_time(look(sampler, 2)) == alive
    tell(sampler, [], settled=alive + 0.05)
    assert stage_time(look(sampler, 3)) == pytest.approx(alive + 0.05)


def test_a_rank_that_left_has_no_more_readings_or_open_files(worker):
    sampler = HostSampler()
    look(sampler, 1, worker.pid)
    sampler.sample(time.time_ns(), NODE, {})
    assert all(record.origin == NODE for record in sampler.drain())
    assert not [f for f in psutil.Process().open_files() if f"/{worker.pid}/" in f.path]


class Kernel:
    """A /proc and a cgroup tree of our own: four cores, and a pod with a quota of two."""

    def __init__(self, root, version):
        self.root, self.version = root, version
        self.write("proc/meminfo", "MemTotal: 100 kB\nMemFree: 20 kB\nMemAvailable: 70 kB\n")
        process = f"proc/{os.getpid()}"
        if version == 1:
            self.write(
                f"{process}/cgroup", "3:cpuset:/\n2:cpu,cpuacct,memory:/kube/pod/job\n0::/\n"
            )
            mount = f"/kube {root}/cg rw shared:9 - cgroup cgroup rw,cpu,cpuacct,memory"
            for level, quota in (("", -1), ("pod", 200_000), ("pod/job", 300_000)):
                self.write(f"cg/{level}/cpu.cfs_quota_us", f"{quota}\n")
                self.write(f"cg/{level}/cpu.cfs_period_us", "100000\n")
                self.write(f"cg/{level}/memory.limit_in_bytes", "9223372036854771712\n")
            self.write("cg/pod/memory.limit_in_bytes", "50000\n")
            self.write("cg/pod/memory.usage_in_bytes", "49000\n")
            cache = "active_file 1\ntotal_active_file 2000\ntotal_inactive_file 7000\n"
            self.write("cg/pod/memory.stat", cache)
        else:
            self.write(f"{process}/cgroup", "0::/pod/job\n")
            mount = f"/ {root}/cg rw - cgroup2 cgroup2 rw"
            self.write("cg/pod/cpu.max", "200000 100000\n")
            self.write("cg/pod/job/cpu.max", "max 100000\n")
            self.write("cg/pod/job/memory.max", "max\n")
            self.write("cg/pod/memory.max", "50000\n")
            self.write("cg/pod/memory.current", "49000\n")
            self.write("cg/pod/memory.stat", "file 9999\nactive_file 2000\ninactive_file 7000\n")
        self.write(f"{process}/statm", "900 500 200 1 0 1 0\n")
        self.write(f"{process}/mountinfo", f"1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {mount}\n")

    def write(self, name, text):
        path = Path(self.root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def at(self, second):
        """Each second the pod uses 1.9 cores, and the machine has nothing else to do."""
        core = f"{40 * second} 0 {7 * second} {50 * second} {3 * second} 0 0 0 0 0"
        cores = "".join(f"cpu{number} {core}\n" for number in range(4))
        whole = f"cpu  {160 * second} 0 {28 * second} {200 * second} {12 * second} 0 0 0 0 0\n"
        self.write("proc/stat", f"{whole}{cores}intr 1 2\nctxt {500 * second}\nprocs_running 3\n")
        periods = f"nr_periods {10 * second}\nnr_throttled {4 * second}\n"
        if self.version == 1:
            self.write("cg/pod/cpu.stat", f"{periods}throttled_time {250_000_000 * second}\n")
            self.write("cg/pod/cpuacct.usage", f"{1_900_000_000 * second}\n")
        else:
            usage = f"usage_usec {1_900_000 * second}\n"
            self.write("cg/pod/cpu.stat", f"{usage}{periods}throttled_usec {250_000 * second}\n")


@pytest.mark.parametrize("version", [1, 2])
def test_machine_and_container(tmp_path, version):
    kernel, sampler = Kernel(tmp_path, version), HostSampler(f"{tmp_path}/proc")
    for second in (5, 7):
        kernel.at(second)
        found = look(sampler, second)
    expected = {
        ("system.cpu.time", "user"): 3.2,
        ("system.cpu.time", "iowait"): 0.24,
        ("system.cpu.utilization", "idle"): 0.5,
        ("training.host.context_switches",): 1000,
        ("system.process.count", "running"): 3,
        ("system.memory.usage", "used"): 30 * 1024,
        ("container.cpu.time",): 3.8,
        ("training.container.cpu.limit",): 2,
        ("training.container.cpu.throttled.time",): 0.5,
        ("training.container.cpu.throttled.periods",): 8,
        ("training.container.memory.limit",): 50_000,
        ("training.container.memory.usage",): 40_000,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    load = found[LOAD_FACT]
    assert (load["machine_busy"], load["free_cores"]) == pytest.approx((0.47, 0.1))
    assert load["quota"] == 2
    assert (load["memory"], load["memory_free"]) == (300 * os.sysconf("SC_PAGE_SIZE"), 10_000)
