"""Prints the folder that holds the shim and its header, for a compiler's -I and -L."""

import os
import sys

from otel_ascend.probe.ascend.libraries import SHIM, shim_problem

if problem := shim_problem():
    sys.exit(problem)
print(os.path.dirname(SHIM))
