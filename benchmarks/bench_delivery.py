"""CPU time that `send` takes to read a kernel span and get it to a server, beside the stock SDK."""

import resource
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from stock_sdk import kernel_cost

from tests.backend import PROTOCOLS, Backend
from tests.support import cli

KERNELS = 2500
STEPS = (2, 402)  # the difference between two sizes leaves out the start-up
TARGET = 100  # times less than the SDK: a quarter of what a span may cost from end to end


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def send_cost(folder, protocol, compression):
    for cursor in folder.rglob("delivery.json"):
        cursor.unlink()
    with Backend(protocol, lambda request: setattr(request, "body", b"")) as backend:
        before = children_cpu()
        cli("send", folder, env=backend.env | {"OTEL_EXPORTER_OTLP_COMPRESSION": compression})
        return children_cpu() - before


def main():
    stock = kernel_cost()
    print(f"The stock SDK makes and encodes a kernel span in {stock * 1e6:.1f} µs.")
    print(f"{'send':<22}{'start-up':>10}{'a span':>12}{'SDK / ours':>12}{'target':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(steps)) for steps in STEPS]
        for steps, folder in zip(STEPS, folders, strict=True):
            job = ["--ranks", 1, "--steps", steps, "--kernels", KERNELS, "--trace", "all"]
            cli("simulate", *job, "--out", folder)
        for compression in ("none", "gzip"):
            for protocol in PROTOCOLS:
                small, large = (
                    min(send_cost(folder, protocol, compression) for _ in range(2))
                    for folder in folders
                )
                span = (large - small) / ((STEPS[1] - STEPS[0]) * KERNELS)
                target = f"{TARGET}x" if compression == "none" else ""
                name = f"{protocol}, {compression}"
                print(f"{name:<22}{small:>8.2f} s{span * 1e6:>9.2f} µs", end="")
                print(f"{stock / span:>11.0f}x{target:>8}")


if __name__ == "__main__":
    main()
