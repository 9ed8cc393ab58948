"""MindSpore's dataset profiling: CPU use, the operators' queues and the time to get each batch."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from otel_ascend.catalog import Metric
from otel_ascend.catalog import host as names
from otel_ascend.catalog.imported import CLOCK
from otel_ascend.errors import UserError
from otel_ascend.formats import minddata_files as files
from otel_ascend.formats.base import Capture, File, Format, text_of
from otel_ascend.formats.minddata_files import BATCH, DEPTH, DURATION, EXTRA, KIND, TIME, VALUE
from otel_ascend.probe.pipeline.names import operator_names
from otel_ascend.records import Fact, Floats, Origin, Record, Samples

MEGABYTE = 1 << 20
_EPOCH_MS = 1e12  # No machine is up for so long: such times are from `report --minddata`.
_MODES = {"user": "user_utilization", "system": "sys_utilization"}
_MACHINE_MODES = _MODES | {"iowait": "io_utilization", "idle": "idle_utilization"}
_PROCESS_MEMORY = {
    "rss_mbytes": names.PROCESS_MEMORY,
    "vss_mbytes": names.PROCESS_VIRTUAL,
    "pss_mbytes": names.PROCESS_PROPORTIONAL,
}
# The kinds of line file, by the start of their names, and the stage that each describes.
_CONSUMERS = {"dataset_iterator_profiling": "iterator", "device_queue_profiling": "device queue"}


def _recognise(path: Path, head: bytes) -> str | None:
    for prefix, kind in _CONSUMERS.items():
        if path.name.lower().startswith(prefix):
            return kind
    text = text_of(head).lstrip()
    if not text.startswith("{"):
        return None
    if '"cpu_processor_num"' in text or path.name.lower().startswith("minddata_cpu_utilization"):
        return "utilization"
    described = '"op_info"' in text and ('"num_workers"' in text or '"output_queue"' in text)
    return "pipeline" if described else None


def _number(file: File) -> int | None:
    found = re.search(r"_(\d{1,6})\b", file.path.stem)
    return int(found[1]) if found else None


def _group(found: Sequence[File]) -> list[Capture]:
    groups = defaultdict(list)
    for file in found:
        groups[file.path.parent, _number(file)].append(file)
    return [Capture(folder, members) for (folder, _), members in groups.items()]


def _middle(values: Floats) -> float | None:
    """The mean without the first and last quarter, as in MindSpore's own analysis."""
    kept = values[len(values) // 4 : len(values) - len(values) // 4]
    kept = kept[~np.isnan(kept)]
    return float(kept.mean()) if len(kept) else None


def _total(amounts: Floats) -> Floats:
    return np.where(np.isnan(amounts), np.nan, np.nancumsum(amounts))


def _samples(
    origin: Origin, metric: Metric, times_ms: Floats, values: Floats, *attributes: str
) -> Iterator[Samples]:
    if (known := ~np.isnan(values)).any():
        pairs = tuple(zip(metric.attributes, attributes, strict=True))
        times_ns = (times_ms[known].astype(np.int64) * 1_000_000).tolist()
        yield Samples(origin, metric, pairs, times_ns, values[known].tolist())


@dataclass
class _Reading:
    """One capture. `evidence` gathers what `input_bound` needs."""

    rank: Origin
    machine: Origin
    times: Floats
    stage_names: dict[int, str] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=lambda: {"stages": {}})

    def operators(self, pipeline: files.Pipeline) -> Iterator[Samples]:
        operators = pipeline.from_source()
        stages = operator_names([operator.op_type for operator in operators])
        for stage, operator in zip(stages, operators, strict=True):
            self.stage_names[operator.op_id] = stage
            depth, limit = np.array(operator.queue.size, float), operator.queue.length
            times = self.times[: max(len(depth), 1)]
            if len(times) < max(len(depth), 1):
                start = self.times[0] if len(self.times) else pipeline.sampling_interval
                times = start + pipeline.sampling_interval * np.arange(max(len(depth), 1))
            workers = np.full(len(times), operator.num_workers)
            yield from _samples(self.rank, names.STAGE_WORKERS, times, workers, stage)
            facts = self.evidence["stages"].setdefault(stage, {"workers": operator.num_workers})
            if len(depth):
                limits = np.full(len(times), limit)
                yield from _samples(self.rank, names.STAGE_QUEUE, times, depth, stage)
                yield from _samples(self.rank, names.STAGE_QUEUE_LIMIT, times, limits, stage)
                facts["empty"] = _middle((depth == 0).astype(float))

    def processes(self, document: files.Utilization) -> Iterator[Samples]:
        times, ticks, seconds = self.times, len(self.times), self._seconds(document)
        for mode, key in _MODES.items():
            spent = _total(files.series(document.process_info, key, ticks) * seconds / 100)
            yield from _samples(self.rank, names.PROCESS_CPU_TIME, times, spent, mode)
        for key, metric in _PROCESS_MEMORY.items():
            size = files.series(document.process_memory_info, key, ticks) * MEGABYTE
            yield from _samples(self.rank, metric, times, size)
        for operator in document.op_info or ():
            if operator.op_id < 0:  # the threads that belong to no operator
                continue
            stage = self.stage_names.get(operator.op_id, f"operator {operator.op_id}")
            use = {m: files.series(operator.metrics, key, ticks) / 100 for m, key in _MODES.items()}
            for mode, share in use.items():
                spent = _total(share * seconds)
                yield from _samples(self.rank, names.STAGE_CPU_TIME, times, spent, stage, mode)
            facts = self.evidence["stages"].setdefault(stage, {"workers": None})
            facts["use"] = (_middle(use["user"] + use["system"]) or 0) / (facts["workers"] or 1)

    def whole_machine(self, document: files.Utilization) -> Iterator[Samples]:
        times, ticks, cores = self.times, len(self.times), document.cpu_processor_num
        found = defaultdict(lambda: np.full(ticks, np.nan), files.machine_series(document))
        shares = {mode: found[key] / 100 for mode, key in _MACHINE_MODES.items()}
        # The first tick measures nothing. Later, no idle time with the rest unknown means full.
        baseline = np.sum(list(shares.values()), axis=0) == 0
        baseline[0] |= not np.nansum([share[0] for share in shares.values()])
        for mode, share in shares.items():
            spent = _total(share * self._seconds(document) * cores)
            yield from _samples(self.machine, names.SYSTEM_CPU_TIME, times, spent, mode)
            share[baseline] = np.nan
            yield from _samples(self.machine, names.SYSTEM_CPU_UTILIZATION, times, share, mode)
        busy = shares["user"] + shares["system"]
        if np.isnan(busy[~baseline]).any():
            busy = 1 - shares["idle"] - shares["iowait"]
        self.evidence |= {"machine_busy": _middle(busy), "cores": cores}
        total, available = (
            files.series(document.system_memory_info, f"{key}_sys_memory_mbytes", ticks) * MEGABYTE
            for key in ("total", "available")
        )
        for metric, values, *attributes in (
            (names.CPU_COUNT, np.full(ticks, cores)),
            (names.CONTEXT_SWITCHES, _total(found["context_switch_count"])),
            (names.RUNNABLE, found["runnable_process"], "running"),
            (names.SYSTEM_MEMORY_LIMIT, total),
            (names.SYSTEM_MEMORY, total - available, "used"),
        ):
            yield from _samples(self.machine, metric, times, values, *attributes)

    def _seconds(self, document: files.Utilization) -> Floats:
        """Since the tick before. Real gaps run longer than the interval that was asked for."""
        return np.diff(self.times, prepend=self.times[:1] - document.sampling_interval) / 1000

    def batches(self, lines: Floats, stage: str) -> Iterator[Samples]:
        waits = lines[(lines[:, KIND] == DURATION) & (lines[:, EXTRA] == 0)]
        depths = lines[lines[:, KIND] == DEPTH]
        for metric, rows, values in (
            (names.BATCH_WAIT_TIME, waits, np.cumsum(waits[:, VALUE]) / 1000),
            (names.STAGE_QUEUE, depths, depths[:, VALUE]),
            (names.STAGE_QUEUE_LIMIT, depths, depths[:, EXTRA]),
        ):
            times = np.where(np.isnan(rows[:, TIME]), rows[:, BATCH], rows[:, TIME])
            yield from _samples(self.rank, metric, np.maximum.accumulate(times), values, stage)
        if stage == "iterator" and len(waits) > 1 and len(depths):
            self.evidence["batches"] = {
                "count": len(waits),
                "wait": float(np.median(waits[1:, VALUE])) / 1000,
                "waited": float(waits[1:, VALUE].sum()) / 1000,
                "elapsed": float(np.nan_to_num(waits[-1, TIME] - waits[0, TIME])) / 1000,
                "empty": float((depths[:, VALUE] == 0).mean()),
            }


def _one_of(capture: Capture, kind: str) -> list[File]:
    for twin in capture.of(kind)[1:]:
        twin.skip(f"{capture.of(kind)[0].path.name} describes the same rank")
    return capture.of(kind)[:1]


def _ticks(document: files.Utilization) -> Floats:
    times = np.array(document.time_stamp, float)
    if not len(times):
        raise UserError("it holds no sample: the profiler ran for less than one interval")
    if (np.diff(times) < 0).any() or not 0 <= times[0] <= times[-1] < 9e12:
        raise UserError("its time_stamp must hold rising times in milliseconds")
    return times


def _rank(capture: Capture, document: files.Utilization | None) -> int:
    """A name ends in the rank or, before MindSpore sampled memory too, in the device."""
    number, folder = _number(capture.files[0]), capture.root
    if number is not None and (folder / f"profiler_info_{number}.json").exists():
        return number
    old = document is not None and document.process_memory_info is None
    # Kernel tables beside us take a spare rank, and one process must be one rank.
    if number is None or old or any(folder.glob("*.csv")):
        return capture.spare_rank((folder, number))
    return number


def _read(capture: Capture) -> Iterator[Record]:
    document, times = None, np.zeros(0)
    for file in _one_of(capture, "utilization"):
        with file.reading():
            parsed = files.read_json(file.path, files.Utilization)
            times, document = _ticks(parsed), parsed
            file.remark = f"{len(times):,} CPU samples"
    clock = {} if times.any() and times[0] > _EPOCH_MS else {str(CLOCK): "device"}
    rank = capture.origin(_rank(capture, document), clock)
    reading = _Reading(rank, capture.origin(None, clock), times)
    for file in _one_of(capture, "pipeline"):
        with file.reading():
            yield from reading.operators(files.read_json(file.path, files.Pipeline))
            file.remark = f"{len(reading.stage_names):,} dataset operators"
    if document:
        yield from reading.processes(document)
        yield from reading.whole_machine(document)
    for kind in _CONSUMERS.values():
        for file in _one_of(capture, kind):
            with file.reading():
                lines = files.read_lines(file.path)
                yield from reading.batches(lines, kind)
                file.remark = f"{len(np.unique(lines[:, BATCH])):,} batches"
    end_ns = int(reading.times[-1]) * 1_000_000 if len(reading.times) else 0
    yield Fact(rank, names.CAPTURE_FACT, end_ns, reading.evidence)


FORMAT = Format("MindSpore dataset profiling (minddata)", _recognise, _read, _group)
