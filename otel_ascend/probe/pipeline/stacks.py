"""Where a pipeline's threads are, and whether they compute there. Only their own process looks."""

from __future__ import annotations

import _thread
import contextlib
import functools
import json
import os
import random
import select
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import otel_ascend

BURST_SECONDS = 0.3
_PLACES = 6
_CALLERS = 3
# A thread that waits for the GIL otherwise gets it where the job lets go of it, seldom in between.
_SWITCH_SECONDS = 0.0002
_jitter = random.Random()  # The job's own generator must not advance.

_OURS = os.path.dirname(otel_ascend.__file__) + os.sep
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen ", _OURS)
_LOOPS = ("/torch/utils/data/dataloader.py", "/data/_utils/worker.py", "/mindspore/dataset/engine/")
_FRAMEWORKS = ("/torch/", "/mindspore/")
STANDARD, FRAMEWORK, LIBRARY, USER, LOOP = range(5)


class Target(NamedTuple):
    ident: int
    tid: int


def pause() -> float:
    """Uneven, so that looks do not keep time with the job."""
    return _jitter.uniform(0.005, 0.025)


@functools.lru_cache(maxsize=1024)
def file_kind(file: str) -> int:
    if any(part in file for part in _LOOPS):
        return LOOP
    if "-packages/" in file and not file.startswith(_OURS):
        return FRAMEWORK if any(part in file for part in _FRAMEWORKS) else LIBRARY
    return STANDARD if file.startswith(_STANDARD) else USER


def _locate(frame: FrameType | None) -> tuple[Any, ...] | None:
    """The innermost function that is most the user's own, under the framework's loop, if any."""
    calls = []
    while frame is not None and (kind := file_kind(frame.f_code.co_filename)) != LOOP:
        code = frame.f_code
        calls.append((kind, code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name))
        frame = frame.f_back
    best = max((call[0] for call in calls), default=STANDARD)
    if best == STANDARD:
        return None
    own = [call for call in calls if call[0] == best]
    functions = [name for *_, name in own if not name.endswith(("comp>", "<genexpr>"))]
    function, *callers = functions or [own[0][3]]
    return own[0][1], own[0][2], function, tuple(callers[:_CALLERS]), best == USER


class Profile:
    """Seconds of one stage, by place. Times are means over its threads in this process."""

    def __init__(self, stage: str) -> None:
        self._stage = stage
        self.seconds = self._busy = self._running = 0.0
        self._places: dict[tuple[Any, ...], float] = {}
        self._states: dict[int, int] = {}

    def look(self, targets: Sequence[Target], seconds: float) -> None:
        """Takes the threads' places as those of the last `seconds`."""
        states = [self._state_file(target.tid) for target in targets]
        frames = sys._current_frames()
        places = [_locate(frames.get(target.ident)) for target in targets]
        del frames  # They would keep the job's tensors alive.
        self.seconds += seconds
        running = False
        for state, place in zip(states, places):
            if place:
                self._busy += seconds / len(targets)
                self._places[place] = self._places.get(place, 0.0) + seconds / len(targets)
                # The read lets go of the GIL, so a thread that only waited for it shows as running.
                with contextlib.suppress(OSError):
                    running |= os.pread(state, 64, 0).rpartition(b")")[2].startswith(b" R")
        self._running += running * seconds * sum(map(bool, places)) / len(targets)

    def _state_file(self, tid: int) -> int:
        if tid not in self._states:
            with contextlib.suppress(OSError):
                self._states[tid] = os.open(f"/proc/self/task/{tid}/stat", os.O_RDONLY)
        return self._states.get(tid, -1)

    def finish(self) -> dict[str, Any]:
        while self._states:
            os.close(self._states.popitem()[1])
        top = Counter(self._places).most_common(_PLACES)
        return {
            "stage": self._stage,
            "seconds": self.seconds,
            "busy": self._busy,
            "running": self._running,
            "places": [[*place, round(seconds, 4)] for place, seconds in top],
        }


class Burst:
    """A moment of frequent looks."""

    def __init__(self) -> None:
        self._profiles: dict[str, Profile] = {}
        self._looked = time.monotonic()
        self._end = self._looked + BURST_SECONDS
        self._interval = sys.getswitchinterval()
        sys.setswitchinterval(min(self._interval, _SWITCH_SECONDS))
        self._ours = sys.getswitchinterval()

    @property
    def over(self) -> bool:
        return self._looked >= self._end

    def look(self, stages: Iterable[tuple[str, Sequence[Target]]]) -> None:
        then, self._looked = self._looked, time.monotonic()
        for stage, targets in stages:
            if stage not in self._profiles:
                self._profiles[stage] = Profile(stage)
            self._profiles[stage].look(targets, self._looked - then)

    def finish(self) -> list[dict[str, Any]]:
        if sys.getswitchinterval() == self._ours:
            sys.setswitchinterval(self._interval + 1e-9)  # It is rounded down to microseconds.
        profiles, self._profiles = self._profiles, {}
        return [profile.finish() for profile in profiles.values()]


class Watched:
    """A worker process's function, beside a thread that sleeps until its rank asks for a burst."""

    def __init__(self, work: Callable[..., Any], stage: str, requests: Any, replies: Any) -> None:
        self._work, self._stage, self._requests, self._replies = work, stage, requests, replies

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker must start even where it cannot import us, as when the job has changed
        # PYTHONPATH. Pickle has no other way to say "if".
        rebuild = (
            f"__import__('importlib').import_module('{__name__}').Watched(*parts)"
            " if __import__('importlib.util').util.find_spec('otel_ascend') else parts[0]"
        )
        return eval, (rebuild, {"parts": (self._work, self._stage, self._requests, self._replies)})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._lock = _thread.allocate_lock()
        self._burst: Burst | None = None
        main = Target(_thread.get_ident(), _thread.get_native_id())
        with contextlib.suppress(RuntimeError):  # no thread to be had
            _thread.start_new_thread(self._serve, (main,))
        try:
            return self._work(*args, **kwargs)
        finally:
            if self._lock.acquire(timeout=0.05):  # Kept: the thread has nothing more to do.
                self._reply()

    def _serve(self, main: Target) -> None:
        with contextlib.suppress(OSError):
            while os.read(self._requests.fileno(), 1):
                self._burst = burst = Burst()
                while not burst.over:
                    time.sleep(pause())
                    with self._lock:
                        burst.look([(self._stage, [main])])
                with self._lock:
                    self._reply()

    def _reply(self) -> None:
        for profile in self._burst.finish() if self._burst else ():
            # Only so much reaches a shared pipe in one piece.
            while len(line := json.dumps(profile).encode() + b"\n") > select.PIPE_BUF:
                profile["places"].pop()
            with contextlib.suppress(OSError):
                os.write(self._replies.fileno(), line)
        self._burst = None
