"""Calls us back when the job has imported a module, and never imports it for the job."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # `typing` would cost each child process of the job milliseconds
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_waiting: dict[str, list[Callable[[Any], object]]] = {}


def when_imported(name: str, callback: Callable[[Any], object]) -> None:
    """Calls back with the module, now if it is loaded. The callback's errors stay with us."""
    if sys.modules.get(name) is not None:
        _call(callback, sys.modules[name])
        return
    _waiting.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def forget() -> None:
    _waiting.clear()
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)


def _call(callback: Callable[[Any], object], module: Any) -> None:
    try:
        callback(module)
    except Exception as error:
        from otel_ascend.probe.guard import failed

        failed(f"observing {module.__name__}", error)


class _Loader:
    """Stands in for a module's loader until the module runs, which then sees only the real one."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in _waiting.pop(self._spec.name, ()):
            _call(callback, sys.modules.get(self._spec.name, module))


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()  # other import hooks ask every finder too

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in sys.meta_path:
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._searching.discard(name)


_finder = _Finder()
