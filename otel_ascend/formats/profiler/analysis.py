"""`analysis.db`: what `step_trace_time.csv` and `communication.json` hold in a text export."""

from collections import defaultdict
from collections.abc import Iterator

from otel_ascend.formats.base import File
from otel_ascend.formats.profiler import communication
from otel_ascend.formats.profiler.communication import Link, Transfer
from otel_ascend.formats.profiler.profile import Breakdown, Profile
from otel_ascend.formats.profiler.step_tables import BREAKDOWN
from otel_ascend.formats.sqlite import Database, opened
from otel_ascend.records import ABSENT

KIND = "analysis"


def recognise(db: Database) -> bool:
    return db.has("StepTraceTime") or db.has("CommAnalyzerTime")


def _transfers(db: Database) -> Iterator[Transfer]:
    naming, links = ("hccl_op_name", "group_name", "step"), defaultdict(list)
    sizes = ("transit_size", "bandwidth", "transport_type")
    for row in db.rows("CommAnalyzerBandwidth", *naming, *sizes):
        links[row[:3]].append(Link(*row[3:]))
    for row in db.rows("CommAnalyzerTime", *naming, "start_timestamp", "elapse_time", "wait_time"):
        if not row[0].startswith("Total"):
            yield Transfer._make((*row, links[row[:3]]))


def _whole(value: object) -> int:
    return int(str(value)) if str(value).isdigit() else ABSENT


def read(file: File, profile: Profile) -> None:
    with opened(file.path) as db:
        for device, step, *spent in db.rows("StepTraceTime", "deviceId", "step", *BREAKDOWN):
            breakdown = Breakdown(*(round((us or 0) * 1000) for us in spent))
            profile.breakdowns.setdefault((_whole(device), _whole(step)), breakdown)
        if not profile.source(communication.KIND):
            communication.add(profile, _transfers(db))
    file.remark = "computing, communication and free time, and bandwidth"
