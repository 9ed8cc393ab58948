"""Streams the events of a Chrome trace, which is one line of up to many gigabytes."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from otel_ascend.errors import UserError
from otel_ascend.formats.base import HEAD_BYTES, File

_BLOCK_BYTES = 1 << 17  # Its events fit the CPU's cache, which doubles the speed.
_MAX_EVENT_BYTES = 64 << 20
_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{.*?"traceEvents"\s*:\s*)?\[', re.DOTALL)
_BETWEEN_EVENTS = re.compile(rb"\}\s*,\s*\{")
_NOT_JSON = re.compile(rb"(?<=:)\s*(?:NaN|-?Infinity|-?inf|nan)(?=\s*[,}])")


class Args(msgspec.Struct, gc=False):
    """Only what we use: the decoder skips the rest, call stacks above all, at little cost."""

    name: Any = None
    labels: Any = None
    task_type: str | None = msgspec.field(name="Task Type", default=None)
    task_id: int | str | None = msgspec.field(name="Task Id", default=None)
    shapes: Any = msgspec.field(name="Input Dims", default="")
    types: Any = msgspec.field(name="Input type", default="")
    transport: str | None = msgspec.field(name="transport type", default=None)
    alg_type: str | None = None
    data_type: str | int | None = None
    count: int | float | str | None = None
    domain: str | int | None = None


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    name: str | None = ""
    cat: str | None = ""
    pid: int | str | None = 0
    tid: int | str | None = 0
    ts: Any = None  # text, also where the file has a fraction, or an integer
    dur: float | str | None = None
    id: Any = None
    args: Args | None = None


_DECODER = msgspec.json.Decoder(list[Event], float_hook=str)


def recognise(head: bytes) -> bool:
    return bool(_OPENING.match(head) and re.search(rb'"ph"\s*:\s*"[A-Za-z]"', head))


def _decode(array: bytes) -> list[Event]:
    try:
        return _DECODER.decode(array)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if ended := re.search(r"trailing characters \(byte (\d+)\)", str(error)):
            return _DECODER.decode(array[: int(ended[1]) - 1])
        # Python writes infinite bandwidths bare, and the profiler copies names byte for byte.
        mended = _NOT_JSON.sub(b"null", array).decode(errors="replace").encode()
        if mended == array:
            raise
        return _decode(mended)


def _last_gaps(text: bytes) -> Iterator[re.Match[bytes]]:
    """Likely places between events, last first. Some may lie within an event."""
    end = len(text)
    while (end := text.rfind(b"}", 0, end)) >= 0:
        if gap := _BETWEEN_EVENTS.match(text, end):
            yield gap


class Events:
    """Yields lists of events. Afterwards, `cut` says whether the file stopped short."""

    def __init__(self, file: File) -> None:
        self._file, self.cut = file, False

    def setting(self, pattern: bytes) -> int | None:
        """A number that PyTorch's own profiler writes before or after the events."""
        with self._file.path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
            stream.seek(max(len(head), self._file.size - HEAD_BYTES))
            found = re.search(pattern + rb"\s*:\s*(\d{1,19})", head + stream.read(HEAD_BYTES))
        return int(found[1]) if found else None

    def base_ns(self) -> int | None:
        """What PyTorch's own profiler counts its times from."""
        return self.setting(rb'"baseTimeNanoseconds"')

    def __iter__(self) -> Iterator[list[Event]]:
        with self._file.path.open("rb") as stream:
            opening = _OPENING.match(stream.read(HEAD_BYTES))
            stream.seek(opening.end() if opening else 0)
            rest = b""
            while block := stream.read(max(_BLOCK_BYTES, len(rest))):
                self._file.bytes_read = stream.tell()
                events, rest = self._whole_events(rest + block)
                yield events
                if len(rest) > _MAX_EVENT_BYTES:
                    raise UserError(f"no event ends after byte {stream.tell() - len(rest):,}")
        yield self._last_event(rest.rstrip(b"\0 \t\r\n,"))

    def _whole_events(self, text: bytes) -> tuple[list[Event], bytes]:
        for attempt, gap in enumerate(_last_gaps(text)):
            array = b"".join((b"[", memoryview(text)[: gap.start() + 1], b"]"))
            try:
                return _decode(array), text[gap.end() - 1 :]
            except msgspec.DecodeError as error:
                place = re.search(r" \(byte (\d+)\)", str(error))
                damaged = place and int(place[1]) < len(array) - 2
                if damaged or isinstance(error, msgspec.ValidationError):
                    byte = self._file.bytes_read - len(text) + (int(place[1]) if place else 0)
                    cause = re.split(r" \(byte| - at", str(error))[0]
                    raise UserError(f"near byte {byte:,}: {cause}") from None
                if attempt == 100:
                    break
        return [], text

    def _last_event(self, text: bytes) -> list[Event]:
        for ending in (b"", b"]"):
            try:
                return _decode(b"[" + text + ending)
            except msgspec.DecodeError:
                self.cut = True
        return []
