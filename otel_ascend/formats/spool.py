"""Rows in time order, however many there are and in whatever order the files hold them."""

import pickle
import tempfile
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import IO, Any, Generic, NamedTuple, TypeVar

import numpy as np

from otel_ascend.records import Batch, Ints, concatenate

B = TypeVar("B", bound=Batch[Any])
K = TypeVar("K", bound=Hashable)

_PAGE_ROWS = 4096
_WINDOW_ROWS = 32_768
_IN_MEMORY_BYTES = 4 << 20
FOREVER = (1 << 63) - (1 << 32)


class Index(dict[K, int]):
    """Numbers things as they are first looked up. `items_by_number` is the way back."""

    def __init__(self) -> None:
        self.items_by_number: list[K] = []

    def __missing__(self, item: K) -> int:
        number = self[item] = len(self)
        self.items_by_number.append(item)
        return number

    def numbers(self, items: Iterable[K]) -> Ints:
        return np.fromiter(map(self.__getitem__, items), np.int64)


def scratch_file() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)


class _Page(NamedTuple):
    first_ns: int
    offset: int
    rows: int


def in_order(batch: B) -> B:
    if (batch.start_ns[1:] >= batch.start_ns[:-1]).all():
        return batch
    return batch.take(np.argsort(batch.start_ns, kind="stable"))


def _distinct(batch: B) -> B:
    keys = np.stack([batch.label, batch.end_ns, batch.start_ns])
    order = np.lexsort(keys)
    return batch.take(order[np.diff(keys[:, order], prepend=-1).any(axis=0)])


class Spool(Generic[B]):
    """Sorted pages in a temporary file. All batches share one list of labels, which may grow."""

    def __init__(self) -> None:
        self.pages: list[_Page] = []
        self.repeats = False  # whether rows that are alike are one row, added twice
        self._file = scratch_file()
        self._labels: Any = ()

    def __len__(self) -> int:
        return sum(page.rows for page in self.pages)

    def add(self, batch: B) -> None:
        self._labels = batch.labels
        batch = replace(in_order(batch), labels=())
        for begin in range(0, len(batch), _PAGE_ROWS):
            page = batch.take(slice(begin, begin + _PAGE_ROWS))
            self.pages.append(_Page(int(page.start_ns[0]), self._file.seek(0, 2), len(page)))
            pickle.dump(page, self._file, pickle.HIGHEST_PROTOCOL)

    def load(self, page: _Page) -> B:
        self._file.seek(page.offset)
        batch: B = pickle.load(self._file)
        return replace(batch, labels=self._labels)

    def __iter__(self) -> Iterator[B]:
        cursor = Cursor(self)
        for begin, end in windows([self]):
            if batch := cursor.between(begin, end):
                yield batch


class Cursor(Generic[B]):
    """Reads a spool forwards."""

    def __init__(self, spool: Spool[B]) -> None:
        self._spool = spool
        self._unread = sorted(spool.pages, reverse=True)
        self._held: list[B] = []

    def between(self, begin: int, end: int) -> B | None:
        """The rows that start in this span of time. Neither bound may ever fall."""
        while self._unread and self._unread[-1].first_ns < end:
            self._held.append(self._spool.load(self._unread.pop()))
        self._held = [page for page in self._held if page.start_ns[-1] >= begin]
        parts = [page.take(slice(*page.start_ns.searchsorted((begin, end)))) for page in self._held]
        parts = [part for part in parts if part]
        if not parts:
            return None
        return (_distinct if self._spool.repeats else in_order)(concatenate(parts))


def windows(spools: Iterable[Spool[Any]]) -> Iterator[tuple[int, int]]:
    """Cuts all of time into spans that each hold a bounded share of these spools' rows."""
    begin, rows = -FOREVER, 0
    for page in sorted(page for spool in spools for page in spool.pages):
        if rows >= _WINDOW_ROWS and page.first_ns > begin:
            yield begin, page.first_ns
            begin, rows = page.first_ns, 0
        rows += page.rows
    yield begin, FOREVER
