"""Tell from a few logprobs whether a replica serves the model that its tier is known to serve."""

from contextlib import suppress
from datetime import timedelta
from functools import cache
from statistics import median, mode

import anyio

from ..config.secrets import digest, without_secrets
from ..config.tier import Tier
from ..evals.divergence import rate
from ..evals.drift import LOGPROBS, SCORES, VECTORS
from ..evals.drift_prompts import DRIFT
from ..evals.grading import answer_of
from ..evals.recording import manner_of
from ..evals.reference import reference_of
from ..evals.samples import Openings
from ..evals.stored import open_eval
from ..evals.suites import drift_over
from ..evals.suites.base import Draw
from ..evidence.codes import catalogue
from ..evidence.document import now
from ..evidence.evals import Answer, EvalSample
from ..evidence.history import read_history
from ..evidence.store import Store, UnreadableError
from ..gate.serve import Serve
from ..send.sample import Sample
from ..send.substitutes import uncacheable
from ..wire.request import Request
from .probes import answers_rightly
from .state import Reference, ReplicaState, TierState

_METHODS = {"chat": LOGPROBS, "embeddings": VECTORS, "rerank": SCORES}
_PROMPTS = 6
_LONG_STRATA = ("long", "tools", "prose")
# A thought starts alike in most models, so a thinking model needs more than one token.
_TOKENS, _THINKING_TOKENS = 1, 16
# Gateways that limit logprobs allow this many.
_TOP_LOGPROBS = 5
# Other GPUs and kernels move a model by about the floor of `drift`.
_TIMES_FLOOR, _TIMES_NOISE = 5, 3
# A declared change that has not come by then no longer excuses one.
_DECLARATION_HOLDS = timedelta(hours=1)


def identity_api(tier: Tier) -> str | None:
    """Return the tier's first API that gives numbers to compare."""
    return next((api for api in tier.api if api in _METHODS), None)


@cache
def _prompts(api: str) -> list[EvalSample]:
    """Return the first short prompts of `drift`, which a tier's reference has answers to."""
    samples = drift_over(api).write(Draw("", 1, Openings()), range(2 * _PROMPTS))
    return [sample for sample in samples if sample.stratum not in _LONG_STRATA][:_PROMPTS]


class References:
    """A tier has one reference for each declaration, so that a rolling update raises no alarm.

    A declaration is a change of the tier's model or settings, a baseline, a promotion or a
    revision. A replica keeps the reference that it matched until it restarts or differs from it.
    """

    def __init__(self, state: TierState, evidence: Store) -> None:
        self._state, self._evidence = state, evidence
        self._read_for: object = None

    async def refresh(self, tier: Tier) -> None:
        state, folder = self._state, self._evidence.root / tier.name
        said = [tier.model, tier.settings, manner_of(tier), state.named]
        # Each new result changes the folder's time, and reading them all is slow.
        if (key := (said, folder.exists() and folder.stat().st_mtime_ns)) != self._read_for:
            decision, stored = await anyio.to_thread.run_sync(self._read, tier)
            self._read_for = key
            if (declared := digest([*said, decision])) != state.declared:
                state.declared, state.declared_at = declared, now()
                if stored and not state.named:
                    state.references[declared] = stored
        matched = [own.reference for own in state.replicas.values() if own.reference]
        if matched and now() - state.declared_at > _DECLARATION_HOLDS:
            state.references.setdefault(state.declared, state.references[mode(matched)])
        used = {state.declared, *matched}
        state.references = {key: kept for key, kept in state.references.items() if key in used}

    async def check(
        self, serve: Serve, replica: ReplicaState, *, in_full: bool, may_record: bool
    ) -> None:
        """Ask one prompt, or all of them if that one differs or `in_full` is set."""
        state, prompts = self._state, _prompts(serve.api)
        declared, own = state.declared, state.references.get(replica.reference or "")
        if own and not in_full:
            one = prompts[serve.plant.integer(0, len(prompts) - 1)]
            answers = await _ask(serve, [one])
            if answers is None or _matches(own, answers, serve.api):
                return
        if not (own or declared in state.references or may_record):
            serve.skip("the first replica that passes the gate gives the reference")
        if (answers := await _ask(serve, prompts)) is None:
            return
        if own and _matches(own, answers, serve.api):
            return
        if declared not in state.references and may_record:
            if (again := await _ask(serve, prompts)) is None:
                return
            source = f"what {serve.tier.base_url} answered on {now():%Y-%m-%d}"
            state.references.setdefault(declared, _reference(source, answers, again, serve.api))
        if (reference := state.references.get(declared)) is None:
            return
        if _matches(reference, answers, serve.api):
            replica.reference = declared
        elif (distance := _distance(reference.answers, answers, serve.api)) is None:
            serve.report("drift-unknown", f"it gives no logprobs, unlike {reference.source}")
        # Garbage differs from the reference too, and is reported as what it is.
        elif await answers_rightly(serve):
            limit = _limit(reference, serve.api)
            seen = f"its drift from {reference.source} is {distance:.3f}"
            serve.report("model-swapped", f"{seen}, and the limit is {limit:.3f}")

    def is_blind(self) -> bool:
        """Return whether the tier's serves were found to give nothing to compare."""
        reference = self._state.references.get(self._state.declared)
        return reference is not None and not reference.answers

    def _read(self, tier: Tier) -> tuple[list[str], Reference | None]:
        """Return the newest pin or promotion, and the tier's reference if it fits the config."""
        decisions = read_history(self._evidence, tier.name).standing_decisions()
        newest, api = [made.run_id for made in decisions[-1:]], identity_api(tier)
        with suppress(UnreadableError):
            if api and (path := reference_of(self._evidence, tier.name)):
                result = (stored := open_eval(path)).result
                now_set = (manner_of(tier), without_secrets(tier.settings))
                if (result.manner, result.settings) != now_set or tier.model not in (
                    None,
                    result.model,
                ):
                    return newest, None
                ids = {prompt.id for prompt in _prompts(api)}
                kept = [s for s in stored.samples() if s.suite == DRIFT and s.id in ids]
                first, second = (
                    {s.id: s.answers[n] for s in kept if s.answers[1:]} for n in (0, 1)
                )
                source = f"the tier's reference of {result.started_at:%Y-%m-%d}"
                return [*newest, path.parent.name], _reference(source, first, second, api)
        return newest, None


async def _ask(serve: Serve, prompts: list[EvalSample]) -> dict[str, Answer] | None:
    """Return the answers, or None if a request failed. Other probes grade the text."""
    answers = {}
    for prompt in prompts:
        fields = {"max_tokens": _THINKING_TOKENS if serve.thinks else _TOKENS}
        if not prompt.pooled:
            fields["top_logprobs"] = _TOP_LOGPROBS
        body = uncacheable(Request(prompt.request | fields)).fields
        reply = await serve.chat(body.pop("messages"), tolerate=catalogue(), **body)
        answer = answers[prompt.id] = answer_of(prompt, Sample(reply))
        # A serve that refuses logprobs has nothing to compare, which is not a failure.
        is_refused = reply.failure is not None and (answer.refused or "logprob" in answer.text)
        if not serve.expect(True, "", expected="", seen="" if is_refused else reply):
            return None
    return answers


def _reference(
    source: str, first: dict[str, Answer], second: dict[str, Answer], api: str
) -> Reference:
    usable = {id: a for id, a in first.items() if _METHODS[api].distance(a, a).positions}
    for id, answer in usable.items():
        positions = (
            position.model_copy(update={"top": dict([*position.top.items()][:_TOP_LOGPROBS])})
            for position in answer.positions[:_THINKING_TOKENS]
        )
        usable[id] = answer.model_copy(update={"positions": tuple(positions)})
    return Reference(source=source, answers=usable, noise=_distance(usable, second, api) or 0)


def _distance(reference: dict[str, Answer], answers: dict[str, Answer], api: str) -> float | None:
    """Return the median over prompts, which one close call between two tokens does not move."""
    pairs = ((reference[id], answer) for id, answer in answers.items() if id in reference)
    measured = [_METHODS[api].distance(*pair) for pair in pairs]
    rates = [rate([distance]) for distance in measured if distance.positions]
    return median(rates) if rates else None


def _limit(reference: Reference, api: str) -> float:
    return max(_TIMES_FLOOR * _METHODS[api].floor, _TIMES_NOISE * reference.noise)


def _matches(reference: Reference, answers: dict[str, Answer], api: str) -> bool:
    distance = _distance(reference.answers, answers, api)
    return not reference.answers or (distance is not None and distance <= _limit(reference, api))
