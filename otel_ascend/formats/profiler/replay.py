"""Turns a profile into records, in time order, for each of its devices."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from otel_ascend.catalog import core, imported
from otel_ascend.formats.base import Capture
from otel_ascend.formats.profiler import communication
from otel_ascend.formats.profiler.launchers import launched_kernels
from otel_ascend.formats.profiler.merging import Merged
from otel_ascend.formats.profiler.phases import phases_of
from otel_ascend.formats.profiler.profile import Profile, known
from otel_ascend.formats.profiler.schedule import Marks, Schedule, estimated, extents
from otel_ascend.formats.shift import moved
from otel_ascend.formats.spool import FOREVER, Cursor, Index, Spool, in_order, windows
from otel_ascend.formats.times import YEAR_2000_NS
from otel_ascend.records import (
    ABSENT,
    Dropped,
    Kernels,
    Operator,
    Origin,
    Record,
    Samples,
    concatenate,
)


def _devices(spools: Sequence[Spool[Kernels]]) -> list[int]:
    found: set[int] = set()
    for spool in spools:
        for rows in map(spool.load, spool.pages):
            found.update(np.unique(rows.columns.get(core.DEVICE_ID, ABSENT)).tolist())
    return sorted(found - {ABSENT})


class Replay:
    def __init__(self, profile: Profile, capture: Capture) -> None:
        self._profile, self._capture = profile, capture
        # A file that is cut off leads only if no other holds those kernels.
        sources = sorted(
            profile.sources.items(), key=lambda item: (item[0] == communication.KIND, item[1].cut)
        )
        self._tasks = [source.tasks for _, source in sources if source.tasks]
        self._collectives = [source.collectives for _, source in sources if source.collectives]
        self._leading = self._tasks[:1] + self._collectives[:1]
        self._launched = launched_kernels(profile.host, Marks(profile.marks))
        self._on_device = extents([*self._tasks, *self._collectives, self._launched])

    def __iter__(self) -> Iterator[Record]:
        profile = self._profile
        devices = _devices(self._tasks) or sorted({d for d, _ in profile.breakdowns} - {ABSENT})
        hints = {device for device, _, _ in profile.memory} or set(profile.ranks_by_device)
        for device in devices or [min(hints) if len(hints) == 1 else profile.device]:
            yield from self._of_device(
                device, first=device == min(devices, default=device), alone=len(devices) < 2
            )

    def _schedule(self, device: int) -> tuple[Schedule, bool]:
        """Also says whether the steps' starts are estimates."""
        profile = self._profile
        breakdowns = {
            n: spent for (d, n), spent in profile.breakdowns.items() if d in (device, ABSENT)
        }
        if not (self._tasks or profile.marks):
            if list(breakdowns) == [ABSENT] and not self._collectives:  # a capture without steps
                breakdowns = {1: breakdowns[ABSENT]}
            breakdowns.pop(ABSENT, None)
            end = profile.end_ns or self._capture.files[0].path.stat().st_mtime_ns
            marks = estimated(breakdowns, self._on_device, end)
            return Schedule(marks, self._on_device, breakdowns), bool(marks or self._on_device)
        numbers = {mark.number for mark in profile.marks} | set(self._on_device)
        usable = not self._tasks or numbers <= set(breakdowns)
        return Schedule(list(profile.marks), self._on_device, breakdowns if usable else None), False

    def _of_device(self, device: int, first: bool, alone: bool) -> Iterator[Record]:
        profile = self._profile
        schedule, guessed = self._schedule(device)
        times = [
            page.first_ns for spool in (*self._leading, profile.host.ranges) for page in spool.pages
        ]
        times += [mark.end_ns for mark in schedule.marks.all]
        times += [time for slots in profile.memory.values() for _, time in slots.values()]
        if not times:
            return
        since_boot = max(times) < YEAR_2000_NS
        offset = profile.boot_ns or 0 if since_boot else 0
        clock = "estimated" if guessed else "device" if since_boot and not offset else None
        rank = profile.ranks_by_device.get(device, profile.rank)
        if rank is None:
            rank = self._capture.spare_rank(
                (profile.process or self._capture.files[0].path, device)
            )
        attributes = dict(known({core.HOST_NAME: profile.host_name, imported.CLOCK: clock}))
        origin = self._capture.origin(rank, attributes, part=device)
        records = itertools.chain(
            self._memory(origin, device, alone), self._rows(origin, schedule, device, first, alone)
        )
        yield from (moved(record, origin, offset) for record in records) if offset else records
        if profile.untimed and first:
            yield Dropped(origin, "kernels", "no time in the file", profile.untimed)

    def _memory(self, origin: Origin, device: int, alone: bool) -> Iterator[Samples]:
        for (own, metric, component), slots in self._profile.memory.items():
            if own == device or (
                alone and not any(d == device for d, _, _ in self._profile.memory)
            ):
                values, times = zip(*(slots[slot] for slot in sorted(slots)), strict=True)
                yield Samples(origin, metric, ((imported.COMPONENT, component),), times, values)

    def _rows(
        self, origin: Origin, schedule: Schedule, device: int, first: bool, alone: bool
    ) -> Iterator[Record]:
        host = self._profile.host
        operators: Index[Operator] = Index()
        readers = [
            Merged(
                [*spools, self._launched] if self._launched else spools,
                operators,
                spools is self._collectives,
            )
            for spools in (self._tasks, self._collectives)
            if spools
        ]
        on_host = [host.ranges, phases_of(host, schedule.marks)] if first else []
        cursors = [Cursor(spool) for spool in on_host]
        for begin, end in windows([*self._leading, *on_host]):
            for cursor in cursors:
                if ranges := cursor.between(begin, end):
                    yield replace(
                        ranges, origin=origin, step=schedule.marks.key_at(ranges.start_ns)
                    )
            parts = [rows for reader in readers if (rows := reader.between(begin, end))]
            if parts and (kernels := _on(device, in_order(concatenate(parts)), first, alone)):
                yield replace(kernels, origin=origin, step=schedule.keys_of(kernels))
                # Idle time runs up to the next step's first kernel, so that must have come.
                if steps := schedule.close(origin, int(kernels.start_ns[-1])):
                    yield steps
            elif not readers and (steps := schedule.close(origin, end)):
                yield steps
        if steps := schedule.close(origin, FOREVER):
            yield steps


def _on(device: int, kernels: Kernels, first: bool, alone: bool) -> Kernels:
    """The rows of one device. Those that name none go to the first."""
    if not alone:
        own = kernels.columns.get(core.DEVICE_ID, np.full(len(kernels), ABSENT))
        return kernels.take((own == device) | (first & (own == ABSENT)))
    if device == ABSENT:
        return kernels
    return replace(
        kernels, columns={**kernels.columns, core.DEVICE_ID: np.full(len(kernels), device)}
    )
