"""`communication.json`: each collective's time, and the data that it moved over each link."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from otel_ascend.catalog import imported
from otel_ascend.formats import times
from otel_ascend.formats.base import File
from otel_ascend.formats.profiler.profile import Profile, operator
from otel_ascend.formats.tables import decode
from otel_ascend.records import ABSENT, NO_STEP

KIND = "communication"


class Link(NamedTuple):
    megabytes: float
    gigabytes_per_second: float
    kind: str


class Transfer(NamedTuple):
    name: str
    group: str
    step: str  # such as `step50`
    start_us: float
    elapsed_ms: float
    wait_ms: float
    links: Iterable[Link]


def recognise(head: bytes) -> bool:
    opening = re.match(rb'[^{]{0,9}\{\s*"step\d*":\s*\{\s*"(p2p|collective)"', head)
    return bool(opening) and b'"Communication Time Info"' in head


def _busiest(links: Iterable[Link]) -> Link:
    # SDMA is the sum of HCCS, PCIE and SIO, so it counts only where the file has none of them.
    used = [link for link in links if link.megabytes]
    return max(used, key=lambda link: (link.kind != "SDMA", link), default=Link(0, math.nan, ""))


def add(profile: Profile, transfers: Iterable[Transfer]) -> int:
    rows = [row for row in transfers if row.start_us]
    source, links = profile.source(KIND), [_busiest(row.links) for row in rows]
    label = source.operators.numbers(
        operator(row.name, "", "HCCL", {imported.GROUP: row.group, imported.LINK: link.kind})
        for row, link in zip(rows, links, strict=True)
    )
    start_us = np.array([row.start_us for row in rows], float)
    start = start_us.astype(np.int64) * 1000 + times.durations(start_us % 1)
    end = start + times.durations(np.array([row.elapsed_ms for row in rows], float) * 1000)
    columns = {
        imported.LINK_BYTES: np.array([round(link.megabytes * 1e6) or ABSENT for link in links]),
        imported.BANDWIDTH: np.rint([link.gigabytes_per_second * 1e9 for link in links]),
        imported.WAIT: np.array([row.wait_ms for row in rows], float) / 1000,
    }
    step = np.array([int(row.step.removeprefix("step") or NO_STEP) for row in rows], np.int64)
    # MindSpore says step 0 for a capture that it did not split into steps.
    if not step.any() and any(other.tasks for other in profile.sources.values()):
        step[:] = NO_STEP
    with source.one_file():
        source.add(label, start, end, columns, step)
    return len(rows)


def _transfers(document: Mapping[str, Any]) -> Iterator[Transfer]:
    for step, kinds in document.items():
        for title, entry in {**kinds.get("p2p", {}), **kinds.get("collective", {})}.items():
            if title.startswith("Total"):
                continue
            name, _, group = title.partition("@")
            time = entry["Communication Time Info"]
            links = [
                Link(link["Transit Size(MB)"], link["Bandwidth(GB/s)"], kind)
                for kind, link in entry.get("Communication Bandwidth Info", {}).items()
            ]
            start, elapsed = time.get("Start Timestamp(us)"), time["Elapse Time(ms)"]
            yield Transfer(name, group, step, start, elapsed, time.get("Wait Time(ms)"), links)


def read(file: File, profile: Profile) -> None:
    count = add(profile, _transfers(json.loads(decode(file.path.read_bytes()))))
    file.count({"collectives": count})


_ELEMENT_BITS = re.compile(r"(?:U?INT|B?FP|BF|FLOAT|HIF)(\d+)")


def element_bytes(data_type: str | None) -> int:
    """The size of one of HCCL's data types, such as `BFP16`; zero if unknown."""
    match = _ELEMENT_BITS.search((data_type or "").upper())
    return int(match[1]) // 8 if match else 0
