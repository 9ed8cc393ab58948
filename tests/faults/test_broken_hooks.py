import pytest

from tests.support import ROOT, TORCH_PYTHON, observe


@pytest.mark.faults
def test_an_exception_anywhere_under_a_hook_stays_out_of_the_job(tmp_path):
    done, _ = observe(tmp_path, TORCH_PYTHON, ROOT / "tests/faults/broken_hooks.py")
    *escaped, tried = done.stdout.splitlines()
    assert escaped == []
    assert int(tried) > 50
    assert "failed, and the job goes on: MemoryError: injected" in done.stderr
    assert "Traceback" not in done.stderr
