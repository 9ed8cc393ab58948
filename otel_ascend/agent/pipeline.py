"""The one way through: records of any source become spans, metrics, events and findings."""

import contextlib
import os
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np

from otel_ascend.agent.cases import Cases, event_of
from otel_ascend.agent.launch import Launch
from otel_ascend.agent.track import Track
from otel_ascend.catalog import core, graph, training
from otel_ascend.diagnose.rules import all_rules
from otel_ascend.errors import say
from otel_ascend.otlp.documents import write_document
from otel_ascend.otlp.envelope import Envelope, valid_text
from otel_ascend.otlp.manifest import FORMAT, MANIFEST_FILE, Manifest
from otel_ascend.otlp.recording import Recording
from otel_ascend.otlp.summary import SUMMARY_FILE, Loss, OriginTotals, Series, Summary
from otel_ascend.otlp.tables import SAMPLE_ROW
from otel_ascend.records import (
    Dropped,
    Ended,
    Event,
    Fact,
    Kernels,
    Notice,
    Origin,
    Pairs,
    Pulse,
    Ranges,
    Record,
    Samples,
    Steps,
)
from otel_ascend.settings import Settings

_DEFAULT_CAP = 2 << 30
_DEFAULT_EXPORT_MS = 10_000
_MAX_NOTICES = 100
_MAX_SERIES = 50_000
_MAX_WAITING_SAMPLES = 1 << 16


@dataclass
class _Entry:
    """A track, its place in the summary, and the time that its records have reached."""

    track: Track
    index: int
    start_ns: int = 0
    now_ns: int = 0
    exported_ns: int = 0
    changed: bool = False


class Pipeline:
    def __init__(self, settings: Settings, launch: Launch) -> None:
        self._settings, self._launch = settings, launch
        self._imported = launch.source == "imported"
        cap = settings.max_size or (None if self._imported else _DEFAULT_CAP)
        self.recording = Recording(launch.folder, cap)
        self.node = Origin(launch.folder.name)
        self.summary = Summary()
        self.manifest = Manifest(
            FORMAT, valid_text(launch.run_id), launch.host, launch.source, launch.started_ns
        )
        interval = os.environ.get("OTEL_METRIC_EXPORT_INTERVAL", "")
        self._export_ns = (int(interval) if interval.isdecimal() else _DEFAULT_EXPORT_MS) * 10**6
        self._entries: dict[Origin, _Entry] = {}
        self._series: dict[tuple[int, str, Pairs], int] = {}
        self._sample_rows: list[tuple[int, int, float]] = []
        self._losses: Counter[tuple[str, str]] = Counter()
        self._rules = all_rules(settings, self._imported)
        self._cases = Cases(self.summary.cases)
        self._has_manifest = False

    def feed(self, record: Record) -> None:
        if isinstance(record, Notice):
            self._notice(record.text)
            return
        entry = self._entry(record.origin)
        entry.changed = True
        match record:
            case Kernels() if len(record):
                entry.track.add_kernels(record)
            case Ranges() if len(record):
                entry.track.add_ranges(record)
            case Steps() if len(record):
                self._close_steps(entry, record)
            case Samples() if len(record.values):
                self._add_samples(entry, record)
            case Event():
                entry.track.add_event(record)
            case Dropped() if record.amount:
                self._losses[record.what, record.reason] += record.amount
                labels = ((core.DROPPED_WHAT, record.what), (core.DROPPED_WHY, record.reason))
                entry.track.meter.add(core.DROPPED, record.amount, labels)
            case Fact(name="peak_flops"):
                entry.track.totals.peak_flops = record.data["value"]
            case Fact(name=training.STAGE_FACT):
                totals = entry.track.totals.summary
                totals.pipelined, totals.stage = True, record.data["stage"]
            case Fact(name=graph.COMPILED_FACT):
                entry.track.meter.add(graph.COMPILE_TIME, record.data["seconds"])
                entry.track.meter.add(graph.COMPILES, 1)
            case Pulse():
                self._advance(entry, record.time_ns, record.time_ns)
                entry.track.meter.set(core.RUNNING, 1)
                if record.collectives:
                    entry.track.meter.set(training.COLLECTIVE_COUNT, record.collectives)
            case Ended():
                entry.track.end()
                entry.now_ns = max(entry.now_ns, record.time_ns)
                self._end_series(entry)
        if not isinstance(record, (Kernels, Ranges, Steps, Dropped)):
            for rule in self._rules:
                rule.observe(record)

    def settle(self) -> None:
        """Judges what has come in, and writes the metrics that are due."""
        self._review()
        self._write_samples()
        if self.recording.error:
            self._notice(
                f"cannot write to {self._launch.folder} ({self.recording.error}); "
                "what is lost is counted"
            )
        for (what, reason), count in self.recording.losses.items():
            node = self._entry(self.node)
            node.changed = True
            node.track.meter.set(
                core.DROPPED, count, ((core.DROPPED_WHAT, what), (core.DROPPED_WHY, reason))
            )
            self._advance(node, time.time_ns(), time.time_ns())
        for entry in self._entries.values():
            # The distance either way, since a clock can be set back.
            if entry.now_ns and abs(entry.now_ns - entry.exported_ns) >= self._export_ns:
                self._export(entry)

    def track(self, origin: Origin) -> Track:
        return self._entry(origin).track

    def follow(self, settings: Settings) -> None:
        """For what changes at once. What changes at a step is in each tracer's plan."""
        self._settings = settings
        for entry in self._entries.values():
            entry.track.totals.settings = settings
            entry.exported_ns = 0
        for rule in self._rules:
            rule.follow(settings)

    def note_lag(self, seconds: float) -> None:
        node, now_ns = self._entry(self.node), time.time_ns()
        node.track.meter.set(core.LAG, seconds)
        self._advance(node, now_ns, now_ns)

    def close(self) -> None:
        for entry in self._entries.values():
            entry.track.end()
        for rule in self._rules:
            rule.close()
        self.settle()
        for entry in self._entries.values():
            if entry.changed or not (self._imported or entry.track.meter.ended):
                self._end_series(entry)
        self.summary.finished = True
        self.write_summary()

    def write_summary(self) -> None:
        losses = self._losses + self.recording.losses
        self.summary.losses = [Loss(*cause, count) for cause, count in losses.items()]
        self.summary.aged_out = dict(self.recording.aged_out)
        with contextlib.suppress(OSError):  # said and counted when a frame fails likewise
            if not self._has_manifest:
                write_document(self._launch.folder / MANIFEST_FILE, self.manifest)
                self._has_manifest = True
            write_document(self._launch.folder / SUMMARY_FILE, self.summary)

    def _entry(self, origin: Origin) -> _Entry:
        if origin not in self._entries:
            launch = self._launch
            defaults = {core.SERVICE_NAME: "training", core.RUN_ID: launch.run_id}
            if not self._imported:  # a capture was not made on this machine
                defaults[core.HOST_NAME] = launch.host
            identity = {core.INSTANCE: origin.instance, core.SOURCE: launch.source}
            envelope = Envelope(
                self.recording,
                {**defaults, **origin.attributes},
                {**identity, core.RANK: origin.rank},
            )
            attributes = {str(k): valid_text(str(v)) for k, v in origin.attributes.items()}
            totals = OriginTotals(valid_text(origin.instance), origin.rank, attributes)
            track = Track(origin, totals, envelope, self._settings)
            self._entries[origin] = _Entry(track, len(self.summary.origins))
            self.summary.origins.append(totals)
        return self._entries[origin]

    def _advance(self, entry: _Entry, start_ns: int, now_ns: int) -> None:
        entry.start_ns = entry.start_ns or start_ns
        entry.now_ns = now_ns

    def _close_steps(self, entry: _Entry, steps: Steps) -> None:
        rows, kernels, checkpoints = entry.track.close_steps(steps)
        self._advance(entry, int(steps.start_ns[0]), max(entry.now_ns, int(steps.end_ns[-1])))
        if len(rows):
            rows["origin"] = entry.index
            self.recording.write_rows("steps", rows)
            # Steps under a profiler that the user asked for are slow on purpose.
            if not (calm := entry.track.tracer.undisturbed(steps.key)).all():
                rows = rows[calm]
                kernels = kernels and kernels._replace(seconds=kernels.seconds[calm])
            for rule in self._rules if len(rows) else ():
                if kernels:
                    rule.kernels(steps.origin, kernels)
                rule.steps(steps.origin, rows)
            for seconds in checkpoints:
                self.feed(Fact(steps.origin, core.CHECKPOINT, entry.now_ns, {"seconds": seconds}))

    def _add_samples(self, entry: _Entry, samples: Samples) -> None:
        key = (entry.index, samples.metric.name, samples.attributes)
        if key not in self._series and len(self._series) < _MAX_SERIES:
            self._series[key] = len(self.summary.series)
            labels = {str(name): valid_text(str(value)) for name, value in samples.attributes}
            self.summary.series.append(Series(entry.index, samples.metric.name, labels))
        points = list(zip(map(int, samples.time_ns), map(float, samples.values), strict=True))
        if (series := self._series.get(key)) is None:
            self._losses["sample rows", "the sample table's cap on series"] += len(points)
        else:
            self._sample_rows += [(series, *point) for point in points]
        entry.track.meter.read(samples.metric, samples.attributes, points, keep=self._imported)
        now_ns = max(entry.now_ns, points[-1][0]) if self._imported else points[-1][0]
        self._advance(entry, points[0][0], now_ns)
        if len(self._sample_rows) > _MAX_WAITING_SAMPLES:
            self._write_samples()

    def _write_samples(self) -> None:
        if self._sample_rows:
            self.recording.write_rows("samples", np.array(self._sample_rows, SAMPLE_ROW))
            self._sample_rows = []

    def _export(self, entry: _Entry) -> None:
        track, summary = entry.track, entry.track.totals.summary
        now_ns = entry.now_ns or summary.last_ns or time.time_ns()
        entry.start_ns = entry.start_ns or summary.first_ns or now_ns
        track.totals.publish(track.meter, step_metrics="metrics" not in track.origin.own)
        if self._settings.metrics:
            track.envelope.write("metrics", track.meter.export(entry.start_ns, now_ns))
        entry.exported_ns, entry.changed = now_ns, False

    def _end_series(self, entry: _Entry) -> None:
        ends = not self._imported  # a capture's last values are what its reader looks for
        if ends and entry.track.origin.rank is not None:
            entry.track.meter.set(core.RUNNING, 0)
        self._export(entry)
        if ends and self._settings.metrics:
            entry.track.envelope.write("metrics", entry.track.meter.end())

    def _review(self) -> None:
        now_ns = max((entry.now_ns for entry in self._entries.values()), default=0)
        findings = [finding for rule in self._rules for finding in rule.findings()]
        ranks = len({origin.rank for origin in self._entries} - {None})
        for spans in [spans for rule in self._rules for spans in rule.spans()]:
            self.feed(spans)
        for case, is_new in self._cases.review(findings, ranks, now_ns):
            finding = case.finding
            origins = (o for o in reversed(self._entries) if o.rank == finding.rank)
            entry = self._entry(next(origins, self.node))
            entry.track.add_event(event_of(case, entry.track.origin, entry.now_ns or now_ns))
            level = float(case.cleared_ns is None)
            entry.track.meter.set(core.FINDINGS, level, ((core.FINDING_KIND, finding.kind),))
            entry.exported_ns, entry.changed = 0, True
            if is_new and not self._imported:
                say(f"{finding.kind}: {finding.summary}")
                self._trace_next_step()

    def _trace_next_step(self) -> None:
        """On all ranks, so that a finding comes with a step that shows it."""
        tracers = [entry.track.tracer for entry in self._entries.values()]
        key = max(tracer.next_key for tracer in tracers)
        for tracer in tracers:
            tracer.keep(key)

    def _notice(self, text: str) -> None:
        text = valid_text(text)
        if text not in self.summary.notices and len(self.summary.notices) < _MAX_NOTICES:
            self.summary.notices.append(text)
            say(text)
