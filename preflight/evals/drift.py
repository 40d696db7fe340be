"""Decide whether a model changed, by comparing its next-token drift with its own noise."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from ..config.tier import Tier
from ..config.urls import same_serve
from ..evidence.evals import Answer, Drift, EvalSample, Stratum
from .divergence import Distance, Mean, by_logprobs, by_text, mean, rate
from .drift_prompts import DRIFT
from .endings import is_read_to_the_end, signs_after_thought, unread_endings
from .pooled import by_scores, by_vectors, suggestion_for_vectors
from .signs import FEWEST_PROMPTS, Pair, counted, signs_of_change

_TIMES_NOISE = 3
# Other kernels or GPUs move a model by about the limit, and other weights by many times it.
_TIMES_LIMIT = 3
# A stratum has few prompts, so it has to move further to be a change by itself.
_STRATUM_ALONE = 3
_SUGGESTIONS = {
    "long": "only long prompts moved, which suggests RoPE, the KV cache's type or the prefix cache",
    "tools": "only prompts with tools moved, which suggests the chat template or the tool parser",
    "scripts": "only other scripts moved, which suggests the tokenizer",
}


class Method(NamedTuple):
    name: Literal["logprobs", "text", "vectors", "scores"]
    distance: Callable[[Answer, Answer], Distance]
    # Harmless changes stay under `floor`. With a limit over `ceiling`, real ones would too.
    floor: float
    ceiling: float


LOGPROBS: Method = Method("logprobs", by_logprobs, 0.005, 0.1)
TEXT: Method = Method("text", by_text, 0.045, 0.2)
VECTORS: Method = Method("vectors", by_vectors, 0.002, 0.03)
SCORES: Method = Method("scores", by_scores, 0.02, 0.2)


def judge_drift(control: Sequence[EvalSample], candidate: Sequence[EvalSample]) -> Drift:
    """Measure the drift between two lists that hold the same prompts in the same order."""
    asked = [
        Pair(ours.stratum, ours.answers, theirs.answers, None if ours.suite == DRIFT else ours.id)
        for ours, theirs in zip(control, candidate, strict=True)
    ]
    pairs = [pair for pair in asked if pair.is_whole]
    method = _method_for(pairs)
    drift = _measure(pairs, method)
    in_full = [
        pair
        for pair, sample in zip(asked, control, strict=True)
        if pair.is_whole and is_read_to_the_end(sample)
    ]
    signs = [*signs_of_change(asked), *signs_after_thought(in_full)]
    lost = [e for e in asked if not e.is_whole and not any(a.refused for a in e.control)]
    if method is LOGPROBS and (untold := [e for e in pairs if not _is_measured(e, method)]):
        without = f"{counted(untold)} have no logprobs"
        by_words = _measure(untold, TEXT).changed
        signs += [f"{without}, and other answers"] if by_words else []
        if by_words is None and (unlike := [pair for pair in untold if pair.differs]):
            drift.hints.append(f"{without}, and {len(unlike)} of them got another answer")
            lost += unlike
    if signs:
        drift.hints = [*signs, *(drift.hints if drift.changed else [])]
        drift.changed, drift.margin = True, "far" if drift.margin == "far" else None
    elif left_out := [pair for pair in asked if not pair.is_whole]:
        why = next(filter(None, (pair.first_error for pair in left_out)), "not answered")
        drift.hints.append(f"left out {counted(left_out)}: {why}")
    unread = {} if signs else dict(unread_endings(in_full))
    drift.hints += unread
    # A change could hide in what is missing.
    if len(pairs) < len(asked) / 2 or len(lost) > len(asked) / 20 or any(unread.values()):
        drift.changed = drift.changed or None
        drift.margin = "far" if drift.margin == "far" else None
    if drift.method == TEXT.name:
        drift.hints.append("there are no logprobs to compare, and text is the weaker method")
    return drift


def is_hardware_drift(drift: Drift, replica: Tier, recorded_at: str) -> bool:
    """Return whether another GPU type can explain one replica's drift from another's answers."""
    is_another = replica.has_replicas and not same_serve(replica.base_url, recorded_at)
    return is_another and drift.margin == "near" and drift.method != VECTORS.name


def may_differ(control: Sequence[EvalSample], candidate: Sequence[EvalSample]) -> bool:
    """Return whether one pass over a few prompts gives a reason to measure drift in full."""
    asked = (
        Pair(ours.stratum, ours.answers * 2, theirs.answers * 2)
        for ours, theirs in zip(control, candidate, strict=True)
    )
    pairs = [pair for pair in asked if pair.is_whole]
    method = _method_for(pairs)
    return rate([method.distance(*pair.passes[0]) for pair in pairs]) > method.floor


def noise_of(samples: Sequence[EvalSample]) -> float | None:
    """Return the drift of one serve's second pass from its first."""
    asked = (Pair(sample.stratum, sample.answers, sample.answers) for sample in samples)
    pairs = [pair for pair in asked if pair.is_whole]
    return _noise(pairs, _method_for(pairs)) if pairs else None


def _is_measured(pair: Pair, method: Method) -> bool:
    return all(method.distance(*answers).positions for answers in pair.passes)


def _measure(pairs: list[Pair], method: Method) -> Drift:
    pairs = [pair for pair in pairs if _is_measured(pair, method)]
    if len(pairs) < FEWEST_PROMPTS:
        few = f"{len(pairs)} prompts could be compared, and it takes {FEWEST_PROMPTS}"
        return Drift(prompts=len(pairs), hints=[few])
    noise, passes = _noise(pairs, method), _passes(pairs, method)
    limit = max(method.floor, _TIMES_NOISE * noise)
    drift = Drift(method=method.name, noise=noise, limit=limit, prompts=len(pairs))
    drift.value, drift.low, drift.high = passes[0]
    alone = unsettled = False
    for name in dict.fromkeys(pair.stratum for pair in pairs):
        members = [pair for pair in pairs if pair.stratum == name]
        own_noise, own = _noise(members, method), _passes(members, method)
        own_limit, low = max(limit, _TIMES_NOISE * own_noise), min(bounds.low for bounds in own)
        drift.strata.append(
            Stratum(
                name=name,
                prompts=len(members),
                noise=own_noise,
                moved=low > own_limit,
                **own[0]._asdict(),
            )
        )
        if len(members) > 2:
            alone |= low > _STRATUM_ALONE * own_limit
            unsettled |= max(bounds.low for bounds in own) > _STRATUM_ALONE * own_limit
    if alone or all(bounds.low > limit for bounds in passes):
        drift.changed = True
        hint = suggestion_for_vectors(pairs) if method is VECTORS else _suggestion(drift.strata)
        drift.hints.append(hint)
    elif limit > method.ceiling:
        drift.hints.append("the control differs too much from itself for a change to show")
    elif unsettled or any(bounds.low > limit for bounds in passes):
        drift.hints.append(
            "only one of two passes moved, which suggests batching, the prefix cache, "
            "or replicas that differ"
        )
    elif all(bounds.high < limit for bounds in passes):
        drift.changed = False
    else:
        drift.hints.append("it is close to the limit, and more samples may settle it")

    far = [mean.low > _TIMES_LIMIT * limit for mean in passes]
    if all(far):
        drift.margin = "far"
    elif drift.changed is not False and not (any(far) or unsettled or limit > method.ceiling):
        drift.margin = "near"
    return drift


def _method_for(pairs: list[Pair]) -> Method:
    for method in (VECTORS, SCORES):
        if any(method.distance(pair.control[0], pair.control[0]).positions for pair in pairs):
            return method
    covered = sum(_is_measured(pair, LOGPROBS) for pair in pairs)
    return LOGPROBS if covered > len(pairs) / 2 else TEXT


def _noise(pairs: list[Pair], method: Method) -> float:
    return rate([method.distance(pair.control[0], pair.control[1]) for pair in pairs])


def _passes(pairs: list[Pair], method: Method) -> list[Mean]:
    return [
        mean([method.distance(pair.control[turn], pair.candidate[turn]) for pair in pairs])
        for turn in (0, 1)
    ]


def _suggestion(strata: list[Stratum]) -> str:
    moved = [stratum for stratum in strata if stratum.moved]
    others = max((stratum.value for stratum in strata if not stratum.moved), default=0)
    is_alone = len(moved) == 1 and moved[0].value > _STRATUM_ALONE * others
    if is_alone and moved[0].name in _SUGGESTIONS:
        return _SUGGESTIONS[moved[0].name]
    return "it moved across the prompts, which suggests the weights, an adapter or the KV cache"
