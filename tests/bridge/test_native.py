"""The shim under sanitizers, for the other architecture, and left out for want of a compiler."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.bridge.install import STANDINS
from tests.support import ROOT, environment, observe, recorded, script

pytestmark = pytest.mark.native

NATIVE = ROOT / "otel_ascend/bridge/native"
STRICT = ("-std=gnu23", "-Wall", "-Wextra", "-Werror", "-fvisibility=hidden", "-pthread")
AARCH64 = ROOT / ".tools/aarch64/bin/aarch64-conda-linux-gnu"
UV = Path(sys.executable).with_name("uv")


def build_shim(folder, compiler, *flags):
    shim = folder / "libotel_ascend.so"
    sources = sorted(NATIVE.glob("*.c"))
    command = [compiler, *STRICT, *flags, "-shared", "-fPIC", *sources, "-ldl", "-o", shim]
    subprocess.run(command, check=True)
    return shim


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def stress(request, tmp_path_factory, cann):
    """The stress program and the stand-ins' folder, all built with one sanitizer."""
    folder = tmp_path_factory.mktemp("stress")
    flags = ("-O1", "-g", f"-fsanitize={request.param}", "-fno-sanitize-recover=all")
    libraries = Path(cann(*flags)["ASCEND_HOME_PATH"], "lib64")
    linked = [build_shim(folder, "cc", *flags), *libraries.iterdir()]
    command = ["cc", *flags, "-pthread", f"-I{NATIVE}", STANDINS / "stress.c", *linked]
    subprocess.run([*command, "-o", folder / "stress"], check=True)
    return folder / "stress", libraries


@pytest.mark.parametrize(("mode", "library"), [("kernels", "mspti"), ("launches", "profapi")])
def test_sanitizers_find_nothing_and_nothing_is_lost(stress, tmp_path, mode, library):
    program, libraries = stress
    command = (program, mode, libraries / f"lib{library}.so")
    done, signals = observe(tmp_path, *command, flags=["--trace", "all"])
    assert "Sanitizer" not in done.stderr
    assert signals.report["dropped"] == 0
    if mode == "kernels":
        assert signals.report["kernels"]["count"] == 80_800
    else:
        assert sum(frame.count(b"ascend.launch") for frame in signals.frames["traces"]) == 80_000


def test_it_compiles_for_aarch64(tmp_path):
    shim = build_shim(tmp_path, f"{AARCH64}-gcc", "-O2")
    assert int.from_bytes(shim.read_bytes()[18:20], "little") == 183  # ELF's number for aarch64
    listing = subprocess.check_output([f"{AARCH64}-nm", "-D", shim], text=True)
    exported = {line.split()[2] for line in listing.splitlines() if " T " in line}
    assert exported == {"MsprofReporterCallback", "otel_ascend_start", "otel_ascend_stop"}
    assert "Py" not in listing


def test_it_installs_without_a_compiler_and_says_what_is_missing(tmp_path, cann):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "otel_ascend", source / "otel_ascend", ignore=shutil.ignore_patterns("*.so")
    )
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    install = [UV, "pip", "install", "-q", "--python", sys.executable, "--no-deps"]
    command = [*install, "--target", tmp_path / "site", source]
    subprocess.run(command, env=environment(CC=tmp_path / "no-cc"), check=True)
    assert not list((tmp_path / "site").rglob("*.so"))

    job = script(tmp_path, "import otel_ascend\nwith otel_ascend.step(): print('trained')")
    flags = ["--out", tmp_path / "out", "--device-trace", "kernels"]
    done = subprocess.run(
        [sys.executable, "-m", "otel_ascend", "run", *flags, "--", sys.executable, job],
        cwd=tmp_path,
        env=environment(**cann() | {"PYTHONPATH": tmp_path / "site"}),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "trained\n")
    assert done.stderr.count("installed without a C23 compiler") == 1
    assert recorded(tmp_path / "out").report["steps"] == 1
