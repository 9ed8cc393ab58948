"""The agent's process, which a supervisor starts. Its standard input tells it when to stop."""

import contextlib
import gc
import os
import pickle
import resource
import select
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from otel_ascend.agent import session as sessions
from otel_ascend.agent.output import Output
from otel_ascend.agent.state import Agent
from otel_ascend.agent.supervisor import UNDELIVERED
from otel_ascend.cli.inline import print_summary
from otel_ascend.errors import say
from otel_ascend.records import Notice

_TICK_S = 1.0
_SUMMARY_S = 2.0
_LOOK_S = 0.1  # between looks at how full the rings are
_URGENT_FILL = 0.25
_ORPHAN_SENDING_S = 2.0


def _follow(agent: Agent, output: Output) -> sessions.Stop | None:
    """Ticks until the supervisor says stop, or is gone."""
    parent = os.getppid()
    tick_at = summary_at = sample_at = 0.0
    pause = _LOOK_S
    while os.getppid() == parent:
        now = time.monotonic()
        urgent = agent.fill() > _URGENT_FILL
        sample_s = 1 / (agent.settings.cpu_sample_rate or 1)
        if now >= sample_at or sample_at > now + sample_s:  # the rate may have changed
            agent.sample_host()
            sample_at = max(min(sample_at, now) + sample_s, now + sample_s / 2)
        if agent.has_orders() or urgent or now >= tick_at:
            agent.tick()
            agent.commit()
            output.publish()
            tick_at = now + _TICK_S
            if now >= summary_at:
                agent.pipeline.write_summary()
                summary_at = now + _SUMMARY_S
        pause = 0.001 if urgent else min(2 * pause, _LOOK_S)
        if select.select([0], [], [], max(0, min(pause, sample_at - time.monotonic())))[0]:
            with contextlib.suppress(EOFError):
                stop: sessions.Stop = pickle.load(sys.stdin.buffer)
                return stop
            break
    return None


def _await_profiles(agent: Agent, session: Path) -> float:
    """Gives the seconds that it took."""
    began = time.monotonic()
    while agent.profiles.poll() and time.monotonic() - began < sessions.BUSY_S:
        (session / sessions.BUSY_FILE).touch()
        time.sleep(_LOOK_S / 2)
    return time.monotonic() - began


def _serve(session: Path) -> int:
    sessions.hold(session)
    settings, launch = sessions.read_orders(session)
    agent = Agent.resume(session, settings, launch)
    pipeline = agent.pipeline
    agent.commit()  # from here on a successor can take back what we write
    pipeline.write_summary()
    output = Output(pipeline)
    gc.freeze()
    stop = _follow(agent, output)
    if not pipeline.summary.finished:
        agent.tick(final=True)
        waited = _await_profiles(agent, session)
        if stop and stop.deadline:
            stop = stop._replace(deadline=stop.deadline + waited)
        for text in stop.notices if stop else ():
            pipeline.feed(Notice(text))
        agent.close()
        agent.commit()
    output.publish()
    print_summary(pipeline)
    if stop is None:
        sessions.remove(session)
    delivered = output.finish(stop.deadline if stop else time.monotonic() + _ORPHAN_SENDING_S)
    return 0 if delivered else UNDELIVERED


def main(session: str) -> NoReturn:
    # A scheduler signals every process of a job, and the job's last steps are still to be read.
    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2"):
        signal.signal(signal.Signals[name], lambda *_: None)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        status = _serve(Path(session))
    except Exception as error:
        if not (said := Path(session, "agent.failed")).exists():  # each successor may fail alike
            say(f"the agent failed: {error!r}")
            with contextlib.suppress(OSError):
                said.touch()
        status = 1
    os._exit(status)  # a thread may still be waiting for a mute backend
