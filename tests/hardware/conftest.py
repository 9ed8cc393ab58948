import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("no C compiler for the stand-in libdcmi")
    folders = {}
    for api, flags in (("dcmi", []), ("dcmiv2", ["-DV2"])):
        folders[api] = folder = tmp_path_factory.mktemp(api)
        source = Path(__file__).with_name("libdcmi.c")
        output = ["-o", folder / "libdcmi.so"]
        subprocess.run(["cc", "-shared", "-fPIC", "-Wall", *flags, *output, source], check=True)
    return folders


class StandIn:
    def __init__(self, path, folder):
        self._path = path
        self.env = {"LD_LIBRARY_PATH": str(folder), "DCMI_STANDIN": str(path)}

    def script(self, *lines):
        self._path.with_suffix(".new").write_text("".join(f"{line}\n" for line in lines))
        os.replace(self._path.with_suffix(".new"), self._path)


@pytest.fixture
def dcmi(request, libraries, tmp_path, monkeypatch):
    """The stand-in, on the loader's path of this process and its children."""
    stand_in = StandIn(tmp_path / "dcmi.txt", libraries[getattr(request, "param", "dcmi")])
    for name, value in stand_in.env.items():
        monkeypatch.setenv(name, value)
    return stand_in
