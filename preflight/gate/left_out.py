"""Track the checks that are skipped on a busy serve: since when, and what they last found."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import chain

from ..config.urls import same_serve
from ..evidence.codes import depth_of, finding
from ..evidence.document import Document, Finding, verdict_of
from ..evidence.run import LeftOut, Result, Run
from ..evidence.store import Store, UnreadableError, read
from ..send.pacing import GENTLE

_FULL_LOAD = f"more than {GENTLE} requests at once"


def left_out_finding(name: str, left_out: LeftOut, users: str, *, is_required: bool) -> Finding:
    message = (
        f"{left_out.describe(name)} has been left out since {left_out.since:%Y-%m-%d %H:%M} UTC, "
        f"because the serve has users: {users}"
    )
    return finding("left-out", message, effect=None if is_required else "warns")


class Omissions:
    """This completes a run's results on a busy serve from that serve's earlier runs."""

    def __init__(self, store: Store | None, run: Run, users: str) -> None:
        self._url = run.base_url
        self._now = run.started_at
        self._users = users
        self._unread = _newest_first(store, run.tier) if store else iter(())
        self._read: list[Run] = []

    def note(
        self, result: Result, part: str | None, waivers: Mapping[str, str], *, is_required: bool
    ) -> None:
        """Record that `part` of the result's check was left out, or all of it if that is None."""
        kept, since = self._recall(result.name, part)
        self._record(result, LeftOut(part=part, since=since), kept, waivers, is_required)

    def keep_failures_of_load(self, result: Result, waivers: Mapping[str, str]) -> None:
        """A gentle pass does not clear a failure that only showed under the full load."""
        kept, since = self._recall(result.name, _FULL_LOAD)
        if kept:
            self._record(result, LeftOut(part=_FULL_LOAD, since=since), kept, waivers, False)

    def _record(
        self,
        result: Result,
        left_out: LeftOut,
        kept: list[Finding],
        waivers: Mapping[str, str],
        is_required: bool,
    ) -> None:
        for failure in kept:
            failure.waived = waivers.get(failure.code)
        own = {found.code for found in result.findings}
        added = [failure for failure in kept if failure.code not in own]
        added.append(left_out_finding(result.name, left_out, self._users, is_required=is_required))
        result.left_out = left_out
        result.findings = sorted([*result.findings, *added], key=depth_of)
        verdict = verdict_of(result.findings)
        if result.status == "skipped" or verdict != result.status:
            result.detail = result.findings[0].message
        if verdict != "pass":
            result.status = verdict

    def _recall(self, name: str, part: str | None) -> tuple[list[Finding], datetime]:
        """Return the failures that still stand for this part, and since when it is left out."""
        for run, last in self._earlier_results(name):
            has_run = last.seconds > 0 and last.status in ("pass", "fail")
            if not (has_run or last.left_out):
                continue  # An outage kept the check from starting, and says nothing about it.
            failures = [f for f in last.findings if _stands(f, last, part)]
            # A check that failed for another reason has not shown this part to work.
            if failures or last.left_out or last.passed:
                since = last.left_out.since if last.left_out else self._now
                return [kept_failure(failure, run) for failure in failures], since
        return [], self._now

    def _earlier_results(self, name: str) -> Iterator[tuple[Run, Result]]:
        for run in chain(list(self._read), self._read_on()):
            for serve in run.serves:
                if same_serve(serve.base_url, self._url):
                    yield from ((run, result) for result in serve.results if result.name == name)

    def _read_on(self) -> Iterator[Run]:
        for run in self._unread:
            self._read.append(run)
            yield run


def _newest_first(store: Store, tier: str) -> Iterator[Run]:
    for path in store.newest_first(Run, tier):
        # `report` and nightly runs name the files that can't be read.
        with suppress(UnreadableError):
            if (run := read(Run, path, without=("observations", "samples"))).finished_at:
                yield run


def _stands(found: Finding, last: Result, part: str | None) -> bool:
    if found.verdict != "fail":
        return False
    if found.kept_from or part is None:
        return True
    needed_load = last.alone == "pass" and not last.gentle
    return needed_load if part == _FULL_LOAD else bool(found.part and found.part in part)


def kept_failure(failure: Finding, run: Document) -> Finding:
    """Copy a failure of `run` for a later run. Its request ids would mean nothing there."""
    if failure.kept_from:
        return failure.model_copy()
    message = f"when it was last checked, on {run.started_at:%Y-%m-%d}: {failure.message}"
    changes = {"message": message, "requests": [], "controls": [], "kept_from": run.run_id}
    return failure.model_copy(update=changes)
