"""One gate run, from finding the serve to writing the evidence."""

import shutil
from collections.abc import Callable

import anyio
import anyio.to_thread

from ..errors import UsageError
from ..evidence.codes import Effect, finding
from ..evidence.run import Result, Run
from ..evidence.store import Store
from ..measure.plant import seed_of
from ..wire.reply import Problem, Reply
from ..wire.target import GREETING_TIMEOUT_S, UnreachableError, find, out_of_time
from .attempt import Attempt
from .diagnosis import diagnose
from .findings import Findings
from .plan import Plan, Step, demands_of
from .recorder import Recorder
from .scan import scan
from .session import Session
from .warmup import warm_up

# After one of these, the serve may be gone, and every further request would wait in vain.
_SIGNS_OF_DEATH = {"timeout", "unreachable", "connection-lost"}
_STILL_LOADING = (None, 502, 503, 504)
_POLL_S = 1


class Gate:
    """`evidence` is whole and on disk after `run()`, however that ended."""

    def __init__(
        self, plan: Plan, store: Store, on_result: Callable[[Result], None] = lambda _: None
    ) -> None:
        tier = plan.tier
        self.evidence = Run(
            tier=tier.name,
            base_url=tier.base_url,
            model=tier.model,
            checks=plan.names,
            seed=seed_of(tier),
            tier_settings=demands_of(tier),
        )
        self._recorder = Recorder(tier)
        self._plan = plan
        self._store = store
        self._on_result = on_result
        self._attempts: dict[str, Attempt] = {}
        self._alone: dict[str, Result] = {}
        self._own_results: list[Result] = []
        # Why checks that have no result were not run, and the request that shows it.
        self._stopped_by: Problem | None = Problem("interrupted", "the run was interrupted")
        self._stopped_at: Reply | None = None

    async def run(self, *, wait: float = 0) -> Run:
        tier = self._plan.tier
        self._store.begin(self.evidence)
        try:
            with anyio.move_on_after(wait + tier.deadline) as scope:
                await self._examine(wait)
            if scope.cancelled_caught:
                self._stopped_by = out_of_time(tier.deadline)
        except UnreachableError as error:
            self._stopped_by = error.problem
        except UsageError:
            shutil.rmtree(self._store.folder(self.evidence))
            raise
        finally:
            if self._store.folder(self.evidence).exists():
                self._conclude()
        return self.evidence

    def describe(self) -> str:
        """What the run is doing now."""
        running = [name for name, attempt in list(self._attempts.items()) if not attempt.has_ended]
        ended, sent = self._recorder.progress()
        return f"{', '.join(running) or 'waiting for the serve'}: {ended} of {sent} requests done"

    async def _examine(self, wait: float) -> None:
        give_up = anyio.current_time() + wait
        target = await find(self._plan.tier, wait=wait)
        evidence = self.evidence
        evidence.model, evidence.simulated = target.model, target.simulated
        evidence.serve.engine = target.engine.name
        session = Session(self._plan.config, target, self._recorder, evidence.seed)

        async with anyio.create_task_group() as group:
            group.start_soon(anyio.to_thread.run_sync, warm_up)
            opening = await self._greet(session, "opening")
        while opening.status in _STILL_LOADING and anyio.current_time() < give_up:
            await anyio.sleep(_POLL_S)
            opening = await self._greet(session, "opening")
        await target.learn(opening)
        evidence.serve = target.identity
        if opening.failure:
            self._stopped_by, self._stopped_at = opening.failure, opening
            return
        self._note("opening", opening, scan(opening))

        survived = await self._run_checks(session) and await self._survives(session)
        self._stopped_by = None if survived else Problem("not-run", "the serve stopped answering")

    async def _run_checks(self, session: Session) -> bool:
        """False where the serve died on the way."""
        crowd = [step for step in self._plan.steps if not step.check.exclusive]
        async with anyio.create_task_group() as group:
            for step in crowd:
                group.start_soon(self._attempt, session, step)
        results = [self._attempts[step.check.name].result() for step in crowd]
        if not await self._outlived(session, results):
            return False
        for step, result in zip(crowd, results, strict=True):
            if result.status == "fail":
                await (again := Attempt(session, step, alone=True)).run()
                self._alone[result.name] = again.result()
        for step in (step for step in self._plan.steps if step.check.exclusive):
            if not await self._outlived(session, [await self._attempt(session, step)]):
                return False
        return True

    async def _attempt(self, session: Session, step: Step) -> Result:
        attempt = self._attempts[step.check.name] = Attempt(session, step)
        await attempt.run()
        self._on_result(result := attempt.result())
        return result

    async def _outlived(self, session: Session, results: list[Result]) -> bool:
        return _codes(results).isdisjoint(_SIGNS_OF_DEATH) or await self._survives(session)

    async def _survives(self, session: Session) -> bool:
        reply = await self._greet(session, "survival")
        problems = scan(reply, session.was_planted)
        if reply.failure and reply.failure.code != "rate-limited":
            # Requests that we gave up on may still fill its queue.
            results = [attempt.result() for attempt in self._attempts.values()]
            queued = "queue-timeout" in _codes(results)
            code = "queue-timeout" if queued and reply.failure.code == "timeout" else "serve-died"
            problems = [Problem(code, f"a short request after the checks failed: {reply}")]
        self._note("survival", reply, problems)
        return reply.ok

    async def _greet(self, session: Session, name: str) -> Reply:
        return await session.send(name, session.target.greeting(), timeout=GREETING_TIMEOUT_S)

    def _note(self, name: str, reply: Reply, problems: list[Problem]) -> None:
        """The runner's own requests get a result only where they have something to say."""
        result = self._result_of(name, problems, reply)
        if not result.passed:
            self._own_results.append(result)

    def _result_of(self, name: str, problems: list[Problem], reply: Reply | None = None) -> Result:
        tier = self._plan.tier
        waivers = tier.waive if reply and reply.ok else {}
        findings = Findings(self.evidence.serve.engine, waivers, tier.redactor())
        # A serve that was never reached has not been shown to be wrong.
        unreached = self._recorder.progress() == (0, 0)
        for problem in problems:
            effect: Effect | None = "inconclusive" if unreached else None
            findings.add(*problem, self._recorder.ids(reply), effect=effect)
        return findings.result(name, "", 0, {})

    def _conclude(self) -> None:
        evidence, stopped = self.evidence, self._stopped_by
        for name in self._plan.names:
            if name in self._attempts:
                result = self._attempts[name].result(stopped)
                evidence.results.append(_with_second_run(result, self._alone.get(name)))
            elif stopped:
                evidence.results.append(self._result_of(name, [stopped], self._stopped_at))
        evidence.results += self._own_results
        if stopped and not self._own_results and evidence.verdict_from_results() == "pass":
            evidence.results.append(self._result_of("survival", [stopped]))
        for name, why in self._plan.broken_plugins.items():
            evidence.results.append(self._result_of(name, [Problem("plugin-broken", why)]))

        evidence.causes = diagnose(evidence.results)
        cited = {request for each in evidence.findings() for request in each.requests}
        evidence.observations = self._recorder.write(self._store.folder(evidence), cited)
        evidence.finish(evidence.verdict_from_results())
        self._store.save(evidence)


def _codes(results: list[Result]) -> set[str]:
    return {each.code for result in results for each in result.findings}


def _with_second_run(result: Result, alone: Result | None) -> Result:
    """The check stays failed; its second run only says whether load is the cause."""
    if alone:
        result.alone = alone.status
        if alone.passed:
            message = f"{result.name} passed when run again alone, one request at a time"
            result.findings.append(finding("passes-alone", message))
    return result
