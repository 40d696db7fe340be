"""What a thinking model answers to a drift prompt, whose cap falls before the answer ends.

A few prompts are asked again with room to think. Those answers are sampled, since greedy thoughts
can loop. So their calls and faults are compared, and their wording is not.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..evidence.evals import Answer, Ending, EvalSample
from ..wire.untrusted import excerpt
from .drift_prompts import DRIFT, MEASURING, READ_TO_THE_END
from .signs import Pair, counted

_KEPT_CHARACTERS = 400
_MOST = 3 / 4


def is_read_to_the_end(sample: EvalSample) -> bool:
    return sample.suite == DRIFT and sample.id in READ_TO_THE_END


def sample_for_ending(sample: EvalSample, answer: Answer) -> EvalSample | None:
    """Return the sample without its cap and its logprobs, if it should be asked again."""
    if not (is_read_to_the_end(sample) and _was_cut_by_thinking(answer)):
        return None
    dropped = {*MEASURING, "max_tokens"}
    request = {key: value for key, value in sample.request.items() if key not in dropped}
    return sample.model_copy(update={"request": request})


def with_ending(answer: Answer, again: Answer) -> Answer:
    faults = (again.faults or {}) | (answer.faults or {})
    return answer.model_copy(update={"ending": _ending_of(again), "faults": faults})


def signs_after_thought(pairs: list[Pair]) -> Iterator[str]:
    """Yield a sign for each stratum in which most answers end otherwise, in both passes."""
    read = [pair for members in _cut_strata(pairs) for pair in members if _is_read(pair)]
    worded = [pair for pair in read if all(_texts(pair.control))]
    canned = {text for pair in worded for text in _texts(pair.candidate)}
    if len(worded) > 2 and len(canned) == 1 < len({_texts(pair.control)[0] for pair in worded}):
        yield f"after its thought, it gives one and the same answer to {counted(worded)}"
    for members in _cut_strata(pairs):
        steady = [p for p in members if _is_read(p) and len(set(_outcomes(p.control))) == 1]
        changed = [p for p in steady if _outcomes(p.control)[0] not in _outcomes(p.candidate)]
        if not changed or len(changed) < _MOST * len(steady):
            continue
        first = changed[0]
        # Sampling may give one prompt another sound answer twice.
        if len(changed) > 1 or not any(map(_is_sound, first.candidate)):
            before, after = _outcomes(first.control)[0], _outcomes(first.candidate)[0]
            yield (
                f"what follows the thought differs in {counted(changed)}, such as {after} for "
                f"{before}: see the tool parser and the reasoning parser"
            )


def unread_endings(pairs: list[Pair]) -> Iterator[tuple[str, bool]]:
    """Yield a hint for each stratum with no answers to compare, and whether it may hide a fault."""
    for members in _cut_strata(pairs):
        if any(map(_is_read, members)):
            continue
        stratum = members[0].stratum
        answers = [answer for pair in members for answer in pair.candidate]
        sound = [_ending_of(answer) for answer in answers if _is_sound(answer)]
        works = any(ending and (ending.calls or stratum != "tools") for ending in sound)
        has_ended = all(map(_ending_of, answers))
        cure = "record the control again" if has_ended else "raise `reasoning_tokens`"
        yield f"no answer that follows a thought could be compared ({stratum}); {cure}", not works


def _was_cut_by_thinking(answer: Answer) -> bool:
    """A serve that keeps its thoughts to itself gives an empty answer."""
    has_thought = bool(answer.reasoning) or not (answer.text or answer.calls)
    return answer.finish_reason == "length" and has_thought


def _cut_strata(pairs: list[Pair]) -> Iterator[list[Pair]]:
    strata = defaultdict[str, list[Pair]](list)
    for pair in pairs:
        strata[pair.stratum].append(pair)
    for members in strata.values():
        answers = (answer for pair in members for answer in (*pair.control, *pair.candidate))
        if any(map(_was_cut_by_thinking, answers)):
            yield members


def _ending_of(answer: Answer) -> Ending | None:
    if answer.error or answer.finish_reason == "length":
        return answer.ending
    text, faults = answer.text[:_KEPT_CHARACTERS], tuple(sorted(answer.faults or ()))
    return Ending(text=text, calls=answer.calls, faults=faults)


def _is_read(pair: Pair) -> bool:
    return all(map(_ending_of, (*pair.control, *pair.candidate)))


def _is_sound(answer: Answer) -> bool:
    ending = _ending_of(answer)
    return ending is not None and bool(ending.text or ending.calls) and not ending.faults


def _texts(side: Sequence[Answer]) -> list[str]:
    return [ending.text for ending in map(_ending_of, side) if ending is not None]


def _outcomes(side: Sequence[Answer]) -> list[str]:
    return [_described(ending) for ending in map(_ending_of, side) if ending is not None]


def _described(ending: Ending) -> str:
    calls = " and ".join(f"{name}({''.join(given.split())})" for name, given in ending.calls)
    said = excerpt(calls) or ("text" if ending.text else "no answer")
    return f"{said} ({', '.join(ending.faults)})" if ending.faults else said
