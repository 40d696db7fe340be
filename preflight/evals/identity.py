"""Tell from a few logprobs whether a serve has the model that gave a reference."""

from functools import cache
from statistics import median

from ..config.tier import Tier
from ..evidence.codes import catalogue
from ..evidence.document import Stored
from ..evidence.evals import Answer, EvalSample
from ..gate.serve import Serve
from ..send.sample import Sample
from ..send.substitutes import uncacheable
from ..wire.request import Request
from .divergence import rate
from .drift import LOGPROBS, SCORES, VECTORS
from .grading import answer_of
from .samples import Openings
from .suites import drift_over
from .suites.base import Draw

SWAPPED = "model-swapped"
# This lies beside a run that found another model.
REFERENCE_FILE = "identity.json"
_METHODS = {"chat": LOGPROBS, "embeddings": VECTORS, "rerank": SCORES}
_PROMPTS = 6
_LONG_STRATA = ("long", "tools", "prose")
# A thought starts alike in most models, so a thinking model needs more than one token.
_TOKENS, _THINKING_TOKENS = 1, 16
# Gateways that limit logprobs allow this many.
_TOP_LOGPROBS = 5
# Other GPUs and kernels move a model by about the floor of `drift`.
_TIMES_FLOOR, _TIMES_NOISE = 5, 3


class Reference(Stored):
    """What a model answers to the identity prompts."""

    source: str
    answers: dict[str, Answer]
    noise: float


def identity_api(tier: Tier) -> str | None:
    """Return the tier's first API that gives numbers to compare."""
    return next((api for api in tier.api if api in _METHODS), None)


@cache
def identity_prompts(api: str) -> list[EvalSample]:
    """Return the first short prompts of `drift`, which a tier's reference has answers to."""
    samples = drift_over(api).write(Draw("", 1, Openings()), range(2 * _PROMPTS))
    return [sample for sample in samples if sample.stratum not in _LONG_STRATA][:_PROMPTS]


async def ask(serve: Serve, prompts: list[EvalSample]) -> dict[str, Answer] | None:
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


def reference_from(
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


def matches(reference: Reference, answers: dict[str, Answer], api: str) -> bool:
    distance = _distance(reference.answers, answers, api)
    return not reference.answers or (distance is not None and distance <= _limit(reference, api))


def difference(reference: Reference, answers: dict[str, Answer], api: str) -> tuple[str, str]:
    """Return the code and the message for answers that do not match."""
    if (distance := _distance(reference.answers, answers, api)) is None:
        return "drift-unknown", f"it gives no logprobs, unlike {reference.source}"
    seen = f"its drift from {reference.source} is {distance:.3f}"
    return SWAPPED, f"{seen}, and the limit is {_limit(reference, api):.3f}"


async def compare(serve: Serve, reference: Reference) -> None:
    """Check that the serve has the reference's model."""
    answers = await ask(serve, identity_prompts(serve.api))
    if answers is not None and not matches(reference, answers, serve.api):
        serve.report(*difference(reference, answers, serve.api))
