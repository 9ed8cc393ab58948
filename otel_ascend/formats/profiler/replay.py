"""Turns a profile into records, in time order, for each of its devices."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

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
    Fact,
    Kernels,
    Operator,
    Origin,
    Record,
    Samples,
    concatenate,
)


class _Rows:
    """A profile's spools of kernels, the best first."""

    def __init__(self, profile: Profile) -> None:
        def standing(kind: str) -> tuple[bool, bool]:
            return kind == communication.KIND, profile.sources[kind].cut

        sources = [profile.sources[kind] for kind in sorted(profile.sources, key=standing)]
        self.tasks = [source.tasks for source in sources if source.tasks]
        self.collectives = [source.collectives for source in sources if source.collectives]
        self.leading = self.tasks[:1] + self.collectives[:1]
        self.launched = launched_kernels(profile.host, Marks(profile.marks))
        others = self.tasks[1:] + self.collectives[1:]
        self.steps = extents([*self.leading, self.launched]) or extents(others)

    def readers(self) -> list[Merged]:
        operators: Index[Operator] = Index()
        launched = [self.launched] if self.launched else []
        kinds = ((self.tasks, False), (self.collectives, True))
        return [Merged(spools + launched, operators, kind) for spools, kind in kinds if spools]


def _devices(profile: Profile) -> list[int]:
    """Those that ran kernels, by the first evidence that names any. One may be ABSENT."""
    of_kernels = {d for source in profile.sources.values() if source.tasks for d in source.devices}
    if named := of_kernels - {ABSENT} or {device for device, _ in profile.breakdowns} - {ABSENT}:
        return sorted(named)
    # MindSpore's memory table puts the rank where the device belongs, so it is asked last.
    hints = {profile.device, *profile.ranks_by_device} - {ABSENT}
    hints = hints or {device for device, _, _ in profile.memory}
    return list(hints) if len(hints) == 1 else [profile.device]


@dataclass
class _Device:
    """One device's share of a profile. What names no device goes to the first."""

    profile: Profile
    rows: _Rows
    number: int
    first: bool
    alone: bool

    def schedule(self, end_ns: int) -> Schedule:
        profile, seen = self.profile, self.rows.steps
        own = (self.number, ABSENT)
        spent = {step: times for (d, step), times in profile.breakdowns.items() if d in own}
        if self.rows.tasks:
            complete = {mark.number for mark in profile.marks} | set(seen) <= set(spent)
            return Schedule(list(profile.marks), seen, spent if complete else None)
        if profile.marks:
            return Schedule(list(profile.marks), seen, spent)
        whole = spent.pop(ABSENT, None)  # of a capture that has no steps
        if whole and not (spent or self.rows.collectives):
            spent = {1: whole}
        return Schedule(estimated(spent, seen, end_ns), seen, spent)

    def memory(self, origin: Origin) -> Iterator[Samples]:
        named = {device for device, _, _ in self.profile.memory}
        all_own = self.alone and self.number not in named
        for (device, metric, component), slots in self.profile.memory.items():
            if all_own or device == self.number or (self.first and device == ABSENT):
                values, times = zip(*(slots[slot] for slot in sorted(slots)), strict=True)
                yield Samples(origin, metric, ((imported.COMPONENT, component),), times, values)

    def work(self, origin: Origin, schedule: Schedule) -> Iterator[Record]:
        host, readers = self.profile.host, self.rows.readers()
        on_host = [host.ranges, phases_of(host, schedule.marks)] if self.first else []
        cursors = [Cursor(spool) for spool in on_host]
        for begin, end in windows([*self.rows.leading, *on_host]):
            for ranges in filter(None, (cursor.between(begin, end) for cursor in cursors)):
                keys = schedule.marks.key_at(ranges.start_ns)
                yield replace(ranges.compact(), origin=origin, step=keys)
            parts = [rows for reader in readers if (rows := reader.between(begin, end))]
            if parts and (kernels := self._own(in_order(concatenate(parts)))):
                yield replace(kernels.compact(), origin=origin, step=schedule.keys_of(kernels))
                # Idle time runs up to the next step's first kernel, so that must have come.
                yield from schedule.close(origin, int(kernels.start_ns[-1]))
            elif not readers:
                yield from schedule.close(origin, end)
        yield from schedule.close(origin, FOREVER)

    def _own(self, kernels: Kernels) -> Kernels:
        named = kernels.columns.get(core.DEVICE_ID, np.full(len(kernels), ABSENT))
        if not self.alone:
            return kernels.take((named == self.number) | (self.first & (named == ABSENT)))
        columns = {**kernels.columns, core.DEVICE_ID: np.full(len(kernels), self.number)}
        return replace(kernels, columns=columns)


def _records(device: _Device, capture: Capture) -> Iterator[Record]:
    profile, rows = device.profile, device.rows
    schedule = device.schedule(profile.end_ns or capture.files[0].path.stat().st_mtime_ns)
    spools: list[Spool[Any]] = [*rows.leading, profile.host.ranges]
    times = [page.first_ns for spool in spools for page in spool.pages]
    times += [mark.end_ns for mark in schedule.marks.all]
    times += [time for slots in profile.memory.values() for _, time in slots.values()]
    if not times:
        return
    offset = profile.boot_ns if max(times) < YEAR_2000_NS else 0
    guessed = schedule.marks.all and not (rows.tasks or profile.marks)
    clock = "estimated" if guessed else "device" if offset is None else None
    rank = profile.ranks_by_device.get(device.number, profile.rank)
    if rank is None:
        rank = capture.spare_rank((profile.process or capture.origin(None), device.number))
    attributes = dict(known({core.HOST_NAME: profile.host_name, imported.CLOCK: clock}))
    origin = capture.origin(rank, attributes, part=device.number)
    stage = profile.pipeline_stage
    facts = [Fact(origin, "pipeline_stage", min(times), stage)] if stage else []
    for record in itertools.chain(facts, device.memory(origin), device.work(origin, schedule)):
        yield moved(record, origin, offset) if offset else record
    if profile.untimed and device.first:
        yield Dropped(origin, "kernels", "no time in the file", profile.untimed)


def replay(profile: Profile, capture: Capture) -> Iterator[Record]:
    rows, devices = _Rows(profile), _devices(profile)
    for number in devices:
        device = _Device(profile, rows, number, number == devices[0], len(devices) == 1)
        yield from _records(device, capture)
