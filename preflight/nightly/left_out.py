"""Record that a night's benchmark was left out because the serve has users."""

from ..evidence.history import History
from ..evidence.nightly import Night
from ..evidence.run import LeftOut
from ..gate.left_out import kept_failure, left_out_finding

# In `nightly_checks`, the fixed benchmark goes by this name, with or without limits.
LATENCY = "latency"
_SLOWER = "latency-regressed"


def leave_out_latency(night: Night, history: History, users: str, *, is_required: bool) -> None:
    """Record since when the benchmark is left out, and keep the last slowdown that it found."""
    last = next((n for n in reversed(history.nights) if n.load or LATENCY in n.left_out), None)
    left_out = LeftOut(since=night.started_at)
    if last is not None:
        left_out = last.left_out_parts.get(LATENCY, left_out)
        # A newer pin or promotion accepts the serve as it is.
        if all(decision.run_id < last.run_id for decision in history.standing_decisions()):
            slower = (f for f in last.findings if f.code == _SLOWER and f.verdict == "fail")
            night.findings += (kept_failure(failure, last) for failure in slower)
    # With limits, the gate has already reported the check `latency` as left out.
    if LATENCY not in night.left_out:
        night.left_out.append(LATENCY)
        night.left_out_parts[LATENCY] = left_out
        night.findings.append(left_out_finding(LATENCY, left_out, users, is_required=is_required))
