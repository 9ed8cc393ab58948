import sys

import pytest

from tests.support import observe, script

PROFILING = {"PROFILING_MODE": "true", "PROFILING_OPTIONS": "training_trace:task_trace"}


@pytest.fixture(scope="session")
def profiled(tmp_path_factory):
    """Runs a job's source with profiling on, and gives the finished process and its signals."""

    def run(source, *arguments, **variables):
        folder = tmp_path_factory.mktemp("job")
        command = (sys.executable, script(folder, source), *arguments)
        return observe(folder, *command, flags=["--trace", "all"], env=PROFILING | variables)

    return run
