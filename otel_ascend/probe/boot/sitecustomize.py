"""Starts the probe in each Python process under `run`, which puts this folder on PYTHONPATH.

Any Python that the job starts reads this file, so it keeps to syntax that all of them know.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


class _OurPackage:
    """Finds `otel_ascend`, and nothing else that is installed beside it."""

    @staticmethod
    def find_spec(name, path=None, target=None):  # type: ignore[no-untyped-def]
        if name != "otel_ascend":
            return None
        from importlib.machinery import PathFinder

        home = os.path.normpath(os.path.join(_HERE, "..", "..", ".."))
        return PathFinder.find_spec(name, [home])


def _start_probe():  # type: () -> None
    sys.meta_path.insert(0, _OurPackage)
    try:
        from otel_ascend.probe import seen, startup

        seen.watch()
        startup.start()
    except Exception as error:
        sys.stderr.write("otel-ascend: this process is not observed: " + repr(error) + "\n")
    finally:
        sys.meta_path.remove(_OurPackage)


def _run_the_jobs_own():  # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
if sys.version_info >= (3, 9):  # noqa: UP036
    _start_probe()
_run_the_jobs_own()
