"""What differs tonight, and since when."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Literal

from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.history import History
from ..evidence.nightly import Change, Night
from .baseline import same_workload

Kind = Literal["failing", "fixed", "warning", "serve", "latency"]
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

    def changes(self) -> list[Change]:
        return [*self._checks(), *self._latency(), *self._serve(), *self._warnings()]

    def flaky(self) -> list[str]:
        """One incident fails and is mended. A flaky check comes back."""
        nights = [night for night in self._history.nights if same_workload(night, self._tonight)]
        recent = [*nights, self._tonight][-_FLAKY_NIGHTS:]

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
        for check, status in self._tonight.statuses.items():

            def is_failing(run: Night, check: str = check) -> bool | None:
                then = run.statuses.get(check, "skipped")
                # A night that reached no verdict says nothing of a fault, before or after it.
                hidden = then == "inconclusive" and self._tonight.statuses[check] == "fail"
                return None if then == "skipped" or hidden else then != "pass"

            if is_failing(self._tonight):
                before = self._comparable.statuses.get(check) if self._comparable else None
                yield self._change("failing", check, before, status, is_failing, self._alike)
            elif status == "pass":
                # Runs by hand don't count: the morning after a repair should still say so.
                nights = (run for run in reversed(self._history.nights) if check in run.statuses)
                if (
                    (last := next(nights, None))
                    and same_workload(last, self._tonight)
                    and is_failing(last)
                ):
                    yield self._change("fixed", check, last.statuses[check], status, bool, [])

    def _warnings(self) -> Iterator[Change]:
        known = self._comparable.warnings if self._comparable else self._tonight.warnings
        for code in sorted(set(self._tonight.warnings) - set(known)):

            def warns(run: Night, code: str = code) -> bool | None:
                is_whole = run.statuses.keys() >= self._tonight.statuses.keys()
                return True if code in run.warnings else False if is_whole else None

            yield self._change("warning", code, None, None, warns, self._alike)

    def _serve(self) -> Iterator[Change]:
        if self._baseline is None or not _answered(self._tonight):
            return
        then = _facts(self._baseline)
        for subject, value in _facts(self._tonight).items():

            def has_it(run: Night, subject: str = subject, value: str = value) -> bool | None:
                return _facts(run)[subject] == value if _answered(run) else None

            if value != then[subject]:
                yield self._change(
                    "serve", subject, then[subject], value, has_it, self._history.runs
                )

    def _latency(self) -> Iterator[Change]:
        for metric in (each for each in self._tonight.latency_ratios if each.verdict == "fail"):

            def is_slow(run: Night, name: str = metric.name) -> bool | None:
                verdicts = {each.name: each.verdict for each in run.latency_ratios}
                return {"fail": True, "pass": False}.get(verdicts.get(name, ""))

            before, after = (f"{value:,.1f} ms" for value in (metric.control, metric.canary))
            yield self._change("latency", metric.name, before, after, is_slow, self._history.nights)

    def _change(
        self,
        kind: Kind,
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


def _answered(run: Night) -> bool:
    return any((run.serve.template_tokens, run.serve.version, "pass" in run.statuses.values()))


def _facts(run: Night) -> dict[str, str]:
    told = {"model": run.model, "URL": run.base_url}
    told |= {subject: getattr(run.serve, key) for key, subject in _FACTS.items()}
    return {subject: "not told" if value is None else str(value) for subject, value in told.items()}
