"""Graph failures that reach only a file: GE's ge_check_op.json, and torch_npu's log lines."""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from otel_ascend.agent.launch import Launch
from otel_ascend.agent.session import CWD_LINK
from otel_ascend.catalog import core, graph
from otel_ascend.probe.graph import ge_file
from otel_ascend.probe.graph.failures import CPU_FALLBACK, MOST_FAILURES, TOO_MANY, Failure
from otel_ascend.probe.graph.fallbacks import fallbacks_in
from otel_ascend.records import Dropped, Event, Origin, Record

_FILE_CLOCK_LAG_NS = 10_000_000
_LOG_BYTES = 4 << 20  # at each tick
_IDENTITY = (
    graph.STAGE,
    graph.SESSION_ID,
    graph.GRAPH_ID,
    core.OP_NAME,
    core.OP_TYPE,
    graph.REASON,
)


class GraphFiles:
    def __init__(self, session: Path, launch: Launch) -> None:
        self._session, self._since_ns = session, launch.started_ns - _FILE_CLOCK_LAG_NS
        self._folders = {session / CWD_LINK}
        self._read: dict[Path, int] = {}  # when each file had last changed
        self._told: set[tuple[object, ...]] = set()
        self._dropped = 0
        self._offsets = dict(launch.log_sizes)

    def is_repeat(self, record: Record) -> bool:
        """A failure can come both from a rank and from a file that the rank wrote."""
        if not isinstance(record, Event) or record.name != graph.ANALYSIS:
            return False
        attributes = record.attributes
        if graph.GRAPH_ID not in attributes and attributes[graph.STAGE] != CPU_FALLBACK:
            return False
        identity = tuple(map(attributes.get, _IDENTITY))
        known = identity in self._told
        self._told.add(identity)
        return known

    def poll(self, now_ns: int, node: Origin, ranks: Mapping[int, Origin]) -> Iterator[Record]:
        for pid in ranks:
            with contextlib.suppress(OSError):
                self._folders.add(Path(f"/proc/{pid}/cwd").readlink())
        found = [failure for folder in self._folders for failure in self._checked(folder)]
        if (self._session / "seen-torch_npu").exists():
            found += [failure for pid in ("self", *ranks) for failure in self._logged(pid)]
        found = list(dict.fromkeys(found))
        for each in found[:MOST_FAILURES]:
            yield Event(
                node, graph.ANALYSIS, now_ns, each.body(), each.attributes(), each.severity()
            )
        if (more := len(found) - MOST_FAILURES - self._dropped) > 0:
            self._dropped += more
            yield Dropped(node, "graph failures", TOO_MANY, more)

    def _checked(self, folder: Path) -> Iterator[Failure]:
        path = folder / ge_file.FILE_NAME
        # GE may be halfway through a document, and then the file changes again.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            status = path.stat()
            changed_ns = status.st_ctime_ns + status.st_size
            fresh = status.st_ctime_ns >= self._since_ns and stat.S_ISREG(status.st_mode)
            if fresh and self._read.get(path) != changed_ns:
                self._read[path] = changed_ns
                yield from ge_file.read_failures(path.read_bytes())

    def _logged(self, pid: object) -> list[Failure]:
        """Reading a pipe or a terminal would take the job's output away."""
        path = Path(f"/proc/{pid}/fd/2")
        with contextlib.suppress(OSError):
            status = path.stat()
            offset = self._offsets.get(key := (status.st_dev, status.st_ino), 0)
            if stat.S_ISREG(status.st_mode) and status.st_size > offset:
                with path.open("rb") as log:
                    text = os.pread(log.fileno(), _LOG_BYTES, offset)
                self._offsets[key] = offset + (text.rfind(b"\n") + 1 or len(text))
                return fallbacks_in(text.decode(errors="replace"))
        return []
