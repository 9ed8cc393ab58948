"""What the bridge must settle before a job starts."""

from collections.abc import Mapping

from otel_ascend.probe.ascend import libraries

_AVAILABLE = (
    "MSPTI is available but off: add --device-trace kernels to see what the device does in each"
    " step. Its maker puts the cost at 3 to 5% of training throughput."
)


def prepare(device_trace: str, environ: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Extra variables for the job, and lines for the summary.

    Problems are left for the ranks to report: the job's own script may yet set CANN up.
    """
    if device_trace == "kernels":
        return libraries.with_preload(device_trace, environ)[0], []
    if device_trace == "off" and libraries.find(libraries.LIBRARIES["kernels"], environ):
        return {}, [_AVAILABLE]
    return {}, []
