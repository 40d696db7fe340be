"""Give each of one serve's failures an outcome, and an example if it is still there."""

from collections.abc import Callable

from ..config.file import Config
from ..config.tier import Tier
from ..config.urls import same_serve
from ..evidence.replay import Failure, Outcome, ReplayedSample, TriedOn
from ..evidence.run import Run
from ..evidence.store import Store
from ..gate.recorder import Recorder
from ..gate.session import Session
from ..send.connect import connect, pacer_for
from ..send.target import Target
from ..wire.unreachable import UnreachableError
from .checks import CheckReplayer, Recheck
from .grading import MISS, is_wrong
from .resending import Resender, Try, backends_of
from .samples import Attempts, SampleReplayer, Tried
from .shrink import Shrinker
from .stored import StoredFailure, StoredRun


class ServeReplay:
    def __init__(self, stored: StoredRun, config: Config, tell: Callable[[str], None]) -> None:
        self.stored = stored
        self.target: Target | None = None
        self._failures = {
            old: Failure(check=old.result.name, replica=stored.replica, finding=old.finding)
            for old in stored.failures
        }
        self._config = config
        self._tell = tell
        self._tallies: dict[StoredFailure, Attempts] = {}

    @property
    def failures(self) -> list[Failure]:
        return [*self._failures.values()]

    async def settle(self, tier: Tier, recorder: Recorder, store: Store) -> None:
        """Give each failure its outcome. `store` takes the checks that are run again."""
        run = self.stored.run
        target = self.target = await connect(tier, pacer=pacer_for(tier))
        for failure in self.failures:
            failure.tried_on = TriedOn(
                base_url=tier.base_url, model=target.model, serve=target.identity
            )
        self._resender = Resender(Session(self._config, target, recorder, run.seed), self.stored)
        samples = SampleReplayer(self._resender, self.stored)
        tier = tier.model_copy(update={"model": target.model})
        is_a_replica = self.stored.replica is not None
        checks = CheckReplayer(
            run, self.stored.folder, is_a_replica, self._config, tier, store, self._tell
        )
        for stored, failure in self._failures.items():
            if target.pacer.users and checks.is_stressful(stored):
                failure.detail = (
                    f"it was left out, because the serve has users: {target.pacer.users}. "
                    "Pass --allow-busy to try it anyway"
                )
            else:
                await self._settle(stored, samples, checks)
            if failure.outcome == "fixed" and _lacks_headers(tier, run):
                failure.outcome = "cannot-tell"
                failure.detail += ", but without the run's headers, which may choose who answers"
            self._tell(f"{failure.check}: {failure.finding.code}: {failure.outcome}")

    async def _settle(
        self, stored: StoredFailure, samples: SampleReplayer, checks: CheckReplayer
    ) -> None:
        failure = self._failures[stored]
        tally = self._tallies[stored] = await samples.replay(stored)
        showing = tally.showing(tally.counted)
        failure.tries, failure.failed = len(tally.counted), len(showing)
        failure.under_load = tally.at_once
        failure.backends = backends_of((one for _, one in showing), self._config)
        by_request = ([t for t in tally.tried if t[0] is request] for request in stored.requests)
        failure.samples = [_sample(tally, tried) for tried in by_request if tried]
        spoiled = [(r, one) for r, one in tally.tried if r in stored.requests and one.faults]
        wrong = [one for _, one in spoiled if is_wrong(one.reply, one.faults)]
        if checks.has_pass_rate(stored):
            spoiled = [(request, one) for request, one in spoiled if one.faults.keys() != {MISS}]
        elif failure.failed and stored.finding.verdict == "fail":
            seen = showing[0][1].faults[str(stored.sign)]
            failure.outcome, failure.detail = "still-failing", f"{_rate(tally)}: {seen}"
            return
        elif stored.stands_alone and wrong:
            failure.outcome = "still-failing"
            failure.detail = f"in another way: {_first_fault(wrong[0])}"
            return
        elif stored.stands_alone and tally.is_whole and not spoiled:
            failure.outcome, failure.detail = "fixed", _held(tally)
            return

        again = await checks.replay(stored)
        failure.check_runs = again.runs
        doubts = [tried for tried in spoiled if not _is_a_wanted_refusal(tried, again)]
        if again.outcome == "fixed" and doubts:
            failure.detail = f"{again.detail}, but its request gets {_first_fault(doubts[0][1])}"
            return
        failure.outcome, failure.detail = again.outcome, again.detail
        for sample in failure.samples:
            if again.outcome == "fixed" or sample.outcome == "fixed":
                sample.outcome = again.outcome

    def never_reached(self, error: UnreachableError) -> None:
        for failure in self.failures:
            failure.detail = error.problem.message
            if failure.finding.code == error.problem.code and failure.finding.verdict == "fail":
                failure.outcome = "still-failing"

    def by_cause(self, outcome: Outcome) -> dict[str, StoredFailure]:
        """Pick one failure with this outcome for each cause, or else one symptom."""
        causes = {cause.finding.code for cause in self.stored.run.causes}
        left = [stored for stored, failure in self._failures.items() if failure.outcome == outcome]
        chosen: dict[str, StoredFailure] = {}
        for stored in [old for old in left if old.finding.code in causes] or left[:1]:
            # Prefer a failure whose reply shows the fault, since it can be shrunk.
            first = chosen.setdefault(stored.finding.code, stored)
            if self._failures[stored].failed and not self._failures[first].failed:
                chosen[stored.finding.code] = stored
        return chosen

    async def show(self, stored: StoredFailure, *, shrink: bool) -> None:
        """Give the failure an example from today's replies, if one of them shows it."""
        failure, tally = self._failures[stored], self._tallies.get(stored, Attempts(None))
        if failure.outcome != "still-failing":
            return
        code = failure.finding.code
        if not (showing := tally.showing(tally.tried)):
            if shrink:
                self._tell(f"{code} is not shrunk: it takes its check to show it")
            return
        request, first = min(showing, key=lambda tried: len(tried[1].reply.sent_text))
        failure.example = first.example(stored.sign)
        if not shrink:
            return
        # A request that gets no reply may take the serve down each time that it is sent.
        if tally.loaded or first.reply.status is None:
            why = "it needs load" if tally.loaded else "its request gets no reply"
            self._tell(f"{code} is not shrunk: {why}")
            return
        self._tell(f"shrinking {code}")
        own = [tried for tried in tally.alone if tried[0] is request]
        sign, rate = str(stored.sign), len(tally.showing(own)) / len(own)
        is_a_case = stored.result.name == "cases"
        await Shrinker(self._resender, first, sign, rate, is_a_case=is_a_case).fill(failure)

    def show_as_stored(self, stored: StoredFailure) -> None:
        """Use the run's own requests as the example, if none of today's replies shows it."""
        failure = self._failures[stored]
        if failure.example or not stored.requests:
            return
        failure.example, *controls = (
            Try(request.probe, request.reply, request.faults).example()
            for request in (stored.requests[0], *stored.controls[:1])
        )
        failure.example.seen = stored.finding.message
        failure.works = next(iter(controls), None)
        if self.target:
            for example in (failure.example, *controls):
                example.body["model"] = self.target.model


def _lacks_headers(tier: Tier, run: Run) -> bool:
    had_some = bool(run.tier_settings.get("headers"))
    return had_some and not tier.headers and same_serve(tier.base_url, run.base_url)


def _sample(tally: Attempts, tried: list[Tried]) -> ReplayedSample:
    seen, failed = tried[0][0].observation, len(tally.showing(tried))
    outcome: Outcome = "cannot-tell" if any(one.faults for _, one in tried) else "fixed"
    if failed or any(is_wrong(one.reply, one.faults) for _, one in tried):
        outcome = "still-failing"
    return ReplayedSample(
        id=seen.sample, request=seen.id, outcome=outcome, tries=len(tried), failed=failed
    )


def _is_a_wanted_refusal(tried: Tried, again: Recheck) -> bool:
    """Return whether the check got the same refusal there and passed, as `overflow` does."""
    then, status = tried[0].observation, tried[1].reply.status
    if again.run is None or status is None or not 400 <= status < 500:
        return False
    return any(
        (seen.check, seen.status) == (then.check, status) and then.sample in (None, seen.sample)
        for seen in again.run.observations
    )


def _rate(tally: Attempts) -> str:
    failed, tries = len(tally.showing(tally.counted)), len(tally.counted)
    rate = f"{failed} of {tries} tries"
    if tally.loaded:
        return f"{rate} under load, {tally.at_once} at once, and 0 of {len(tally.alone)} alone"
    return rate if failed == tries else f"{rate} ({failed / tries:.0%})"


def _held(tally: Attempts) -> str:
    load = f", and {len(tally.loaded)} under load, {tally.at_once} at once" if tally.loaded else ""
    return f"held in {len(tally.alone)} tries{load}"


def _first_fault(one: Try) -> str:
    code, message = next(iter(one.faults.items()))
    return f"a wrong answer: {message}" if code == MISS else f"{code}: {message}"
