from tests.support import TORCH_PYTHON, cli


def test_the_bridge_agrees_with_the_vendor_s_profiler(cann):
    lines = cli("verify", "--python", TORCH_PYTHON, env=cann()).stdout.splitlines()
    assert ["count", "in", "step", "6", "360", "360", "ok"] in map(str.split, lines)
    assert ["with", "a", "task", "id", "1,260", "1,260", "ok"] in map(str.split, lines)
    assert lines[-1] == "The bridge agrees with the vendor's profiler."


def test_lost_kernels_fail_the_check(cann):
    variables = cann("-DOLD") | {"STANDIN_FAULT": "lossy"}
    output = cli("verify", "--python", TORCH_PYTHON, env=variables, status=1).stdout
    assert ["count", "of", "Relu", "420", "0", "DIFFERS"] in map(str.split, output.splitlines())
    assert "launches: not checked" in output


def test_without_cann_it_says_so():
    assert "libmspti.so was not found" in cli("verify", status=2).stderr
