"""Reads why a rank ended from its exception, its signal or its status."""

import re
import signal
from collections.abc import Mapping
from typing import Any

from otel_ascend.catalog import core, stalls
from otel_ascend.diagnose.stall_signs import Exit, at, place_of, stack_text
from otel_ascend.records import Finding, phase_column

_LOST_PEER = re.compile(
    r"(?i:gloo).*(?i:closed by peer|reset by peer|broken pipe|read error|socket (\w+ )?closed)"
    r"|^Dist(Network|Store)Error|remote process exited|ncclRemoteError"
)
_TIMED_OUT = re.compile(
    r"Timed out waiting \d+ms|[Cc]ollective operation timeout|pass monitoredBarrier"
    r"|\bEI000[26]\b|hccl fftsplus task timeout"
)
_DEVICE_OOM = re.compile(
    r"(?i:\b(NPU|CUDA|XPU|HIP|device)( error:)? out of memory)|^OutOfMemoryError"
    r"|\bEL0004\b|\b207001\b|Memory not enough|memory isn't enough"
)
_HOST_OOM = re.compile(r"^\w*MemoryError|can't allocate memory|Cannot allocate memory|bad_alloc")
_WORKER_SIGNAL = re.compile(r"DataLoader worker \(pid.*(signal: (\w+)|exited unexpectedly)")
_WORKER_FRAME = re.compile(r'^ +File "(.+)", line (\d+), in (\S+)$', re.MULTILINE)
_WORKER_ERROR = re.compile(r"Caught \w+ in DataLoader worker")
_CODE = re.compile(
    r"\b(E[0-9A-Z]\d{4}|ERR\d{5}|HCCL_E_[A-Z_]+)\b"
    r"|(?i:error ?code|runtime result|ret(?:urn)?(?: ?code)?)(?: is | ?[=:]? ?)\[?(\d{1,6})\b"
)
_ACL_STATUS = re.compile(r"[1235]\d{5}")
_ADVICE = {
    "exception": "Its traceback is in the job's output. Other ranks' errors follow from it.",
    "device_oom": "Lower the micro-batch size or sequence length, recompute activations, or shard "
    "more. If it ran for long first, look for tensors that are kept from step to step.",
    "host_oom": "Give the job more memory, or use fewer loader workers and less prefetching. "
    "process.memory.usage shows whether memory grew over time.",
    "signal": "Native code failed. Rerun with PYTHONFAULTHANDLER=1 for the Python stack, and read "
    "CANN's logs in ~/ascend/log.",
    "killed": "Something outside the job ended it. See the scheduler's events and dmesg.",
    "exit": "The job ended itself: the last lines of this rank's output should say why.",
    "lost_peer": "The cause is on another rank or the network. Run `otel-ascend report` over the "
    "recordings of all nodes.",
}


def _text(error: Mapping[str, Any]) -> str:
    return f"{error['type']}: {error['message']}"


def _is_peers(error: Mapping[str, Any]) -> bool:
    return bool(_LOST_PEER.search(_text(error)) or _TIMED_OUT.search(_text(error)))


def was_stopped(end: Exit) -> bool:
    """A scheduler's signal may reach a loader's worker before it reaches the rank."""
    found = (_WORKER_SIGNAL.search(error["message"]) for error in end.errors)
    return end.asked or any(f and f[2] in ("Terminated", "Hangup", "Interrupt") for f in found)


def followed(end: Exit) -> bool:
    """Whether it failed because another rank had, or had not come."""
    if end.errors:
        return _is_peers(end.errors[-1])
    return end.status == -signal.SIGABRT and end.position.in_collective  # a watchdog's doing


def timed_out(end: Exit) -> bool:
    return not end.errors or bool(_TIMED_OUT.search(_text(end.errors[-1])))


def error_codes(message: str) -> dict[str, str]:
    codes: dict[str, dict[str, None]] = {stalls.CANN_CODES: {}, stalls.HCCL_CODES: {}}
    for line in message.splitlines():
        for name, number in _CODE.findall(line):
            result = number and int(number) < 100 and "hccl" in line.lower()
            if result or name.startswith(("EI", "EJ", "HCCL", "ERR02")):
                codes[stalls.HCCL_CODES][name or number] = None
            elif name or _ACL_STATUS.fullmatch(number):
                codes[stalls.CANN_CODES][name or number] = None
    return {name: ",".join(list(found)[:10]) for name, found in codes.items() if found}


def _signal_name(status: int) -> str:
    known = {-number: number.name for number in signal.Signals}
    return known.get(status, f"signal {-status}")


def _by_exception(end: Exit, evidence: dict[str, Any]) -> tuple[str, str, str | None]:
    error = next((error for error in end.errors if not _is_peers(error)), end.errors[0])
    texts, frames = [_text(each) for each in end.errors], error["frames"]
    if _WORKER_ERROR.match(error["message"]):
        inner = _WORKER_FRAME.findall(error["message"])[::-1]
        frames = [*((file, int(line), name) for file, line, name in inner), *frames]
    codes = error_codes("\n".join(texts))
    evidence |= {stalls.EXCEPTION_TYPE: error["type"], stalls.STACK: stack_text(frames), **codes}
    evidence["message"] = error["message"]
    cause, what, details = "exception", f"raised {error['type']}", [error["wording"]]
    if any(map(_DEVICE_OOM.search, texts)):
        cause, what = "device_oom", "ran out of device memory (OOM)"
    elif end.oom_killed and any(map(_WORKER_SIGNAL.search, texts)):
        cause, what = "host_oom", "lost a loader worker to the kernel's out-of-memory (OOM) killer"
    elif any(map(_HOST_OOM.search, texts)):
        cause, what = "host_oom", "ran out of host memory"
    if cause != "exception":
        details.insert(0, error["type"])
    where, detail = place_of(frames), ": ".join(filter(None, details))
    text = f"{what} {end.position}{at(where)}" + (f": {detail}" if detail else "")
    return cause, text + (f" (error codes {','.join(codes.values())})" if codes else ""), where


def _by_status(end: Exit, evidence: dict[str, Any]) -> tuple[str, str, str | None]:
    status, where = end.status, place_of(end.frames)
    if status is not None:
        evidence |= (
            {stalls.SIGNAL: _signal_name(status)} if status < 0 else {stalls.EXIT_CODE: status}
        )
    if end.oom_killed and status in (None, -signal.SIGKILL):
        cause, what = "host_oom", "was killed by the kernel's out-of-memory (OOM) killer"
    elif status is None:
        cause, what = "unknown", "ended without warning"
    elif status < 0:
        cause, what = "signal", f"was killed by {_signal_name(status)}"
    else:
        cause, what = "exit", f"exited with status {status}"
    return cause, f"{what} {end.position}{at(where)}", where


def finding_of(rank: int | None, end: Exit, follower: bool = False) -> Finding:
    """Only evidence with a catalogue name reaches a backend, and `message` has none."""
    evidence: dict[str, Any] = {"time_ns": end.time_ns}
    if end.position.phase:
        evidence[core.PHASE] = phase_column(end.position.phase)
    cause, what, where = (_by_exception if end.errors else _by_status)(end, evidence)
    summary = f"rank {rank} {what}"
    if follower:
        lost = "gave up waiting for" if timed_out(end) else "lost its connection to"
        summary = f"rank {rank} {lost} another rank, and {what}"
        cause, rank, evidence["follower"] = "lost_peer", None, 1
    evidence[stalls.CAUSE] = cause
    killed = cause == "unknown" or (cause == "signal" and end.status == -signal.SIGKILL)
    advice = _ADVICE["killed" if killed else cause]
    return Finding("crash", rank, end.position.step, where, summary, advice, evidence)
