import pytest

from tests.support import cli


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """A healthy simulated job, and the same with one kernel grown slow."""
    folder = tmp_path_factory.mktemp("runs")
    for name, fault in (("healthy", []), ("slow", ["--fault", "slow_kernel"])):
        size = ["--ranks", 2, "--steps", 100, "--kernels", 300, "--trace-every", 100]
        cli("simulate", *size, *fault, "--run-id", name, "--out", folder / name)
    return folder
