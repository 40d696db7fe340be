"""Repeat a request of the user's own, grade each reply, and shrink what fails."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..config.file import Config
from ..config.tier import Tier
from ..config.urls import same_serve
from ..evidence.codes import advise, depth_of, finding
from ..evidence.document import Verdict, verdict_of, worst
from ..evidence.replay import VERDICTS, Failure, Replay, TriedOn
from ..evidence.run import Run
from ..gate.recorder import Recorder
from ..gate.session import Session
from ..grade.loops import RAMBLING
from ..latency.job import time_limit
from ..replicas.members import find_members
from ..send.connect import discover, identify
from ..send.target import Target
from ..wire.unreachable import UnreachableError
from ..wire.untrusted import dumps
from .credentials import with_model
from .grading import Probe
from .own_request import OwnRequest
from .resending import Resender, Try, backends_of
from .samples import FEWEST_TRIES, MOST_BYTES, MOST_TRIES, TRIES_FOR_A_RATE
from .shrink import Shrinker
from .stored import StoredRun

CHECK = "request"
_MOST_SHRUNK = 3
# Behind a router, a broken backend may get the first requests.
_TRIES_TO_CONNECT = 4


class RequestReplayer:
    def __init__(
        self,
        request: OwnRequest,
        config: Config,
        tier: Tier,
        repeats: int | None,
        tell: Callable[[str], None],
        *,
        asks_replicas: bool,
    ) -> None:
        """Without `repeats`, the tries end once a fault's rate is known."""
        self._asks_replicas = asks_replicas and bool(tier.replicas or tier.replicas_from)
        api = request.api
        self._request, self._config, self._tier, self._tell = request, config, tier.over(api), tell
        # The sender puts the secrets of the tier's own fields back.
        body = request.body | tier.redactor().tree(tier.extra_body)
        excused = {*tier.waived_codes, *(RAMBLING - {"repetition"} if api == "completions" else ())}
        self._probe = Probe(body, api, excused=frozenset(excused), ours=False)
        affordable = max(FEWEST_TRIES, MOST_BYTES // len(dumps(body)))
        self.most_tries, self._stops_early = repeats or min(MOST_TRIES, affordable), not repeats
        self._recorder = Recorder()
        self._tries: list[Try] = []
        # These are the tries of each replica that showed no fault.
        self._passed: dict[str, int] = {}
        self.result = Replay(
            tier=tier.name,
            request=request.name,
            replayed_run_id="",
            replayed_urls=[url for url in [request.backend] if url and "://" in url],
            base_url=tier.base_url,
            sent_key=tier.api_key() is not None,
            sent_headers=bool(tier.headers),
        )

    def plan(self, *, shrink: bool) -> list[str]:
        where = f"the replicas of {self._tier.name}" if self._asks_replicas else self._tier.base_url
        lines = [f"would send {self._request.name} to {where}, up to {self.most_tries} times."]
        return [*lines, "If it fails, it would be shrunk."] if shrink else lines

    def describe(self) -> str:
        return f"{len(self._recorder.replies)} requests sent"

    async def run(self, folder: Path, *, shrink: bool) -> None:
        self._recorder.folder = folder
        with time_limit(self._tier.deadline, self.result.findings):
            serves = await self._serves()
            tries = max(
                min(FEWEST_TRIES, self.most_tries), math.ceil(self.most_tries / len(serves))
            )
            for serve in serves:
                await self._try_on(serve, tries, shrink=shrink)
                if self.result.failures:
                    return
                if self._tries and len(serves) > 1:
                    self._passed[serve.base_url], self._tries = len(self._tries), []

    async def _serves(self) -> list[Tier]:
        """Return the replica that gave the logged reply, or else all of them."""
        if not self._asks_replicas:
            return [self._tier]
        members = await find_members(self._config, self._tier)
        self.result.findings += members.findings
        logged = self.result.replayed_urls
        named = [
            replica
            for replica in members.asked
            if any(same_serve(url, own) for url in logged for own in replica.addresses)
        ]
        return named or members.asked or [self._tier]

    async def _try_on(self, tier: Tier, tries: int, *, shrink: bool) -> None:
        result = self.result
        # The request comes from no run, so this one has nothing but a model's name.
        run = Run(
            tier=result.tier, base_url="unknown", model=self._request.route, checks=[], seed=0
        )
        try:
            target = await self._connect(tier, run)
        except UnreachableError as error:
            result.findings.append(finding(*error.problem, effect="inconclusive"))
            advise(result.findings, tier.given)
            return
        result.base_url, result.model, result.serve = tier.base_url, target.model, target.identity
        result.simulated = target.simulated
        session = Session(self._config, target, self._recorder, run.seed)
        resender = Resender(session, StoredRun(run, None))
        while not self._has_enough(tries):
            self._tries.append(await resender.send(self._probe, CHECK))
        self._sum_up()
        failing = [f for f in result.failures if f.outcome == "still-failing"]
        for failure in failing[:_MOST_SHRUNK] if shrink else ():
            await self._shrink(resender, failure)

    def conclude(self) -> Verdict:
        result = self.result
        if not result.failures:
            self._sum_up()
        result.observations = self._recorder.observations(())
        blamed = self._request.backend
        count = result.backends.get(blamed or "", 0)
        is_routed = bool(
            self._request.logged_faults and blamed and result.backends and not self._passed
        )
        if is_routed and count < FEWEST_TRIES and not result.failures:
            seen = f"the logged fault came from {blamed}, which answered {count} of the tries"
            fix = "Name that backend with --base-url, or raise --repeats."
            result.findings.append(finding("replay-undecided", seen, fix=fix))
        verdicts = [VERDICTS[failure.outcome] for failure in result.failures]
        return worst([*verdicts, verdict_of(result.findings)])

    async def _connect(self, tier: Tier, run: Run) -> Target:
        tier = tier if tier.model else await with_model(tier, run)
        target = await discover(tier)
        await target.pacer.look(target.activity)
        for _ in range(_TRIES_TO_CONNECT - 1):
            with suppress(UnreachableError):
                await identify(target)
                return target
        await identify(target)
        return target

    def _has_enough(self, most: int) -> bool:
        tries, failed = len(self._tries), sum(bool(one.faults) for one in self._tries)
        # A request that gets no reply may take the serve down each time that it is sent.
        if tries >= most or any(one.reply.status is None for one in self._tries):
            return True
        # A router may send the first few to the one broken backend.
        is_steady = failed == tries and not backends_of(self._tries, self._config)
        wanted = FEWEST_TRIES if is_steady else TRIES_FOR_A_RATE
        return self._stops_early and failed > 0 and tries >= wanted

    def _showing(self, code: str) -> list[Try]:
        return [one for one in self._tries if code in one.faults]

    def _sum_up(self) -> None:
        result, tries = self.result, len(self._tries)
        result.tries = tries + sum(self._passed.values())
        result.backends = backends_of(self._tries, self._config)
        if self._passed:
            result.backends = self._passed | ({result.base_url: tries} if tries else {})
        tried_on = TriedOn(base_url=result.base_url, model=result.model or "", serve=result.serve)
        for code, count in Counter(code for one in self._tries for code in one.faults).items():
            first = (showing := self._showing(code))[0]
            found = finding(code, first.faults[code], engine=result.serve.engine)
            failure = Failure(check=CHECK, finding=found, tried_on=tried_on)
            failure.outcome = "still-failing" if found.verdict == "fail" else "cannot-tell"
            failure.tries, failure.failed = tries, count
            failure.detail = f"{count} of {tries} tries: {found.message}"
            failure.backends = backends_of(showing, self._config)
            failure.example = first.example(code)
            result.failures.append(failure)
        result.failures.sort(key=lambda failure: depth_of(failure.finding))

    async def _shrink(self, resender: Resender, failure: Failure) -> None:
        code = failure.finding.code
        if (first := self._showing(code)[0]).reply.status is None:
            self._tell(f"{code} is not shrunk: its request gets no reply")
            return
        self._tell(f"shrinking {code}")
        await Shrinker(resender, first, code, failure.failed / failure.tries, is_a_case=True).fill(
            failure
        )
