"""What each feature adds to a step of a real model, beside PyTorch's own tools.

The modes take turns within one process, since the noise between processes is larger than they are.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
ROUNDS = 15


def models():
    import torch
    import transformers

    layers = [layer for _ in range(8) for layer in (torch.nn.Linear(256, 256), torch.nn.GELU())]
    mlp, batch = torch.nn.Sequential(*layers), torch.randn(64, 256)
    yield "16-layer MLP", mlp, lambda: mlp(batch).square().mean(), 20
    gpt = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    ids = torch.randint(50_000, (2, 128))
    yield "distilgpt2, 2 x 128 tokens", gpt, lambda: gpt(ids, labels=ids).loss, 1


def job():
    import torch
    from stopwatch import Stopwatch

    from otel_ascend.probe.link import link
    from otel_ascend.probe.plan import plan

    @contextlib.contextmanager
    def without_us():
        Stopwatch().switch(on=False)
        yield
        Stopwatch().switch(on=True)

    @contextlib.contextmanager
    def dumping():
        for mode in ("overflow", "off"):
            for listener in plan.on_change:
                listener(link.settings() | {"dump": mode})
            if mode == "overflow":
                yield

    modes = {
        "bare": without_us,
        "default": contextlib.nullcontext,
        "dump=overflow": dumping,
        "detect_anomaly": torch.autograd.detect_anomaly,
        "torch.profiler": torch.profiler.profile,
    }
    for title, model, loss, steps in models():
        optimizer, times = torch.optim.AdamW(model.parameters(), 1e-5), {name: [] for name in modes}
        for _ in range(ROUNDS + 1):
            for name, mode in modes.items():
                with mode():
                    began = time.thread_time()
                    for _ in range(steps):
                        optimizer.zero_grad()
                        loss().backward()
                        optimizer.step()
                    times[name].append((time.thread_time() - began) / steps)
        bare = times.pop("bare")[1:]
        print(f"{title}: {statistics.median(bare) * 1e3:.1f} ms a step")
        for name, spent in times.items():
            added = [own / base - 1 for own, base in zip(spent[1:], bare, strict=True)]
            low, middle, high = statistics.quantiles(added)
            print(f"  {name:16}{middle:+7.1%}  (quartiles {low:+.1%}, {high:+.1%})")
    beside_the_job(lambda: (loss().backward(), optimizer.step()))


def beside_the_job(step):
    import psutil

    family = psutil.Process().parent()
    ours = [family, *(child for child in family.children() if child != psutil.Process())]

    def spent():
        threads = time.process_time() - time.thread_time()
        return threads + sum(sum(process.cpu_times()[:2]) for process in ours)

    began, before = time.monotonic(), spent()
    while time.monotonic() < began + 30:
        step()
    print(
        f"  agent and our threads: {(spent() - before) / (time.monotonic() - began):.2%} of a core"
    )


if sys.argv[1:]:
    job()
else:
    with tempfile.TemporaryDirectory() as out:
        run = [Path(sys.executable).with_name("otel-ascend"), "run", "--out", out, "--", "env"]
        python = ["OMP_NUM_THREADS=1", ROOT / ".venv-frameworks/bin/python"]
        subprocess.run([*run, *python, __file__, "job"], stderr=subprocess.DEVNULL, check=True)
    print("Targets: default under 0.5%; dump=overflow under 10% and half of detect_anomaly.")
