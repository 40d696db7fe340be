"""What differs tonight, and since when."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby

from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.history import History
from ..evidence.nightly import Change, ChangeKind, Night
from ..evidence.run import Status
from .baseline import same_workload

# Whether a run shows the change; None where it could not have seen it.
Shows = Callable[[Night], bool | None]

_FLAKY_NIGHTS = 30
_FACTS = {
    "engine": "engine",
    "version": "engine version",
    "fingerprint": "fingerprint",
    "context_limit": "context limit",
    "template_tokens": "template (tokens of a fixed prompt)",
}


class Comparison:
    def __init__(self, tonight: Night, baseline: Night | None, history: History) -> None:
        self._tonight = tonight
        self._baseline = baseline
        self._history = history
        self._comparable = baseline if baseline and same_workload(baseline, tonight) else None
        self._alike = [run for run in history.runs if same_workload(run, tonight)]
        self._nights = [night for night in history.nights if same_workload(night, tonight)]

    def changes(self) -> list[Change]:
        return [*self._checks(), *self._latency(), *self._serve(), *self._warnings()]

    def flaky(self) -> list[str]:
        """One incident fails and is mended. A flaky check comes back."""
        recent = [*self._nights, self._tonight][-_FLAKY_NIGHTS:]

        def spells(check: str) -> int:
            seen = (each.statuses.get(check) for each in recent)
            settled = (status for status in seen if status in ("pass", "fail"))
            return sum(status == "fail" for status, _ in groupby(settled))

        return [check for check in self._tonight.statuses if spells(check) > 1]

    def findings(self) -> Iterator[Finding]:
        tonight, baseline = self._tonight, self._baseline
        if serve := [each for each in tonight.changes if each.kind == "serve"]:
            told = (f"{each.subject} was {each.before}, and is {each.after}" for each in serve)
            yield finding("serve-changed", "; ".join(told))
        if tonight.flaky:
            yield finding("check-flaky", ", ".join(tonight.flaky))
        if baseline and not self._comparable:
            asked, then = tonight.tier_settings, baseline.tier_settings
            keys = ", ".join(key for key in asked if asked[key] != then.get(key))
            yield finding("workload-differs", f"checks are not compared: {keys} changed")
        for why in self._history.unreadable.values():
            yield finding("history-unreadable", why)

    def _checks(self) -> Iterator[Change]:
        then = self._comparable.statuses if self._comparable else {}
        for check, status in self._tonight.statuses.items():
            if status in ("fail", "inconclusive"):
                shows = partial(_is_failing, check, status)
                yield self._change("failing", check, then.get(check), status, shows, self._alike)
            # Runs by hand don't count here: the morning after a repair should still say so.
            seen = [night.statuses[check] for night in self._nights if check in night.statuses]
            if status == "pass" and seen and seen[-1] in ("fail", "inconclusive"):
                yield self._change("fixed", check, seen[-1], status, bool, [])

    def _warnings(self) -> Iterator[Change]:
        known = self._comparable.warnings if self._comparable else self._tonight.warnings
        for code in sorted(set(self._tonight.warnings) - set(known)):
            shows = partial(_warns, code, self._tonight)
            yield self._change("warning", code, None, None, shows, self._alike)

    def _serve(self) -> Iterator[Change]:
        if self._baseline is None or not _told_of_itself(self._tonight):
            return
        then, runs = _facts(self._baseline), self._history.runs
        for subject, value in _facts(self._tonight).items():
            if value != then[subject]:
                shows = partial(_has_fact, subject, value)
                yield self._change("serve", subject, then[subject], value, shows, runs)

    def _latency(self) -> Iterator[Change]:
        for metric in (each for each in self._tonight.latency_ratios if each.verdict == "fail"):
            before, after = (f"{value:,.1f} ms" for value in (metric.control, metric.canary))
            shows = partial(_is_slow, metric.name)
            yield self._change("latency", metric.name, before, after, shows, self._history.nights)

    def _change(
        self,
        kind: ChangeKind,
        subject: str,
        before: str | None,
        after: str | None,
        shows: Shows,
        earlier: list[Night],
    ) -> Change:
        first, oldest_id = self._tonight, self._baseline.run_id if self._baseline else ""
        for run in reversed(earlier):
            if (shown := shows(run)) is False or run.run_id < oldest_id:
                break
            first = run if shown else first
        change = Change(
            kind=kind,
            subject=subject,
            before=before,
            after=after,
            since=first.started_at,
            since_run_id=first.run_id,
        )
        # The nights before that one may have been pruned, and then it remembers them.
        for older in first.changes:
            if (older.kind, older.subject) == (kind, subject) and first is not self._tonight:
                change.since, change.since_run_id = older.since, older.since_run_id
        return change


def _is_failing(check: str, tonight: Status, run: Night) -> bool | None:
    then = run.statuses.get(check, "skipped")
    # A night that reached no verdict says nothing of a fault, before or after it.
    is_blind = then == "skipped" or (then, tonight) == ("inconclusive", "fail")
    return None if is_blind else then != "pass"


def _warns(code: str, tonight: Night, run: Night) -> bool | None:
    if code in run.warnings:
        return True
    return False if run.statuses.keys() >= tonight.statuses.keys() else None


def _has_fact(subject: str, value: str, run: Night) -> bool | None:
    return _facts(run)[subject] == value if _told_of_itself(run) else None


def _is_slow(name: str, run: Night) -> bool | None:
    verdicts = {each.name: each.verdict for each in run.latency_ratios}
    return {"fail": True, "pass": False}.get(verdicts.get(name, ""))


def _told_of_itself(run: Night) -> bool:
    # A new version that answers nothing is the very change to report.
    return run.was_answered or run.serve.version is not None


def _facts(run: Night) -> dict[str, str]:
    told = {"model": run.model, "URL": run.base_url}
    told |= {subject: getattr(run.serve, key) for key, subject in _FACTS.items()}
    return {subject: "not told" if value is None else str(value) for subject, value in told.items()}
