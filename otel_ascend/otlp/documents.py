"""The small JSON files of a recording, which are replaced whole."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec

from otel_ascend.errors import UserError

T = TypeVar("T")


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def replace_file(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.new")
    with open(draft, "wb", opener=open_private) as file:
        file.write(content)
    draft.replace(path)


def write_document(path: Path, document: object) -> None:
    replace_file(path, msgspec.json.encode(document, enc_hook=str))


def read_document(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged: {error}") from error
