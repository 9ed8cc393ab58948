"""Reads SQLite files whose schema varies, without ever writing to them or beside them."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from otel_ascend.formats.tables import NO_ID, decode, key_of
from otel_ascend.records import ABSENT, Ints

MAGIC = b"SQLite format 3\0"
_FETCH_ROWS = 8192


def _column(table: str, name: str) -> str:
    column = f'{table}."{name}"'
    return f"CAST({column} AS INT)" if name.endswith("Ns") else column  # some tables store text


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.text_factory = decode
        self._tables = {n for (n,) in self.all("SELECT name FROM sqlite_master WHERE type='table'")}

    def all(self, query: str, *values: object) -> list[Any]:
        return self._connection.execute(query, values).fetchall()

    def has(self, table: str) -> bool:
        return table in self._tables and bool(self.all(f"SELECT 1 FROM {table} LIMIT 1"))

    def select(self, table: str, *columns: str) -> str:
        """SQL for these columns, each given by its spellings, with NULL for a missing one."""
        names = {key_of(n): n for (n,) in self.all("SELECT name FROM pragma_table_info(?)", table)}
        found = ([names[k] for k in map(key_of, c.split()) if k in names] for c in columns)
        quoted = (same[0].replace('"', '""') if same else None for same in found)
        return ", ".join(_column(table, name) if name else "NULL" for name in quoted)

    def rows(self, table: str, *columns: str) -> list[Any]:
        if not self.has(table):
            return []
        return self.all(f"SELECT {self.select(table, *columns)} FROM {table}")

    def columns(self, query: str) -> Iterator[list[tuple[Any, ...]]]:
        """The result in blocks, each as a list of its columns."""
        cursor = self._connection.execute(query)
        while rows := cursor.fetchmany(_FETCH_ROWS):
            yield list(zip(*rows, strict=True))

    def table(self, table: str, *columns: str, where: str = "1") -> Iterator[list[tuple[Any, ...]]]:
        if self.has(table):
            yield from self.columns(
                f"SELECT {self.select(table, *columns)} FROM {table} WHERE {where}"
            )

    def enumeration(self, table: str) -> dict[Any, str]:
        return dict(self.rows(table, "id", "name"))

    @cached_property
    def _strings(self) -> dict[int, str]:
        return dict(self.rows("STRING_IDS", "id", "value"))

    def text(self, string: Any) -> str:
        """The profilers store text as an id into STRING_IDS; a few columns hold it as it is."""
        return string if isinstance(string, str) else self._strings.get(string) or ""


@contextmanager
def opened(path: Path) -> Iterator[Database]:
    with ExitStack() as stack:
        uri, log = f"{path.as_uri()}?immutable=1", Path(f"{path}-wal")
        if log.exists() and log.stat().st_size:  # Reading the log would write to the folder.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for source in (path, log):
                shutil.copyfile(source, folder / source.name)
            uri = (folder / path.name).as_uri()
        yield Database(stack.enter_context(closing(sqlite3.connect(uri, uri=True))))


def integers(column: Sequence[Any]) -> Ints:
    return np.array(column, np.int64)


def ids(column: Sequence[Any]) -> Ints:
    values = np.array(column, float)
    return np.where((values >= 0) & (values < NO_ID), values, ABSENT).astype(np.int64)
