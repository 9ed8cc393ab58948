"""Tells a job in which no step was seen why, from how far its probes got."""

from pathlib import Path

from otel_ascend.otlp.summary import Summary

_MARK = "wrap each step in `with otel_ascend.step():`"


def why_no_step(session: Path, summary: Summary) -> str | None:
    if any(origin.steps or origin.operators for origin in summary.origins):
        return None
    seen = {path.name.removeprefix("seen-") for path in session.glob("seen-*")}
    if seen - {"python"} or any(origin.rank is not None for origin in summary.origins):
        cause = (
            "no optimizer finished an update. If the job trains with an update of its own, "
            f"or only infers, {_MARK}"
        )
    elif seen:
        cause = f"the job imported neither PyTorch nor MindSpore. For any other loop, {_MARK}"
    else:
        cause = (
            "no Python 3.9 or later loaded the probe. Keep the PYTHONPATH that `run` sets (add to "
            "it, and do not use python -I, -E or -S), and put `otel-ascend run` inside any "
            "container, ssh or srun command"
        )
    return f"no training step was seen: {cause}"
