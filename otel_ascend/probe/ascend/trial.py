"""Run as a script, by any Python: starts and stops a source, and prints how that went."""

from __future__ import annotations

import ctypes
import json
import resource
import sys


class Shim:
    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)  # whose calls release the GIL
        self._library.otel_ascend_start.restype = ctypes.c_char_p
        self._library.otel_ascend_stop.restype = ctypes.c_bool

    def start(self, mode: str, library: str) -> str | None:
        """Gives what went wrong, if anything."""
        path = library.encode(errors="surrogateescape")
        problem = self._library.otel_ascend_start(mode.encode(), path)
        return problem.decode(errors="replace") if problem else None

    def stop(self, exiting: bool) -> bool:
        return bool(self._library.otel_ascend_stop(ctypes.c_bool(exiting)))


def _try(shim_path: str, mode: str, library: str) -> tuple[str | None, bool]:
    try:
        shim = Shim(shim_path)
    except OSError as error:
        return f"the shim does not load in the job's Python: {error}", False
    if problem := shim.start(mode, library):
        return problem, "LD_PRELOAD" in problem
    if not shim.stop(exiting=False):
        return "it hung when stopped", False
    # Before MSPTI had this function, CANN and torch_npu knew it to be there only by LD_PRELOAD.
    return None, mode == "kernels" and not hasattr(ctypes.CDLL(library), "msptiActivityIsEnabled")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print(f"otel-ascend trial: {json.dumps(_try(*sys.argv[1:]))}", flush=True)
