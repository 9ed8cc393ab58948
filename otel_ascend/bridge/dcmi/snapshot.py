"""One reading of every device, for people to look at."""

import time
from typing import NamedTuple

from otel_ascend.bridge.dcmi import worker
from otel_ascend.bridge.dcmi.source import DeviceHealth
from otel_ascend.errors import UserError
from otel_ascend.records import Notice, Origin, Record


class Snapshot(NamedTuple):
    api: str
    devices: list[int]
    records: list[Record]


def first_reading(health: DeviceHealth, node: Origin, whole: bool) -> Snapshot:
    """Waits until devices are listed or, with `whole`, all are read. Refuses if there are none."""
    if not worker.installed():
        raise UserError(
            f"libdcmi.so is not on the loader's path or in {', '.join(worker.DRIVER_FOLDERS[:2])};"
            " install the Ascend driver, or mount those folders into the container"
        )
    records = health.poll(time.time_ns(), node, {})
    assert health.pool
    while not (health.pool.settled or (health.pool.devices and not whole)):
        time.sleep(0.02)
        records += health.poll(time.time_ns(), node, {})
    if not health.pool.devices:
        cause = next((r.text.rpartition(";")[0] for r in records if isinstance(r, Notice)), "")
        raise UserError(
            f"{cause or 'libdcmi lists no device'}; check that `npu-smi info` works for this user,"
            " and that a container has /dev/davinci*, /dev/devmm_svm and /dev/hisi_hdc"
        )
    return Snapshot(health.pool.api, sorted(health.pool.devices), records)
