"""`step_trace_time.csv`, which has only durations, and msprof's `step_trace_*.csv`."""

from collections.abc import Collection

import numpy as np

from otel_ascend.errors import UserError
from otel_ascend.formats import times
from otel_ascend.formats.base import File
from otel_ascend.formats.profiler.profile import Breakdown, Mark, Profile
from otel_ascend.formats.tables import Table
from otel_ascend.records import ABSENT

BREAKDOWN = ("computing", "communicationnotoverlapped", "free")
_ITERATION = ("iterationid", "iterationendus", "iterationtimeus")


def kind_of(keys: Collection[str]) -> str | None:
    # msprof-analyze's table of a whole cluster has the same columns, and an index of ranks.
    if {"step", *BREAKDOWN} <= set(keys) and "index" not in keys:
        return "breakdown"
    return "iterations" if set(_ITERATION) <= set(keys) else None


def read_breakdown(file: File, profile: Profile) -> None:
    found: dict[tuple[int, int], Breakdown] = {}
    for rows in Table(file, kind_of).rows(["deviceid", "step", *BREAKDOWN]):
        rows = rows.having("computing")
        spent = np.rint(np.stack([rows.numbers(key) for key in BREAKDOWN], axis=1) * 1000)
        if (abs(spent) > 1e18).any():
            raise UserError("it has a time of centuries")
        keys = zip(rows.ids("deviceid").tolist(), rows.ids("step").tolist(), strict=True)
        found |= dict(zip(keys, map(Breakdown._make, np.nan_to_num(spent).tolist()), strict=True))
    profile.breakdowns |= found
    file.remark = "computing, communication and free time"


def read_iterations(file: File, profile: Profile) -> None:
    number_key, end_key, duration_key = _ITERATION
    found: set[Mark] = set()
    for rows in Table(file, kind_of).rows(_ITERATION):
        rows = rows.having(end_key)
        end = rows.instants(end_key)
        start = end - times.durations(rows.numbers(duration_key))
        found.update(map(Mark, start.tolist(), end.tolist(), rows.ids(number_key).tolist()))
    profile.marks |= {mark for mark in found if mark.number != ABSENT}
    file.count({"steps": len(found)})
