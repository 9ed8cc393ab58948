"""Writes one rank's dumps, for its user alone and up to a cap, and tells the agent of each."""

from __future__ import annotations

import csv
import hashlib
import io
import math
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from otel_ascend.catalog import numerics
from otel_ascend.probe.events import send_event
from otel_ascend.probe.link import link
from otel_ascend.probe.numerics import tensors
from otel_ascend.probe.numerics.orders import Orders
from otel_ascend.probe.numerics.tensors import CATEGORIES, Place, Tensor
from otel_ascend.probe.timeline import timeline

_LONGEST_NAME = 255
_BLOCK = 4096  # what the smallest file takes of a disk
_FULL = "dump_max_size was reached"


def announce(place: Place, tensor: Tensor, path: str, reason: str) -> None:
    body, attributes = tensors.describe(place, tensor, path)
    send_event(numerics.DUMP, body, {numerics.DUMP_REASON: reason, **attributes}, "INFO")


def _make_private(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_private(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)  # another rank may be quicker


def _append(path: str, *parts: Any) -> None:
    def private(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW, 0o600)

    with open(path, "ab", opener=private) as file:
        file.writelines(parts)


def _line(cells: Iterable[Any]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode(errors="replace")


def _as_text(name: str) -> str:
    """A spreadsheet must not take a module's name for a formula."""
    return f"'{name}" if name.startswith(tuple("=+-@")) else name


class Store:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._used: int | None = None
        self._lost: dict[str, int] = {}
        self._said: set[str] = set()
        self.written: set[str] = set()  # paths, kept only where MindSpore writes beside us

    @property
    def _root(self) -> str:
        return os.path.join(self._orders.folder, f"rank_{link.rank}")

    def save(self, place: Place, size: int, fetch: Callable[[], Tensor]) -> None:
        """`fetch` waits for the device, so it is not called for a tensor that would not fit."""
        orders = self._orders
        if not link.join() or (place.role not in orders.roles and place.kind != tensors.PARAMETER):
            return
        if not self._fits(size + _BLOCK if orders.tensors else _BLOCK):
            self._lose(_FULL, f"dumps in {self._root} have reached dump_max_size; more are lost")
            return
        tensor, iteration = fetch(), orders.iteration(timeline.key)
        folder = os.path.join(self._root, orders.net_name, "0", str(iteration))
        try:
            path = self._write(folder, place, size, tensor)
        except OSError as error:
            self._lose("the disk refused them", f"cannot dump to {self._root}: {error.strerror}")
        else:
            announce(place, tensor, path, orders.mode)

    def _write(self, folder: str, place: Place, size: int, tensor: Tensor) -> str:
        _make_private(folder)
        path = ""
        if self._orders.statistics or tensor.data is None:
            path = os.path.join(folder, tensors.STATISTIC_FILE)
            self._write_row(path, place, size, tensor)
        if self._orders.tensors and tensor.data is not None:
            name = tensors.file_name(place, tensor.dtype)
            if len(name.encode()) > _LONGEST_NAME:
                long, name = name, hashlib.sha256(name.encode()).hexdigest()[:32] + ".npy"
                self._add(os.path.join(folder, tensors.MAPPING_FILE), _line((name, long)))
            path = os.path.join(folder, name)
            self._add(path, tensors.npy_header(tensor.descr, tensor.shape), tensor.data)
        return path

    def _write_row(self, path: str, place: Place, size: int, tensor: Tensor) -> None:
        chosen, found = self._orders.categories, tensor.statistics
        if "md5" in chosen and tensor.data is not None:
            found = {**found, "md5": hashlib.md5(tensor.data, usedforsecurity=False).hexdigest()}
        if not os.path.exists(path):
            self._add(path, _line((*tensors.STATISTIC_HEAD, *(CATEGORIES[x] for x in chosen))))
        shape = f"({','.join(map(str, tensor.shape))})"
        cells = (place.kind, _as_text(place.name), *place[2:], size, tensor.dtype, shape)
        self._add(path, _line((*cells, *(found.get(name, "null") for name in chosen))))

    def _add(self, path: str, *parts: Any) -> None:
        self._used = (self._used or 0) + sum(map(len, parts))
        if self._orders.config_folder:
            self.written.add(path)
        _append(path, *parts)

    def _fits(self, size: int) -> bool:
        if self._used is None:  # a job that restarts keeps to the same cap
            files = (os.path.join(at, x) for at, _, names in os.walk(self._root) for x in names)
            self._used = sum(os.lstat(path).st_size for path in files)
        return self._used + size <= self._orders.max_size

    def _lose(self, reason: str, text: str) -> None:
        self._lost[reason] = self._lost.get(reason, 0) + 1
        if reason not in self._said:
            self._said.add(reason)
            link.message("notice", text=text)

    def count_losses(self) -> None:
        while self._lost:
            reason, amount = self._lost.popitem()
            link.message("dropped", what="dumps", reason=reason, amount=amount)


def size_of(shape: tuple[int, ...], dtype: str) -> int:
    """In a file, where bfloat16 and float8 take 32 bits."""
    bits = re.search(r"\d+", dtype)
    wide = dtype.startswith(("bfloat", "float8"))
    return math.prod(shape) * (4 if wide else max(int(bits[0]) // 8, 1) if bits else 1)
