"""Find what differs in tonight's run, and since when."""

from collections.abc import Callable, Container, Iterator
from functools import partial
from itertools import groupby

from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.history import History
from ..evidence.nightly import Change, ChangeKind, Night, same_workload
from ..evidence.run import Status

# This says whether a run shows a change, or None if the run could not have seen it.
Shows = Callable[[Night], bool | None]
ReadFacts = Callable[[Night], dict[str, str]]

_FLAKY_NIGHTS = 30
_SIZE = "number of replicas"
_FACTS = {
    "model": "model",
    "base_url": "URL",
    "engine": "engine",
    "version": "engine version",
    "fingerprint": "fingerprint",
    "context_limit": "context limit",
    "template_tokens": "template (tokens of a fixed prompt)",
}


class NightChanges:
    def __init__(
        self, tonight: Night, baseline: Night | None, history: History, replica: str | None = None
    ) -> None:
        self._replica = replica
        self._tonight = tonight
        self._baseline = baseline
        self._history = history
        is_alike = baseline is not None and same_workload(baseline, tonight)
        self._comparable = baseline if is_alike else None
        self._alike = [run for run in history.runs if same_workload(run, tonight)]
        self._nights = [night for night in history.nights if same_workload(night, tonight)]

    def changes(self) -> list[Change]:
        if not self._tonight.replicas:
            return [*self._checks(), *self._latency(), *self._traits(), *self._warnings()]
        own = [c for replica in self._tonight.replicas for c in self._of_replica(replica.base_url)]
        # A change that a replica accounts for is not reported again for the tier.
        reported = {(change.kind, change.subject) for change in own}
        whole = [c for c in self._checks() if (c.kind, c.subject) not in reported]
        return [*whole, *own, *self._latency(), *self._membership(), *self._warnings()]

    def flaky(self) -> list[str]:
        """Return the checks that have failed, recovered and failed again in recent nights."""
        recent = [*self._nights, self._tonight][-_FLAKY_NIGHTS:]

        def spells(check: str) -> int:
            seen = (night.statuses.get(check) for night in recent)
            settled = (status for status in seen if status in ("pass", "fail"))
            return sum(status == "fail" for status, _ in groupby(settled))

        return [check for check in self._tonight.statuses if spells(check) > 1]

    def findings(self) -> Iterator[Finding]:
        tonight, baseline = self._tonight, self._baseline
        if serve := [change for change in tonight.changes if change.kind == "serve"]:
            lines = dict.fromkeys(f"{c.subject} was {c.before}, and is {c.after}" for c in serve)
            yield finding("serve-changed", "; ".join(lines))
        if lost := [c for c in tonight.changes if c.kind == "support" and c.before == "yes"]:
            lines = dict.fromkeys(f"{change.subject} is {change.after}" for change in lost)
            # Each check judges an ignored or broken feature itself, but none fails a refusal.
            is_refused = any(change.after == "refused" for change in lost)
            yield finding("support-lost", "; ".join(lines), effect="fails" if is_refused else None)
        if tonight.flaky:
            yield finding("check-flaky", ", ".join(tonight.flaky))
        if baseline is not None and self._comparable is None:
            asked, then = tonight.tier_settings, baseline.tier_settings
            keys = ", ".join(key for key in asked if asked[key] != then.get(key))
            yield finding("workload-differs", f"checks are not compared: {keys} changed")
        for why in self._history.unreadable.values():
            yield finding("history-unreadable", why)

    def _of_replica(self, url: str) -> list[Change]:
        history = self._history
        runs = [run.at_replica(url) for run in history.runs]
        nights = [night.at_replica(url) for night in history.nights]
        then = None if self._baseline is None else self._baseline.at_replica(url)
        own = NightChanges(
            self._tonight.at_replica(url), then, History(history.tier, runs, nights), url
        )
        # A replica that has joined since the baseline has nothing to differ from.
        return [*own._checks(), *(own._traits() if then is not None and then.statuses else ())]

    def _membership(self) -> list[Change]:
        """Compare the set's size and kinds of serve, since pods come and go under new URLs."""
        if self._baseline is None:
            return []
        then = _facts_of_the_set(self._baseline)
        known = {replica.base_url for replica in self._baseline.replicas}
        if all(replica.base_url in known for replica in self._tonight.replicas):
            then = {_SIZE: then[_SIZE]}
        return self._changed("serve", then, _facts_of_the_set, self._history.runs)

    def _checks(self) -> Iterator[Change]:
        then = self._comparable.statuses if self._comparable is not None else {}
        for check, status in self._tonight.statuses.items():
            if status in ("fail", "inconclusive"):
                shows = partial(_is_failing, check, status)
                yield self._change("failing", check, then.get(check), status, shows, self._alike)
            # Runs by hand don't count here: the morning after a repair should still say so.
            seen = [night.statuses[check] for night in self._nights if check in night.statuses]
            if status == "pass" and seen and seen[-1] in ("fail", "inconclusive"):
                yield self._change("fixed", check, seen[-1], status, bool, [])

    def _warnings(self) -> Iterator[Change]:
        known = (self._tonight if self._comparable is None else self._comparable).warnings
        for code in sorted(set(self._tonight.warnings) - set(known)):
            shows = partial(_warns, code, self._tonight)
            yield self._change("warning", code, None, None, shows, self._alike)

    def _traits(self) -> list[Change]:
        """Compare the serve's identity and its features with the baseline's."""
        was = {}
        if self._baseline is not None:
            fields = {"model", "base_url", *self._baseline.serve.diff(self._tonight.serve)}
            was = _facts(self._baseline, fields)
        # If the baseline did not try a feature, the first later run that did is the standard.
        oldest_id = self._comparable.run_id if self._comparable is not None else ""
        runs = [run for run in reversed(self._alike) if run.run_id >= oldest_id]
        supported = {feature: status for run in runs for feature, status in run.supports.items()}
        return [
            *self._changed("serve", was, _reported_facts, self._history.runs),
            *self._changed("support", supported, lambda run: run.supports, self._alike),
        ]

    def _changed(
        self, kind: ChangeKind, then: dict[str, str], read: ReadFacts, earlier: list[Night]
    ) -> list[Change]:
        """Return a change for each of tonight's facts that had another value in `then`."""
        return [
            self._change(kind, name, then[name], value, partial(_has, read, name, value), earlier)
            for name, value in read(self._tonight).items()
            if value != then.get(name, value)
        ]

    def _latency(self) -> Iterator[Change]:
        slower = [metric for metric in self._tonight.latency_ratios if metric.verdict == "fail"]
        for metric in slower:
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
        first = self._tonight
        oldest_id = self._baseline.run_id if self._baseline is not None else ""
        for run in reversed(earlier):
            if (shown := shows(run)) is False or run.run_id < oldest_id:
                break
            first = run if shown else first
        change = Change(
            kind=kind,
            subject=subject,
            replica=self._replica,
            before=before,
            after=after,
            since=first.started_at,
            since_run_id=first.run_id,
        )
        # The nights before that one may have been pruned, and then it remembers them.
        for older in first.changes:
            is_same = (older.kind, older.subject, older.replica) == (kind, subject, self._replica)
            if is_same and first is not self._tonight:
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


def _has(read: ReadFacts, name: str, value: str, run: Night) -> bool | None:
    facts = read(run)
    return facts[name] == value if name in facts else None


def _is_slow(name: str, run: Night) -> bool | None:
    verdicts = {metric.name: metric.verdict for metric in run.latency_ratios}
    return {"fail": True, "pass": False}.get(verdicts.get(name, ""))


def _facts(run: Night, fields: Container[str] = _FACTS) -> dict[str, str]:
    values = dict(run.serve, model=run.model, base_url=run.base_url)
    return {
        name: "not told" if values[field] is None else str(values[field])
        for field, name in _FACTS.items()
        if field in fields
    }


def _reported_facts(run: Night) -> dict[str, str]:
    # A new version that answers nothing is the very change to report.
    return _facts(run) if run.was_answered or run.serve.version is not None else {}


def _facts_of_the_set(run: Night) -> dict[str, str]:
    serves = [run.at_replica(replica.base_url) for replica in run.replicas] or [run]
    known = [facts for facts in map(_reported_facts, serves) if facts]
    names = [name for name in _FACTS.values() if known and name != "URL"]
    merged = {name: " or ".join(sorted({facts[name] for facts in known})) for name in names}
    return merged | {_SIZE: str(len(serves) + len(run.replicas_left_out))}
