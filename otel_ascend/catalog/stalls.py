"""Hangs and crashes."""

from otel_ascend.catalog import Attribute, SpanName

OPEN_STEP = SpanName(
    "training.step.open", "A step that hangs, as far as it had come. One for each rank."
)

STACK = Attribute("code.stacktrace", "Files, lines and functions of a stack. It holds no values.")
STACKS = Attribute("training.hang.stacks", "The ranks' stacks, with equal ones grouped.")
PROCESS_STATE = Attribute(
    "training.process.state",
    "`sleeping`, `running`, `disk sleep`, `stopped`, `holding the GIL` or `exited`.",
)
CAUSE = Attribute(
    "training.crash.cause",
    "`exception`, `signal`, `exit`, `host_oom`, `device_oom`, `lost_peer` or `unknown`.",
)
EXCEPTION_TYPE = Attribute("exception.type", "The class of the exception that ended a rank.")
SIGNAL = Attribute("training.crash.signal", "The signal that ended a rank, such as `SIGSEGV`.")
EXIT_CODE = Attribute("process.exit.code", "A rank's exit status.")
CANN_CODES = Attribute(
    "ascend.cann.error.codes", "CANN's and torch_npu's codes in the message: `507015,EZ9999`."
)
HCCL_CODES = Attribute("ascend.hccl.error.codes", "HCCL's codes in the message: `6,EI0006`.")

# Facts, which stay on the node.
WATCHING_FACT = "stall.watching"  # from a rank: its watcher has started or stopped
LOOK_FACT = "stall.look"  # from a rank: where its training thread stands, while it does
LEAVING_FACT = "stall.leaving"  # from a rank: Python is exiting, and why
STILL_FACT = "stall.still"  # from the agent: a rank shows no progress
EXIT_FACT = "stall.exit"  # from the agent: how a rank's process ended
