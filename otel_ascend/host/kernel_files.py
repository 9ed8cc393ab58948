"""Files of /proc and /sys, kept open: opening one costs more than reading it."""

import os
from typing import Any

MAX_OPEN = 400  # well under the usual limit of 1,024 descriptors


class KernelFiles:
    """A kept descriptor of a process also never reads another process that reuses its pid."""

    def __init__(self) -> None:
        self._open: dict[str, int] = {}
        self._used: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelFiles, ()

    def __del__(self) -> None:
        for descriptor in self._open.values():
            os.close(descriptor)

    def _descriptor(self, path: str) -> int:
        self._used.add(path)
        if (descriptor := self._open.get(path)) is None:
            if len(self._open) >= MAX_OPEN:
                os.close(self._open.popitem()[1])
            descriptor = self._open[path] = os.open(path, os.O_RDONLY)
        return descriptor

    def read(self, path: str, size: int = 1024) -> bytes:
        """The file's first `size` bytes, or none if it or its process is gone."""
        try:
            return os.pread(self._descriptor(path), size, 0)
        except OSError:
            return b""

    def count_folders(self, path: str) -> int | None:
        try:
            return os.fstat(self._descriptor(path)).st_nlink - 2
        except OSError:
            return None

    def close_unused(self) -> None:
        """Closes the files that were not read since the last call."""
        for path in self._open.keys() - self._used:
            os.close(self._open.pop(path))
        self._used.clear()
