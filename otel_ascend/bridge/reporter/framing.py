"""Cuts payloads into entries, wherever the calls or slices that brought them were split."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Rows: TypeAlias = NDArray[Any]
T = TypeVar("T")
MAX_ENTRY_BYTES = 1 << 20
_RETRIES = 8  # from either end of a bad entry; trying every piece would take quadratic time


def layout(size: int, **fields: tuple[int, str]) -> np.dtype[Any]:
    """A binary record, from the offset and type of each field that we read."""
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype(
        {"names": list(fields), "offsets": offsets, "formats": formats, "itemsize": size}
    )


@dataclass
class TextFramer(Generic[T]):
    """`parse` raises ValueError on a malformed entry."""

    terminator: bytes
    parse: Callable[[str], T]
    refused: int = 0
    _pieces: tuple[bytes, ...] = ()

    def feed(self, payloads: Iterable[bytes]) -> Iterator[T]:
        for payload in payloads:
            *entries, rest = payload.split(self.terminator)
            for entry in entries:
                yield from self._close(entry)
            if rest:
                self._pieces += (rest,)
            if len(self._pieces) > 4096 or sum(map(len, self._pieces)) > MAX_ENTRY_BYTES:
                self._pieces = ()
                self.refused += 1

    def finish(self) -> Iterator[T]:
        """The last entry, which may lack its terminator."""
        return self._close(b"")

    def _close(self, last: bytes) -> Iterator[T]:
        pieces, self._pieces = (*self._pieces, last), ()
        # What an earlier call left over may be junk instead of this entry's beginning.
        for first in sorted({*range(len(pieces))[:_RETRIES], *range(len(pieces))[-_RETRIES:]}):
            try:
                text = b"".join(pieces[first:]).decode("utf-8-sig").strip("\0 \t\r\n")
                if text and not text.replace("\t", " ").isprintable():
                    continue
                parsed = [self.parse(text)] if text else []
            except ValueError:
                continue
            self.refused += first > 0
            yield from parsed
            return
        self.refused += 1


@dataclass
class BinaryFramer:
    """`valid` tells real records from junk, and from records read at the wrong offset."""

    record: np.dtype[Any]
    valid: Callable[[Rows], NDArray[np.bool_]]
    refused: int = 0
    _rest: bytes = b""

    def feed(self, payloads: Sequence[bytes]) -> Rows:
        rows, rest = self._cut(b"".join([self._rest, *payloads]))
        if self.valid(rows).all():
            self._rest = rest
            return rows
        return np.concatenate([self._salvage(payload) for payload in payloads])

    def finish(self) -> None:
        self.refused += bool(self._rest.strip(b"\0 \r\n"))
        self._rest = b""

    def _cut(self, data: bytes) -> tuple[Rows, bytes]:
        count = len(data) // self.record.itemsize
        return np.frombuffer(data, self.record, count), data[count * self.record.itemsize :]

    def _salvage(self, payload: bytes) -> Rows:
        """Reads a payload as the sequel of the last one or, if that gives less, by itself."""
        rows, rest = self._cut(self._rest + payload)
        good = self.valid(rows)
        if not good.all():
            own_rows, own_rest = self._cut(payload)
            own_good = self.valid(own_rows)
            better = own_good.sum() > good.sum() or (len(own_rows) and own_good.all())
            if self._rest and better:
                rows, rest, good = own_rows, own_rest, own_good
            elif not good.any():
                rest = b""
            is_padding = not self._rest and not payload.strip(b"\0")
            self.refused += not is_padding
        self._rest = rest
        kept: Rows = rows[good]
        return kept
