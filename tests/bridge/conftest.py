import functools
import sys

import pytest

from tests.bridge.install import build_cann
from tests.support import observe, script


@pytest.fixture(scope="session")
def cann(tmp_path_factory):
    """The variables of a stand-in CANN, built with these compiler flags."""
    return functools.cache(lambda *flags: build_cann(tmp_path_factory.mktemp("cann"), *flags))


@pytest.fixture(scope="session")
def traced(tmp_path_factory, cann):
    """Runs a job's source on the stand-ins, and gives the finished process and its signals."""

    def run(source, mode="kernels", flags=(), python=sys.executable, trace="all", **variables):
        folder = tmp_path_factory.mktemp("job")
        settings = ("--device-trace", mode, "--trace", trace)
        job = script(folder, source)
        return observe(folder, python, job, flags=settings, env=cann(*flags) | variables)

    return run


@pytest.fixture(scope="session")
def by_step():
    """Groups spans by the number of the step whose trace they are in."""

    def group(signals, spans):
        numbers = {
            step.trace: step.attributes["training.step.number"]
            for step in signals.named("training.step")
        }
        groups = {}
        for span in sorted(spans, key=lambda span: span.start):
            groups.setdefault(numbers.get(span.trace), []).append(span)
        return groups

    return group
