"""Builds a stand-in CANN installation."""

import subprocess
from pathlib import Path

STANDINS = Path(__file__).parent / "standins"


def build_cann(root, *flags):
    """Gives the variables that CANN's set_env.sh would set."""
    (root / "lib64").mkdir(parents=True)
    for name in ("mspti", "profapi"):
        output = root / f"lib64/lib{name}.so"
        command = ["cc", "-O2", "-shared", "-fPIC", "-pthread", *flags, STANDINS / f"{name}.c"]
        subprocess.run([*command, "-o", output], check=True)
    return {"ASCEND_HOME_PATH": str(root), "PYTHONPATH": str(STANDINS)}
