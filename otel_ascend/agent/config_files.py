"""Follows the config files while the job runs. They are only ever read."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from otel_ascend import service_config
from otel_ascend.errors import UserError, say
from otel_ascend.settings import FIXED, Loaded, Settings, read_config, values_of

_MAX_BYTES = 1 << 20


class _Version(NamedTuple):
    content: bytes
    modified_ns: int


def _version(path: Path) -> _Version | None:
    """Opened each time, since NFS answers a `stat` from its cache for up to a minute."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return _Version(file.read(_MAX_BYTES + 1), os.fstat(file.fileno()).st_mtime_ns)
    except OSError:
        return None


def with_service_file(settings: Settings) -> Settings:
    """Adds msServiceProfiler's file. It may be meant for another program, so it stops no job."""
    name = os.environ.get(service_config.VARIABLE)
    if not name or not isinstance(settings, Loaded):
        return settings
    path, values, problems = Path(name).expanduser().absolute(), dict[str, Any](), list[str]()
    try:
        if (version := _version(path)) and version.content.strip():
            values, problems = service_config.read(path, version.content)
        elif not version and os.path.lexists(path):
            problems = [f"cannot read {path}"]
    except UserError as error:
        problems = [str(error)]
    for problem in problems:
        say(f"{problem}; going on without it")
    sources = settings.sources
    return replace(sources, files={path: values, **sources.files}, service_file=path).settings()


@dataclass
class _File:
    seen: _Version | None = None  # at the last look
    taken: _Version | None = None
    tolerated: list[str] = field(default_factory=list)  # problems that it had from the start


class ConfigFiles:
    def __init__(self, settings: Loaded) -> None:
        self._sources = settings.sources
        self._fixed = {name: getattr(settings, name) for name in FIXED}
        self._files = {path: _File() for path in self._sources.files}
        for path, file in self._files.items():
            self._begin(path, file)

    def _begin(self, path: Path, file: _File) -> None:
        """The file may have changed since the launch read it, and then that is still to come."""
        version = file.seen = _version(path)
        try:
            values, problems = self._read(path, version) if version else ({}, [])
        except UserError:
            values, problems = {}, []
        if _live(values) == _live(self._sources.files[path]):
            file.taken, file.tolerated = version, problems

    def look(self) -> bool:
        """Whether a file has changed and then rested since the last look, as a whole one does."""
        due = False
        for path, file in self._files.items():
            before, file.seen = file.seen, _version(path)
            due |= file.seen is not None and before == file.seen != file.taken
            if before != file.seen:
                return False
        return due

    def take(self) -> tuple[Settings | None, list[str]]:
        """The new settings, if a good file was saved, and what to tell the user."""
        saved, problems = False, list[str]()
        for path, file in self._files.items():
            if file.seen is None or file.seen == file.taken:
                continue
            file.taken = file.seen
            try:
                values, wrong = self._read(path, file.seen)
                if new := [problem for problem in wrong if problem not in file.tolerated]:
                    raise UserError("; ".join(new))
            except UserError as error:
                problems.append(f"{error}; keeping the last good settings")
                continue
            problems += self._without_effect(path, values)
            self._sources = replace(self._sources, files={**self._sources.files, path: values})
            saved = True
        return Settings(
            **values_of(self._sources.settings()) | self._fixed
        ) if saved else None, problems

    def _read(self, path: Path, version: _Version) -> tuple[dict[str, Any], list[str]]:
        if not version.content.strip():
            raise UserError(f"{path} is empty")
        if len(version.content) > _MAX_BYTES:
            raise UserError(f"{path} is over 1 MB")
        if path == self._sources.service_file:
            return service_config.read(path, version.content)
        return read_config(path, version.content), []

    def _without_effect(self, path: Path, values: dict[str, Any]) -> Iterator[str]:
        sources, is_service = self._sources, path == self._sources.service_file
        stronger = {name: place for name, (_, place) in sources.pinned.items()}
        for other, found in sources.files.items() if is_service else ():
            stronger = {name: str(other) for name in found if other != path} | stronger
        for name, value in (_live(values) if is_service else values).items():
            if value in (sources.files[path].get(name), getattr(sources.settings(), name)):
                continue
            if name in FIXED:
                yield f"{name} in {path} cannot change while the job runs"
            elif name in stronger:
                yield f"{path} changes {name} in vain, since {stronger[name]} overrides it"


def _live(values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in FIXED}
