"""CPU sampling of 8 ranks with 64 workers and 2,000 threads, beside a plain psutil loop."""

import itertools
import os
import signal
import tempfile
import threading
import time
from pathlib import Path

import psutil

from otel_ascend.catalog.host import STATE_FACT
from otel_ascend.host.sampler import HostSampler
from otel_ascend.probe import startup
from otel_ascend.probe.link import link
from otel_ascend.probe.pipeline.watcher import pipeline
from otel_ascend.probe.wire import SESSION_VARIABLE
from otel_ascend.records import Fact, Origin

RANKS, WORKERS_EACH, THREADS = 8, 8, 2000
WORKER_THREADS = 3
ROUNDS = 46
CGROUP = Path("/sys/fs/cgroup")
PAUSE = 0.2  # Lets the caches cool, as they do between real samples.


def idle_process(threads):
    ready, tell = os.pipe()
    if pid := os.fork():
        os.read(ready, 1)
        os.close(ready), os.close(tell)
        return pid
    threading.stack_size(1 << 16)
    for _ in range(threads - 1):
        threading.Thread(target=time.sleep, args=(300,), daemon=True).start()
    os.write(tell, b".")
    time.sleep(300)
    os._exit(0)


def ours(job):
    sampler, node = HostSampler(), Origin("node")
    ranks = {pid: Origin(str(pid), rank) for rank, pid in enumerate(job)}
    stage = {"workers": WORKERS_EACH, "user": 0.0, "system": 0.0, "queue": 3, "queue_limit": 16}
    for pid, workers in job.items():
        state = {"cpu": (0.0, 0.0), "stages": {"DataLoader(Images)": {**stage, "pids": workers}}}
        sampler.observe(Fact(ranks[pid], STATE_FACT, 0, state))

    seconds = itertools.count(1)  # Each round does all the work of one at the default rate.

    def sample():
        sampler.sample(next(seconds) * 10**9, node, ranks)
        return sampler.drain()

    return sample


def plain(job, find_workers=False, by_thread=False):
    """Unless it is to find the workers, it is handed them, and told of none that come later."""
    tree = {psutil.Process(pid): list(map(psutil.Process, pids)) for pid, pids in job.items()}
    # What psutil does not offer: runnable tasks, time without a core, and the container's quota.
    others = [Path("/proc/stat"), *(Path(f"/proc/{pid}/schedstat") for pid in job)]
    for name in ("cpu.max", "cpu.stat", "cpu.cfs_*_us", "cpuacct.usage"):
        others += [*CGROUP.glob(name), *CGROUP.glob(f"cpu/{name}")]

    def sample():
        found = [psutil.cpu_times(), psutil.cpu_stats(), psutil.virtual_memory()]
        found += [psutil.cpu_count(), psutil.cpu_times_percent()]
        found += [path.read_text().split() for path in others]
        for rank, workers in tree.items():
            with rank.oneshot():
                found += [rank.cpu_times(), rank.memory_info(), rank.num_threads()]
                found.append(rank.cpu_affinity())
            if find_workers:
                rank.children()
            found += [worker.cpu_times() for worker in workers]
            if by_thread:
                found += rank.threads()
        return found

    return sample


def inside_a_rank():
    """CPU seconds a second of the thread that reports a rank's stages, with a queue that moves."""
    with tempfile.TemporaryDirectory() as session:
        os.environ[SESSION_VARIABLE] = session
        startup.start()
        link.join()
        depths = itertools.cycle(range(16))
        pipeline.stage("DataLoader(Images)", WORKERS_EACH).queue = lambda: (next(depths), 16)
        pipeline._young_since -= 60  # It looks more often in a pipeline's first 40 s.
        time.sleep(1)
        start = time.process_time()
        time.sleep(10)
        return (time.process_time() - start) / 10


def main():
    rank_threads = (THREADS - RANKS * WORKERS_EACH * WORKER_THREADS) // RANKS
    job = {}
    try:
        for _ in range(RANKS):
            workers = job[idle_process(rank_threads)] = []
            workers += (idle_process(WORKER_THREADS) for _ in range(WORKERS_EACH))
        loops = {
            "otel-ascend": ours(job),
            "psutil, given the pids": plain(job),
            "psutil, finding workers": plain(job, find_workers=True),
            "psutil, by thread": plain(job, by_thread=True),
        }
        times = {name: [] for name in loops}
        for _ in range(ROUNDS):
            for name, sample in loops.items():
                time.sleep(PAUSE)
                start = time.process_time()
                sample()
                times[name].append(time.process_time() - start)
    finally:
        for pid in [*job, *(pid for workers in job.values() for pid in workers)]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    cost = {name: sum(spent[1:]) / (ROUNDS - 1) for name, spent in times.items()}
    print(f"{'One sample':<25}{'CPU ms':>8}{'core at 1 Hz':>14}{'ours / this':>13}")
    for name, seconds in cost.items():
        print(
            f"{name:<25}{seconds * 1e3:>8.2f}{seconds:>14.2%}{cost['otel-ascend'] / seconds:>13.2f}"
        )
    inside = RANKS * inside_a_rank()
    total = inside + cost["otel-ascend"]
    print(f"Our threads inside the {RANKS} ranks add {inside:.2%} of a core: {total:.2%} in all.")
    print("Targets: under 2% of a core, and at most 0.33 of psutil.")


if __name__ == "__main__":
    main()
