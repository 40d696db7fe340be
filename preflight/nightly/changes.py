"""What differs tonight, and since when."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby

from ..evidence.codes import finding
from ..evidence.document import Finding
from ..evidence.history import History
from ..evidence.nightly import Change, ChangeKind, Night, same_workload
from ..evidence.run import Status

# Whether a run shows the change; None where it could not have seen it.
Shows = Callable[[Night], bool | None]

_FLAKY_NIGHTS = 30
_SIZE = "number of replicas"
_FACTS = {
    "engine": "engine",
    "version": "engine version",
    "fingerprint": "fingerprint",
    "context_limit": "context limit",
    "template_tokens": "template (tokens of a fixed prompt)",
}


class Comparison:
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
        replicas = [each.base_url for each in self._tonight.replicas]
        own = [change for url in replicas for change in self._at_replica(url)._of_one_serve()]
        if not replicas:
            return [*self._checks(), *self._latency(), *self._traits(), *self._warnings()]
        # What a replica accounts for is not told again of the tier.
        told = {(each.kind, each.subject) for each in own}
        whole = [each for each in self._checks() if (each.kind, each.subject) not in told]
        return [*whole, *own, *self._latency(), *self._membership(), *self._warnings()]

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
            told = dict.fromkeys(f"{e.subject} was {e.before}, and is {e.after}" for e in serve)
            yield finding("serve-changed", "; ".join(told))
        if lost := [c for c in tonight.changes if c.kind == "support" and c.before == "yes"]:
            told = dict.fromkeys(f"{each.subject} is {each.after}" for each in lost)
            # Each check judges an ignored or broken feature itself, but none fails a refusal.
            is_refused = any(change.after == "refused" for change in lost)
            yield finding("support-lost", "; ".join(told), effect="fails" if is_refused else None)
        if tonight.flaky:
            yield finding("check-flaky", ", ".join(tonight.flaky))
        if baseline is not None and self._comparable is None:
            asked, then = tonight.tier_settings, baseline.tier_settings
            keys = ", ".join(key for key in asked if asked[key] != then.get(key))
            yield finding("workload-differs", f"checks are not compared: {keys} changed")
        for why in self._history.unreadable.values():
            yield finding("history-unreadable", why)

    def _at_replica(self, url: str) -> "Comparison":
        history, baseline = self._history, self._baseline
        runs, nights = ([e.at_replica(url) for e in all] for all in (history.runs, history.nights))
        own = History(history.tier, runs, nights)
        then = None if baseline is None else baseline.at_replica(url)
        return Comparison(self._tonight.at_replica(url), then, own, url)

    def _of_one_serve(self) -> list[Change]:
        # A replica that has joined since the baseline has nothing to differ from.
        was_there = self._baseline is not None and self._baseline.statuses
        return [*self._checks(), *(self._traits() if was_there else ())]

    def _membership(self) -> Iterator[Change]:
        """Pods come and go under new addresses, so the set is held to its size and its kinds."""
        if self._baseline is None:
            return
        then, runs = _facts_of_the_set(self._baseline), self._history.runs
        stayed = {e.base_url for e in self._baseline.replicas} >= {
            e.base_url for e in self._tonight.replicas
        }
        for subject, value in _facts_of_the_set(self._tonight).items():
            if value != then.get(subject, value) and (subject == _SIZE or not stayed):
                shows = partial(_set_has_fact, subject, value)
                yield self._change("serve", subject, then[subject], value, shows, runs)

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

    def _serve(self) -> Iterator[Change]:
        if self._baseline is None or not _told_of_itself(self._tonight):
            return
        then, runs = _facts(self._baseline), self._history.runs
        for subject, value in _facts(self._tonight).items():
            if value != then[subject]:
                shows = partial(_has_fact, subject, value)
                yield self._change("serve", subject, then[subject], value, shows, runs)

    def _traits(self) -> list[Change]:
        return [*self._serve(), *self._supports()]

    def _supports(self) -> Iterator[Change]:
        """Where the baseline did not try a feature, the first run since that did stands in."""
        oldest_id = self._comparable.run_id if self._comparable is not None else ""
        runs = [run for run in self._alike if run.run_id >= oldest_id]
        for feature, status in self._tonight.supports.items():
            then = next((run.supports[feature] for run in runs if feature in run.supports), status)
            if status != then:
                shows = partial(_has_support, feature, status)
                yield self._change("support", feature, then, status, shows, self._alike)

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


def _has_fact(subject: str, value: str, run: Night) -> bool | None:
    return _facts(run)[subject] == value if _told_of_itself(run) else None


def _has_support(feature: str, status: str, run: Night) -> bool | None:
    return run.supports[feature] == status if feature in run.supports else None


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


def _facts_of_the_set(run: Night) -> dict[str, str]:
    serves = [run.at_replica(each.base_url) for each in run.replicas] or [run]
    told = [_facts(each) for each in serves if _told_of_itself(each)]
    subjects = [subject for subject in _facts(run) if told and subject != "URL"]
    facts = {subject: " or ".join(sorted({each[subject] for each in told})) for subject in subjects}
    return facts | {_SIZE: str(len(serves) + len(run.replicas_left_out))}


def _set_has_fact(subject: str, value: str, run: Night) -> bool | None:
    facts = _facts_of_the_set(run)
    return facts[subject] == value if subject in facts else None
