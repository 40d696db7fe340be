"""Find the features of a request that trigger a failure, by sending it again without each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from ..config.cases import Expectation
from ..evidence import run
from ..evidence.codes import catalogue, set_trigger
from ..evidence.document import Finding
from ..grade.expectation import score
from ..send.sample import Source
from ..wire.reply import Reply
from ..wire.request import Request
from ..wire.untrusted import Json
from .diagnosis import diagnose
from .features import TOOLS, features_of, with_prefix
from .session import Session

_SOURCE = "triggers"
_CACHED = "a prompt that the serve has cached"
_MOST_CAUSES = 3
# A failure that comes and goes would match some feature by chance in fewer rounds.
_ROUNDS = 3
# Each round prefills the prompt again.
_LONGEST_PROMPT = 50_000
# A reply is meant to reach a cap as low as this.
_SMALL_CAP = 32
# These faults can only show in a reply that tries to call.
_NEED_A_CALL = ("tool-markup-leak", "tool-not-called")


@dataclass(frozen=True)
class Trigger:
    """The features without which a code's failures do not show, over one API."""

    code: str
    api: str | None
    features: str
    fix: str | None = None

    def apply(self, results: Sequence[run.Result]) -> None:
        for found in _failures(results, self.code, self.api):
            if not found.trigger:
                set_trigger(found, self.features, self.fix)


async def find_triggers(
    session: Session, results: list[run.Result], samples: Sequence[run.Sample]
) -> list[Trigger]:
    """Test each root cause whose fix is only a guess. Each trigger is applied to `results`."""
    api, expectations = session.target.api, {s.request: s.expectation for s in samples}
    triggers, tested = list[Trigger](), set[str]()
    for _ in range(_MOST_CAUSES):
        roots = (cause.finding for cause in diagnose(results) if cause.finding.api == api)
        root = next(
            (found for found in roots if found.code not in tested and _is_guess(found)), None
        )
        if root is None:
            break
        tested.add(root.code)
        ids = {
            request
            for found in _failures(results, root.code, api)
            for request in set(found.requests) - set(found.controls)
        }
        url = session.target.prepare(session.target.short_request()).url
        # Skip a user's own prompts, and requests that were sent through a router.
        failed = {
            request: sample.reply
            for request, sample in session.recorder.samples(ids).items()
            if sample.ours and sample.reply.url == url and sample.reply.asked.turns
        }
        lengths = {request: len(reply.asked.prompt) for request, reply in failed.items()}
        if not (usable := [request for request in failed if lengths[request] <= _LONGEST_PROMPT]):
            continue
        # A request with a known answer gives the surest result, and a short one the cheapest.
        best = min(usable, key=lambda request: (not expectations.get(request), lengths[request]))
        experiment = _Experiment(session, root.code, failed[best], expectations.get(best))
        if features := await experiment.run([reply.asked for reply in failed.values()]):
            *first, last = features
            names = f"{', '.join(first)} and {last}" if first else last
            fix = _cache_fix(session.target.engine.name) if last == _CACHED else None
            triggers.append(Trigger(root.code, api, names, fix))
            triggers[-1].apply(results)
    return triggers


class _Experiment:
    def __init__(self, session: Session, code: str, failed: Reply, expected: Json | None) -> None:
        self._session = session
        self._request = failed.asked
        self._expected = expected or {}
        self._is_about_tools = catalogue()[code].area == "tools"
        self._needs_a_call = bool(failed.calls) or code in _NEED_A_CALL
        self._plant = session.plant_for(f"{_SOURCE}/{code}", alone=False)

    async def run(self, failing: list[Request]) -> list[str]:
        """Return the features that every failing request has, and whose removal always cures it."""
        target, request = self._session.target, self._uncached()
        if await self._works(request):
            return [_CACHED] if await self._fails_only_when_cached(request) else []
        others = [features_of(other, target) for other in failing]
        suspects = [name for name in features_of(request, target) if all(name in o for o in others)]
        if self._is_about_tools and TOOLS in suspects:
            suspects.remove(TOOLS)
        for round_number in range(_ROUNDS):
            if round_number and await self._works(request := self._uncached()):
                return []
            without = features_of(request, target)
            suspects = [name for name in suspects if await self._works(without[name])]
            if not suspects:
                break
        return suspects

    async def _fails_only_when_cached(self, request: Request) -> bool:
        """The serve has just answered `request` rightly, for the first time."""
        for round_number in range(_ROUNDS):
            if round_number and not await self._works(request := self._uncached()):
                return False
            if await self._works(request):
                return False
        return True

    def _uncached(self) -> Request:
        first = with_prefix(self._request.turns[0], f"{self._plant.filler().opening} ")
        message, *rest = self._request.messages
        return self._request.with_fields(
            {"messages": [message | {"content": first.content}, *rest]}
        )

    async def _works(self, request: Request) -> bool:
        sample = await self._session.sender.send(request, Source(_SOURCE))
        reply, expected = sample.reply, dict(self._expected)
        if request.format is None:
            expected.pop("json_schema", None)
        lacks_call = self._needs_a_call and request.tools and not reply.calls
        ran_on = reply.finish_reason == "length" and (request.max_tokens or math.inf) > _SMALL_CAP
        if not reply.ok or sample.faults or ran_on or lacks_call:
            return False
        try:
            return not expected or bool(score(Expectation.model_validate(expected), reply))
        except ValidationError:
            return False  # Redacting a secret has broken the stored expectation.


def _cache_fix(engine: str | None) -> str:
    turn_off = catalogue()["cache-corrupts"].engines.get(engine or "", "")
    return (
        "The same prompt works the first time, so the fault is in the prefix cache. "
        f"Upgrade the engine, or turn that cache off. {turn_off}"
    ).strip()


def _is_guess(found: Finding) -> bool:
    known = catalogue().get(found.code)
    return bool(known and known.fix_is_a_guess and not found.trigger)


def _failures(results: Sequence[run.Result], code: str, api: str | None) -> list[Finding]:
    return [
        found
        for result in results
        for found in result.findings
        if (found.code, found.api) == (code, api) and found.verdict != "pass"
    ]
