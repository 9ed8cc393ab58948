"""Reads a device's legacy MindSpore files through the decoders of reporter calls."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from otel_ascend.bridge.reporter.decoder import Decoder
from otel_ascend.bridge.reporter.descriptions import Task
from otel_ascend.bridge.reporter.join import Join
from otel_ascend.bridge.reporter.tasks import TICK_NS
from otel_ascend.catalog import core, imported
from otel_ascend.errors import UserError
from otel_ascend.formats import legacy_files as files
from otel_ascend.formats import legacy_parsed as parsed
from otel_ascend.formats.base import Capture, File, Format
from otel_ascend.records import ABSENT, Dropped, Kernels, Record

_BLOCK_BYTES = 8 << 20
_EXPORTS = ("timeline/*.json", "summary/op_summary*.csv", "../mindstudio_profiler_output/*")


class _Reader:
    """Of files that hold the same, it reads the raw ones and otherwise the fullest parsed one."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        rank, device = files.identity(capture)
        if rank is None:
            rank = capture.spare_rank((capture.files[-1].path.parent, device))
        shift = _clock_shift(capture)
        origin = capture.origin(rank, {} if shift else {imported.CLOCK: "device"})
        self.join = Join(origin, device)
        self.join.shift_ns = shift
        self.decoder = Decoder(self.join)
        self._described: dict[str, Task] = {}
        self._kernels_in: Counter[File] = Counter()
        self._reached_ns = 0

    def records(self) -> Iterator[Record]:
        for kind in files.DESCRIPTIONS:
            yield from self._raw(kind)
        self._framework()
        yield from self._steps()
        yield from self._kernels()
        yield from self.join.release_steps(self.join.turn)

    def _has(self, kind: str) -> bool:
        return any(file.outcome == "read" and file.size for file in self.capture.of(kind))

    def _skip(self, why: str, *kinds: str) -> None:
        for file in self.capture.of(*kinds):
            file.skip(why)

    def _raw(self, kind: str) -> Iterator[Record]:
        slices = self.capture.of(kind)
        if any(file.path.suffix != ".join" for file in slices):
            for file in slices:
                file.skip("the vendor's copy of its slices, joined")
            slices = [file for file in slices if file.path.suffix != ".join"]
        firsts: dict[tuple[str, bytes], File] = {}
        for file in slices:
            if (first := firsts.setdefault((file.path.name, file.digest), file)) is not file:
                file.skip(f"a copy of {first.path}")
        slices = list(firsts.values())
        for file in slices:
            with file.reading(), file.path.open("rb") as stream:
                before = self.decoder.accepted
                while block := stream.read(_BLOCK_BYTES):
                    file.bytes_read += len(block)
                    yield from self._feed(kind, block, file)
                refused = self.decoder.take_refused()
                if file is slices[-1]:
                    self.decoder.finish()
                cut = self.decoder.take_refused()
                if (refused or cut) and self.decoder.accepted == before:
                    raise UserError(f"it holds no {kind} records")
                if refused or cut:
                    _remark(file, "some of it is malformed" if refused else "its end is cut off")
                    yield Dropped(self.join.origin, "records", "malformed", refused + cut)

    def _feed(self, kind: str, block: bytes, file: File) -> Iterator[Record]:
        self.decoder.feed(kind, [block])
        if kind == "hwts":
            for record in self.join.release_tasks(self.join.turn, final=True):
                yield from self._closing(record, file) if isinstance(record, Kernels) else [record]

    def _closing(self, kernels: Kernels, file: File) -> Iterator[Record]:
        """A block of kernels, then the steps that ended before the block ahead of it did."""
        self._kernels_in[file] += len(kernels)
        file.remark = f"{self._kernels_in[file]:,} kernels"
        yield kernels
        yield from self.join.release_steps(self.join.turn, self._reached_ns)
        self._reached_ns = int(kernels.start_ns.max()) - self.join.shift_ns

    def _framework(self) -> None:
        for file in self.capture.of(parsed.FRAMEWORK):
            with file.reading():
                for task, node in parsed.framework(file):
                    self._described[task.name] = task
                    self.join.nodes[node.name] = node
                    if not self._has("task_desc_info"):
                        self.join.name(task, by_id_alone=True)

    def _steps(self) -> Iterator[Record]:
        for kind in ("training_trace", "ts_track"):
            if self.join.marks.count:
                self._skip("the training trace gives the steps", kind)
            else:
                yield from self._raw(kind)
        self._skip("the raw step trace gives the same steps", parsed.STEP_TABLE)
        for file in () if self.join.marks.count else self.capture.of(parsed.STEP_TABLE)[:1]:
            with file.reading():
                steps = list(parsed.step_table(file))
                self.join.add_steps(steps)
                _remark(file, f"{len(steps):,} step{'s' * (len(steps) != 1)}")

    def _kernels(self) -> Iterator[Record]:
        named = self._has("task_desc_info") or self._has(parsed.FRAMEWORK)
        self._skip("no Framework file says which tasks are kernels", "hwts", parsed.HWTS_TEXT)
        if named:
            yield from self._raw("hwts")
        if self._kernels_in:
            self._skip("the raw log gives the same kernels", parsed.TIMELINE, parsed.HWTS_TEXT)
            return
        for file in self.capture.of(parsed.TIMELINE):
            with file.reading():
                yield from self._timeline(file)
        if self._kernels_in:
            self._skip("the timeline gives the same kernels", parsed.HWTS_TEXT)
            return
        for file in self.capture.of(parsed.HWTS_TEXT) if named else ():
            with file.reading():
                for block in parsed.hwts_text(file):
                    yield from self._feed("hwts", block, file)

    def _timeline(self, file: File) -> Iterator[Record]:
        for names, label, rows in parsed.timeline(file):
            kernels = self.join.kernels(list(map(self.join.operator, names)), label, rows)
            known = [self._described.get(name, Task(name, ABSENT)) for name in names]
            ids, blocks = np.array([(task.task, task.blocks or ABSENT) for task in known]).T
            columns = {str(core.TASK_ID): ids[label], str(imported.BLOCKS): blocks[label]}
            yield from self._closing(replace(kernels, columns={**kernels.columns, **columns}), file)


def _remark(file: File, text: str) -> None:
    file.remark = "; ".join(filter(None, (file.remark, text)))


def _clock_shift(capture: Capture) -> int:
    """From the device's counter to the wall clock, if both were read as profiling began."""
    readings = []
    for kind, key in ((files.HOST_START, b"clock_realtime"), (files.DEVICE_START, b"cntvct")):
        for file in capture.of(kind)[:1]:
            with file.reading():
                readings += re.findall(key + rb": *(\d{1,19})", file.path.read_bytes())[:1]
    if len(readings) == 2:
        return int(readings[0]) - int(readings[1]) * TICK_NS
    for file in capture.of(files.HOST_START):
        file.skip("without dev_start.log it cannot place the device's counter")
    return 0


def _export_of(root: Path) -> Path | None:
    """Later versions keep these files beside msprof's export of the same run."""
    with contextlib.suppress(OSError):
        for folder in (root, *root.glob("PROF_*/device_*")):
            for pattern in _EXPORTS:
                if found := next(folder.glob(pattern), None):
                    return found.parent.resolve()
    return None


def read(capture: Capture) -> Iterator[Record]:
    why = ""
    if export := _export_of(capture.root):
        why = f"msprof's export in {export} holds the same"
    elif any(capture.root.glob("info.json*")) and not capture.of("task_desc_info", *parsed.KINDS):
        why = "msprof's raw data: export it with `msprof --export=on`"
    elif not capture.of(*files.TIMED, parsed.TIMELINE, parsed.STEP_TABLE, parsed.HWTS_TEXT):
        why = "no file with the times of tasks or steps came with it"
    for file in capture.files:
        file.skip(why or "it adds nothing to the tasks and steps")
    if not why:
        yield from _Reader(capture).records()


FORMAT = Format(
    "MindSpore's legacy profiler files, raw (Framework, hwts, step traces) and parsed",
    files.recognise,
    read,
    files.group,
)
