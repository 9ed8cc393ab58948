"""What marks a folder as one node's recording, and its format."""

from pathlib import Path

import msgspec

from otel_ascend.errors import UserError
from otel_ascend.otlp.documents import read_document

FORMAT = 1
MANIFEST_FILE = "manifest.json"


class _Versioned(msgspec.Struct):
    format: int


class Manifest(_Versioned):
    run_id: str
    host: str
    source: str
    started_ns: int


def read_manifest(folder: Path) -> Manifest:
    version = read_document(folder / MANIFEST_FILE, _Versioned).format
    if version > FORMAT:
        raise UserError(
            f"{folder} has recording format {version}, and this otel-ascend reads up to "
            f"{FORMAT}: upgrade it"
        )
    return read_document(folder / MANIFEST_FILE, Manifest)


def node_folders(path: Path) -> list[Path]:
    """The node recordings at or below a path, oldest first."""
    if not path.is_dir():
        raise UserError(f"{path} is not a folder" if path.exists() else f"{path} does not exist")
    folders = [
        manifest.parent
        for manifest in path.rglob(MANIFEST_FILE)
        if (manifest.parent / "summary.json").exists()  # other tools write manifests too
    ]
    if not folders:
        raise UserError(
            f"{path} holds no recording that you can read; for a profiler's files, "
            "use `otel-ascend import` first"
        )
    return sorted(folders, key=lambda folder: read_manifest(folder).started_ns)
