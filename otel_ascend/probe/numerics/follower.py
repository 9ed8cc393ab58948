"""Tells of the dumps that MindSpore itself writes, so that nothing is dumped twice."""

from __future__ import annotations

import csv
import glob
import os
import sys
import time
from collections.abc import Iterator

from otel_ascend.probe.link import link
from otel_ascend.probe.numerics import operators, tensors
from otel_ascend.probe.numerics.orders import Orders
from otel_ascend.probe.numerics.store import Store, announce
from otel_ascend.probe.numerics.tensors import Place, Tensor

_LAG = 3  # iterations by which an asynchronous dump may trail the job

Dumped = tuple[Place, Tensor, str]


class Follower:
    def __init__(self, orders: Orders, store: Store) -> None:
        self._orders, self._store = orders, store
        self._since_us = time.time_ns() // 1000  # older files are an earlier run's
        self._read: dict[int, dict[str, int]] = {}  # by iteration: files, with their rows

    def poll(self, key: float) -> operators.Culprit | None:
        orders, dumped = self._orders, []
        latest = orders.iteration(key)
        self._read = {at: self._read.get(at, {}) for at in range(latest - _LAG, latest + 2)}
        root = os.path.join(orders.config_folder or "", f"rank_{link.rank}", orders.net_name)
        for graph in glob.glob(os.path.join(glob.escape(root), "*")):
            for iteration, read in self._read.items():
                if os.path.isdir(folder := os.path.join(graph, str(iteration))):
                    dumped += self._news(folder, read)
        dumped.sort(key=lambda item: item[0].time_us)
        culprit = operators.first_overflow(operators.group(item[:2] for item in dumped))
        wanted = [place for place, _ in culprit.operator.tensors] if culprit else []
        for place, tensor, path in dumped:
            orders.selects(place.kind, place.name)
            if orders.mode != "overflow" or place in wanted:  # a CPU dumps every kernel even so
                announce(place, tensor, path, orders.mode)
        return culprit

    def _news(self, folder: str, read: dict[str, int]) -> list[Dumped]:
        paths = (os.path.join(folder, name) for name in os.listdir(folder))
        theirs = [path for path in paths if path not in self._store.written]
        arrays = [path for path in theirs if path.endswith(".npy")]
        table = os.path.join(folder, tensors.STATISTIC_FILE)
        if not self._orders.tensors:
            found = list(_rows(table, read)) if table in theirs else []
            return [item for item in found if item[0].time_us >= self._since_us]
        names = tensors.long_names(folder)
        return [x for path in arrays if path not in read for x in self._array(path, names, read)]

    def _array(self, path: str, names: dict[str, str], read: dict[str, int]) -> Iterator[Dumped]:
        numpy, name = sys.modules["numpy"], os.path.basename(path)
        parsed = tensors.parse_file_name(names.get(name, name))
        if parsed and parsed[0].time_us >= self._since_us:
            try:
                tensor = tensors.of_array(numpy, numpy.load(path), parsed[1])
            except (OSError, ValueError, EOFError):  # still being written
                return
            read[path] = 1
            yield parsed[0], tensor._replace(data=None), path


def _rows(path: str, read: dict[str, int]) -> Iterator[Dumped]:
    with open(path, encoding="utf-8", errors="replace") as file:
        rows = list(csv.DictReader(line for line in file if line.endswith("\n")))
    rows, read[path] = rows[read.get(path, 0) :], len(rows)
    return ((*tensors.of_row(row), path) for row in rows)
