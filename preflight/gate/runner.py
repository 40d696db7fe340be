"""One gate run, from finding the serve to writing the evidence."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import anyio

from ..errors import UsageError
from ..evidence.codes import Effect, advise, finding
from ..evidence.document import Verdict
from ..evidence.lifecycle import lifecycle
from ..evidence.run import Result, Run
from ..evidence.run import Sample as GradedSample
from ..evidence.store import Store
from ..prompts.plant import seed_of
from ..prompts.prefill import forecast, time_prefill
from ..send.apis import lacks_api, not_served, spoken_by
from ..send.connect import discover
from ..send.pacing import Pacer
from ..send.sample import Sample, Source
from ..send.substitutes import CACHED, FELL_BACK
from ..send.target import fresh_prompt
from ..send.tasks import in_background
from ..send.watchdog import Watchdog
from ..wire.protocols.base import CONVERSATION
from ..wire.reply import Problem, Reply
from ..wire.unreachable import UnreachableError, out_of_time
from .attempt import Attempt
from .diagnosis import diagnose, spare_the_model
from .findings import Findings
from .left_out import Omissions
from .parsers import Probe, name_parsers, probe_parsers, thought_and_answered
from .plan import Plan, PlannedCheck, demands_of, make_plan
from .recorder import Recorder
from .session import Session
from .stuck import Stuck, no_longer_stops
from .triggers import Trigger, find_triggers
from .waivers import cover_symptoms, in_force, reasons_by_code, review

# After one of these, the serve may be gone, and every further request would wait in vain.
_SIGNS_OF_DEATH = {"serve-died", "timeout", "unreachable", "connection-lost"}
_NO_DEATHS = {"rate-limited", "queue-timeout", CACHED, FELL_BACK}
_GIVEN_UP = {"abandoned", "timeout", "queue-timeout"}
_STILL_LOADING = (None, 502, 503, 504)
_POLL_S = 1
_LOOK_EVERY_S = 0.25
# A quick serve has been timed by then. On a slow one, it is enough to be first in the queue.
_HEAD_START_S = 0.3

log = logging.getLogger(__name__)


def new_run(plan: Plan) -> Run:
    tier = plan.tier
    return Run(
        tier=tier.name,
        base_url=tier.base_url,
        model=tier.model,
        checks=plan.names,
        other_checks=plan.other_checks,
        partial=plan.is_partial,
        seed=seed_of(tier),
        tier_settings=demands_of(tier),
    )


class Gate:
    """One serve's gate. `evidence` is whole and on disk after `run()`, however that ended.

    With a `recorder` it is part of a larger run, which keeps its requests and its evidence.
    `notes` are results that were settled before it began.
    """

    def __init__(
        self,
        plan: Plan,
        store: Store,
        *,
        recorder: Recorder | None = None,
        notes: Sequence[Result] = (),
    ) -> None:
        tier = plan.tier
        self.evidence = new_run(plan)
        self._recorder = recorder or Recorder()
        self._notes = notes
        self._plan = plan
        self._store = store
        self._is_whole_run = recorder is None
        self._pacer = Pacer()
        self._left_out: set[str] = set()
        self._tell: Callable[[str], None] = lambda _: None
        self._given = tier.given
        self._forecast = ""
        self._watchdog: Watchdog | None = None
        self._attempts: dict[str, Attempt] = {}
        self._alone: dict[str, Result] = {}
        self._own_results: list[Result] = []
        self._openings: dict[str, Reply] = {}
        self._probe: Probe | None = None
        self._triggers: list[Trigger] = []
        # This explains why checks that have no result were not run.
        self._stopped_by: Problem | None = Problem("interrupted", "the run was interrupted")

    async def run(self, *, wait: float = 0, tell: Callable[[str], None] | None = None) -> Run:
        """Run the gate. `tell` gets a line per finished check, and one if time is too short."""
        tier, self._tell = self._plan.tier, tell or self._tell
        with lifecycle(self.evidence, self._store if self._is_whole_run else None, self._conclude):
            if self._is_whole_run:
                self._recorder.folder = self._store.folder(self.evidence)
            try:
                with anyio.move_on_after(wait + tier.deadline) as scope:
                    await self._examine(wait, scope.deadline)
                if scope.cancelled_caught:
                    code, message = out_of_time(tier.deadline)
                    self._stopped_by = Problem(code, message + self._forecast)
            except UnreachableError as error:
                self._stopped_by = error.problem
        return self.evidence

    def describe(self) -> str:
        """Return a description of what the run is doing now."""
        running = [name for name, attempt in list(self._attempts.items()) if not attempt.has_ended]
        replies = self._recorder.replies
        ended, sent = sum(reply.ended_at > 0 for reply in replies), len(replies)
        doing = f"{', '.join(running) or 'waiting for the serve'}: {ended} of {sent} requests done"
        waiting = self._watchdog.describe() if self._watchdog else None
        return f"{doing}; {waiting}" if waiting else doing

    async def _examine(self, wait: float, ends_at: float) -> None:
        give_up = anyio.current_time() + wait
        if wait:
            self._given.add("wait")
        target = await discover(self._plan.tier, wait=wait)
        evidence, self._watchdog = self.evidence, target.watchdog
        evidence.model, evidence.simulated = target.model, target.simulated
        evidence.serve.engine = target.engine.name
        self._pacer = target.pacer
        self._pacer.most_when_busy = self._plan.most_when_busy
        await self._pacer.look(target.activity)
        if self._pacer.users:
            self._tell(f"the serve has users, so it is checked gently: {self._pacer.users}")
        session = Session(self._plan.config, target, self._recorder, evidence.seed)

        sessions = [await self._open(session, give_up)]
        evidence.serve = sessions[0].target.identity
        for api in self._plan.tier.api[1:]:
            sessions.append(await self._open(sessions[0].over(api), give_up))
        answering = [
            api_session for api_session in sessions if self._openings[api_session.target.api].ok
        ]

        # Run one API at a time, so that the load is no more than the tier declares.
        for session in answering:
            self._watchdog = session.target.watchdog
            steps = [step for step in self._plan.steps if step.api == session.target.api]
            await self._run_together(session, steps, ends_at)
            if not (await self._run_singly(session, steps) and await self._survives(session)):
                self._stopped_by = Problem("not-run", "the serve stopped answering")
                return
        self._stopped_by = None
        # Only chat has logprobs.
        for session in (session for session in answering if session.target.api == "chat"):
            results = [attempt.result() for attempt in self._attempts.values()]
            found = [found for result in results + self._own_results for found in result.findings]
            self._probe = await probe_parsers(session, found)
        # A parser that fails on the plainest call is the cause, whatever else a request has.
        if not (self._probe and self._probe.is_misparsed):
            for session in answering:
                results = [attempt.result() for attempt in self._attempts.values()]
                cover_symptoms(results, in_force(self._plan.tier))
                self._triggers += await find_triggers(session, results, self._samples())

    def _samples(self) -> list[GradedSample]:
        return [
            sample for attempt in self._attempts.values() for sample in attempt.scorecard.samples()
        ]

    async def _open(self, session: Session, give_up: float) -> Session:
        """Send an API's first request. If the API was a guess, the session may be for another."""
        target = session.target
        opening = await session.sender.ask(target.short_request(), "opening")
        while opening.status in _STILL_LOADING and anyio.current_time() < give_up:
            await anyio.sleep(_POLL_S)
            opening = await session.sender.ask(target.short_request(), "opening")
        if lacks_api(opening) and (spoken := await spoken_by(target)):
            if self._replan_for(spoken[0]):
                return await self._open(session.over(spoken[0]), give_up)
            opening.failure = not_served(opening, spoken)
        await target.learn(opening)
        self._openings[target.api] = opening
        if opening.ok:
            self._given.discard("wait")
            has_smoke = any(step.check.name == "smoke" for step in self._plan.steps)
            wrong_name = None if has_smoke else target.wrong_name
            self._note("opening", opening, [*Sample(opening).problems, *filter(None, [wrong_name])])
        return session

    def _replan_for(self, api: str) -> bool:
        plan = self._plan
        # Checks that were asked for by name may not apply to it.
        with contextlib.suppress(UsageError):
            if plan.tier.api_is_a_guess:
                self._plan = make_plan(plan.config, plan.tier.over(api))
                self.evidence.checks = self._plan.names
                self.evidence.other_checks = self._plan.other_checks
                self.evidence.partial = self._plan.is_partial
                self.evidence.tier_settings = demands_of(self._plan.tier)
                self._tell(f"the serve has no chat API, so it is asked by {api}")
        return self._plan is not plan

    async def _run_together(
        self, session: Session, steps: list[PlannedCheck], ends_at: float
    ) -> None:
        """Run the concurrent checks, just after the prompt that measures the serve's speed."""
        target, timed = session.target, anyio.Event()

        async def time_serve() -> None:
            is_first = not self._attempts
            has_long_prompts = any(step.check.heavy or step.check.long_prompts for step in steps)
            if is_first and target.protocol.generates and has_long_prompts:
                await time_prefill(session.sender, target.tier.needle_ctx)
            timed.set()

        foresee = partial(self._foresee_deadline, target.watchdog, ends_at)
        async with in_background(foresee), anyio.create_task_group() as group:
            group.start_soon(time_serve)
            with anyio.move_on_after(_HEAD_START_S):
                await timed.wait()
            for step in (step for step in steps if not step.check.exclusive):
                group.start_soon(self._attempt, session, step)

    async def _foresee_deadline(self, watchdog: Watchdog, ends_at: float) -> None:
        most = 0
        while not self._forecast:
            await anyio.sleep(_LOOK_EVERY_S)
            # Only prompts that have just been sent still have all of their time ahead of them.
            if not watchdog.is_timing and sum(prompts := watchdog.prompts) > most:
                most = sum(prompts)
                if told := forecast(watchdog.speed, prompts, ends_at - anyio.current_time()):
                    self._forecast = f" (as foreseen: {told})"
                    self._tell(told)

    async def _run_singly(self, session: Session, steps: list[PlannedCheck]) -> bool:
        """Rerun failed checks and run exclusive ones. Return False if the serve died meanwhile."""
        concurrent = [s for s in steps if not s.check.exclusive and s.name in self._attempts]
        exclusive = [step for step in steps if step.check.exclusive]
        results = [self._attempts[step.name].result() for step in concurrent]
        if not await self._outlived(session, results):
            return False
        cover_symptoms(results, in_force(self._plan.tier))
        had_load = _overlap(self._recorder.replies)
        for step, result in zip(concurrent, results, strict=True):
            if result.status == "fail" and had_load and step.repeatable:
                log.debug("%s failed under load, and is run again alone", result.name)
                await (again := Attempt(session, step, alone=True)).run()
                self._alone[result.name] = again.result()
        # Users may have come since the start. Later, our own abandoned work could look like them.
        is_first_api = session.target.api == self._plan.tier.api[0]
        if exclusive and is_first_api and not self._gave_up_on_any():
            await self._pacer.look(session.target.activity)
        for step in exclusive:
            if not await self._outlived(session, await self._attempt(session, step)):
                return False
        return True

    async def _attempt(self, session: Session, step: PlannedCheck) -> list[Result]:
        """Run the check and return its result, unless it must be left out."""
        if step.check.heavy and self._pacer.users:
            self._left_out.add(step.name)
            return []
        attempt = self._attempts[step.name] = Attempt(session, step)
        await attempt.run()
        result = attempt.result()
        self._tell(f"{result.name}: {result.status} after {result.seconds:.1f} s")
        return [result]

    def _gave_up_on_any(self) -> bool:
        failures = (reply.failure for reply in self._recorder.replies)
        return any(failure and failure.code in _GIVEN_UP for failure in failures)

    async def _outlived(self, session: Session, results: list[Result]) -> bool:
        return _codes(results).isdisjoint(_SIGNS_OF_DEATH) or await self._survives(session)

    async def _survives(self, session: Session) -> bool:
        request = session.target.short_request(fresh_prompt())
        sample = await session.sender.send(request, Source("survival"))
        reply, problems = sample.reply, sample.problems
        if reply.failure and reply.failure.code not in _NO_DEATHS:
            # Requests that we gave up on may still fill its queue.
            results = [attempt.result() for attempt in self._attempts.values()]
            queued = "queue-timeout" in _codes(results)
            code = "queue-timeout" if queued and reply.failure.code == "timeout" else "serve-died"
            problems = [Problem(code, f"a short request after the checks failed: {reply}")]
        elif reply.finish_reason == "length" and (stuck := await self._stuck(session)):
            problems, reply = [stuck.problem], stuck.reply
        self._note("survival", reply, problems)
        return reply.ok

    async def _stuck(self, session: Session) -> Stuck | None:
        if session.target.protocol.family != CONVERSATION:
            return None  # Nothing says where a bare prompt ends.
        # A wordy model runs into the closing request's cap, as it did into the first one's. A cut
        # inside a thought shows nothing either way, so that model is asked again with room.
        results = [attempt.result() for attempt in self._attempts.values()]
        is_wordy = self._openings[session.target.api].finish_reason != "stop"
        is_clean = all(r.passed or r.status == "skipped" for r in results)
        if is_wordy and is_clean and not session.target.thinks:
            return None
        return await no_longer_stops(session)

    def _note(self, name: str, reply: Reply, problems: list[Problem]) -> None:
        """Add a result for the runner's own requests only if there is something to report."""
        is_plain = reply.api in ("chat", self._plan.tier.api[0])
        result = self._result_of(name if is_plain else f"{name}@{reply.api}", problems, reply)
        if not result.passed:
            self._own_results.append(result)

    def _result_of(self, name: str, problems: list[Problem], reply: Reply | None = None) -> Result:
        tier = self._plan.tier
        waivers = reasons_by_code(tier, name, reply.api) if reply and reply.ok else {}
        # A crash belongs to the whole serve, whichever API showed it.
        api = (
            reply.api
            if reply and all(reported.code != "serve-died" for reported in problems)
            else None
        )
        findings = Findings(self.evidence.serve.engine, waivers, tier.redactor(), api)
        # A serve that was never reached has not been shown to be wrong.
        unreached = not self._recorder.replies
        for problem in problems:
            effect: Effect | None = "inconclusive" if unreached else None
            findings.add(*problem, self._recorder.ids(reply), effect=effect)
        return findings.result(name, "", 0, {})

    def _conclude(self) -> Verdict:
        evidence, plan, stopped = self.evidence, self._plan, self._stopped_by
        for step in self._plan.steps:
            name, opening = step.name, self._openings.get(step.api)
            if name in self._attempts:
                result = self._attempts[name].result(stopped)
                evidence.results.append(_with_second_run(result, self._alone.get(name)))
            elif name in self._left_out:
                evidence.results.append(
                    Result(name=name, api=step.api, status="skipped", detail="")
                )
            elif opening and opening.failure:
                evidence.results.append(self._result_of(name, [opening.failure], opening))
            elif stopped:
                evidence.results.append(self._result_of(name, [stopped]))
        if self._pacer.users:
            self._note_omissions(self._pacer.users)
        for api, opening in self._openings.items():
            if opening.failure and all(step.api != api for step in self._plan.steps):
                self._note("opening", opening, [opening.failure])
        evidence.results += self._own_results
        attempts = self._attempts.values()
        rows = [row for attempt in attempts for row in attempt.supports.items()]
        # Where two checks tried one feature, a "yes" gives way to what the other found.
        evidence.supports = dict(sorted(rows, key=lambda row: (row[0], row[1] != "yes")))
        evidence.samples = self._samples()
        if stopped and not self._own_results and evidence.verdict_from_results() == "pass":
            evidence.results.append(self._result_of("survival", [stopped]))
        for name, why in self._plan.broken_plugins.items():
            evidence.results.append(self._result_of(name, [Problem("plugin-broken", why)]))
        evidence.results += self._notes

        cover_symptoms(evidence.results, in_force(plan.tier))
        if self._is_whole_run:
            by_serve = {evidence.base_url: evidence.results}
            evidence.results += review(plan.tier, by_serve, ran_every_check=plan.has_every_check)
        for trigger in self._triggers:
            trigger.apply(evidence.results)
        spare_the_model(evidence.results)
        self._advise()
        evidence.causes = diagnose(evidence.results)
        cited = {request for reported in evidence.findings() for request in reported.requests}
        evidence.observations = self._recorder.observations(cited)
        return evidence.verdict_from_results()

    def _advise(self) -> None:
        evidence, replies, probe = self.evidence, self._recorder.replies, self._probe
        # The probe turns thinking on, so it does not show what works in the tier's own mode.
        given = self._given | _parsers_seen([r for r in replies if not probe or r != probe.parsed])
        thinks_if_asked = probe and probe.parsed.reasoning and not probe.is_misparsed
        if thinks_if_asked and self._plan.tier.thinking_mode == "disabled":
            given.add("thinking_off")
        advise(evidence.findings(), given)
        engine, model = evidence.serve.engine, evidence.model or ""
        name_parsers(evidence.findings(), replies, probe, engine=engine, model=model)

    def _note_omissions(self, users: str) -> None:
        omissions = Omissions(self._store, self.evidence, users)
        results = {result.name: result for result in self.evidence.results}
        for step in (step for step in self._plan.steps if step.name in results):
            result, attempt = results[step.name], self._attempts.get(step.name)
            waivers = reasons_by_code(self._plan.tier, step.name, step.api)
            part = attempt.scorecard.left_out if attempt else None
            result.gentle = self._pacer.is_gentle
            if part or step.name in self._left_out:
                omissions.note(result, part, waivers, is_required=step.asked_by_name)
            elif result.gentle:
                omissions.keep_failures_of_load(result, waivers)


def _codes(results: list[Result]) -> set[str]:
    return {reported.code for result in results for reported in result.findings}


def _overlap(replies: list[Reply]) -> bool:
    """Check for concurrent requests. Without them, a rerun alone shows nothing about load."""
    ordered = sorted(replies, key=lambda reply: reply.sent_at)
    return any(later.sent_at < earlier.ended_at for earlier, later in pairwise(ordered))


def _parsers_seen(replies: list[Reply]) -> set[str]:
    seen = {part for reply in replies for part in ("reasoning", "calls") if getattr(reply, part)}
    return seen | {"answers"} if any(map(thought_and_answered, replies)) else seen


def _with_second_run(result: Result, alone: Result | None) -> Result:
    """Add the second run, which shows whether load is the cause. The check stays failed."""
    if alone:
        result.alone = alone.status
        if alone.passed:
            message = f"{result.name} passed when run again alone, one request at a time"
            result.findings.append(finding("passes-alone", message))
    return result
