"""Find changes of a model that its logprobs do not show."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..evidence.evals import Answer, Position
from ..wire.untrusted import excerpt
from .divergence import spelled
from .grading import MOST_POSITIONS

FEWEST_PROMPTS = 6
# With the next token as likely as this, rounding can't make the model end in its place.
_SURE = math.log(0.75)


class Pair(NamedTuple):
    """One prompt, and each side's two passes."""

    stratum: str
    control: Sequence[Answer]
    candidate: Sequence[Answer]
    # This is set for a row of the user's log.
    row: str | None = None

    @property
    def first_error(self) -> str:
        """A serve's error may quote the prompt, so the user's row is only cited."""
        for answer in (*self.candidate, *self.control):
            if answer.error:
                return f"{answer.error} on {self.row}" if self.row else excerpt(answer.text)
        return ""

    @property
    def is_whole(self) -> bool:
        sides = (self.control, self.candidate)
        return all(len(side) > 1 and not any(answer.error for answer in side) for side in sides)

    @property
    def passes(self) -> list[tuple[Answer, Answer]]:
        return list(zip(self.control, self.candidate, strict=False))

    @property
    def differs(self) -> bool:
        return any(spelled(ours) != spelled(theirs) for ours, theirs in self.passes)


def signs_of_change(asked: list[Pair]) -> list[str]:
    pairs = [pair for pair in asked if pair.is_whole]
    # Vectors show a lost token by themselves, and engines count the tokens of an input differently.
    counted_prompts = [pair for pair in pairs if not pair.control[0].vector]
    signs = [*_template_signs(counted_prompts), *_sampler_signs(pairs), *_parser_signs(pairs)]
    return [*signs, *_ending_signs(pairs), *_refusal_signs(asked)]


def _where(shows: Callable[[Answer, Answer], bool], pairs: list[Pair]) -> list[Pair]:
    """Return the prompts that show a sign, if it is far rarer between the control's passes."""
    found = [pair for pair in pairs if any(shows(*answers) for answers in pair.passes)]
    usual = sum(shows(*pair.control[:2]) or shows(*pair.control[1::-1]) for pair in pairs)
    return found if len(found) > 1 + 3 * usual else []


def _template_signs(pairs: list[Pair]) -> list[str]:
    def counts(answers: Sequence[Answer]) -> set[int | None]:
        return {answer.prompt_tokens or None for answer in answers}

    steady = [
        (pair, ours.pop(), theirs.pop())
        for pair in pairs
        if len(ours := counts(pair.control)) == 1 == len(theirs := counts(pair.candidate))
    ]
    differing = [(pair, a, b) for pair, a, b in steady if a and b and a != b]
    if len(differing) < 2:
        return []
    _, before, after = differing[0]
    return [
        f"{counted([pair for pair, _, _ in differing])} are of another length, such as {after} "
        f"tokens for {before}: the chat template or the tokenizer differs, or prompts are cut"
    ]


def _sampler_signs(pairs: list[Pair]) -> list[str]:
    """Detect a penalty or a bias, which changes the chosen token but not the logprobs."""

    def steered(side: list[Answer]) -> float:
        return sum(not all(p.greedy for p in answer.positions) for answer in side) / len(side)

    measured = [pair for pair in pairs if pair.control[0].positions and pair.candidate[0].positions]
    if len(measured) < FEWEST_PROMPTS:
        return []
    shares = {
        "control": steered([pair.control[0] for pair in measured]),
        "candidate": steered([pair.candidate[0] for pair in measured]),
    }
    if min(shares.values()) > 0 or max(shares.values()) < 1 / 4:
        return []
    side = max(shares, key=shares.__getitem__)
    return [
        f"only the {side} passes over the likeliest token at temperature 0, in "
        f"{shares[side]:.0%} of answers: a default penalty, a bias or a forced temperature"
    ]


def _parser_signs(pairs: list[Pair]) -> list[str]:
    def is_reworded(ours: Answer, theirs: Answer) -> bool:
        tokens = [[position.token for position in side.positions] for side in (ours, theirs)]
        # Engines make different things of an answer that was cut.
        is_whole = 0 < len(tokens[0]) < MOST_POSITIONS and ours.finish_reason != "length"
        is_spelled = all(tokens[0]) and tokens[0] == tokens[1]
        return is_whole and is_spelled and spelled(ours) != spelled(theirs)

    if reworded := _where(is_reworded, pairs):
        return [f"{counted(reworded)} got another reply from the same tokens: a parser differs"]
    called = [pair for pair in pairs if all(answer.calls for answer in pair.control)]
    if len(called) > 1 and not any(answer.calls for pair in pairs for answer in pair.candidate):
        return [f"only the control makes tool calls, in {counted(called)}: see the tool parser"]
    # A thought that is cut has no closing tag, so it reads the same in either field.
    ours = [pair for pair in pairs if any(answer.reasoning for answer in pair.control)]
    theirs = [pair for pair in pairs if any(answer.reasoning for answer in pair.candidate)]
    if bool(ours) != bool(theirs) and len(ours or theirs) > max(1, len(pairs) / 2):
        seen = f"only the {'control' if ours else 'candidate'} has reasoning"
        return [f"{seen}, in {counted(ours or theirs)}: see the reasoning parser and the template"]
    return []


def _ending_signs(pairs: list[Pair]) -> list[str]:
    """Detect answers that only end sooner, in which no position differs."""

    def is_emptied(ours: Answer, theirs: Answer) -> bool:
        # Some engines hold back a call that the cap cut.
        return bool(spelled(ours)) and not spelled(theirs) and theirs.finish_reason != "length"

    def is_cut_for_sure(ours: Answer, theirs: Answer) -> bool:
        unsaid = _unsaid(ours, theirs)
        return unsaid is not None and max(unsaid.top.values(), default=_SURE) > _SURE

    if emptied := _where(is_emptied, pairs):
        return [f"only the candidate's answer is empty, in {counted(emptied)}"]
    cut = _where(lambda *answers: _unsaid(*answers) is not None, pairs)
    if len(cut) > len(pairs) / 4 or (cut := _where(is_cut_for_sure, pairs)):
        return [f"one side ends sooner in {counted(cut)}: a stop token, a stop or a cap differs"]
    return []


def _unsaid(ours: Answer, theirs: Answer) -> Position | None:
    """Return the next token of the longer answer, if the shorter one is its prefix."""
    short, long = sorted((ours.positions, theirs.positions), key=len)
    is_start = all(one.token == other.token for one, other in zip(short, long, strict=False))
    # Only some engines report the token that ends an answer.
    goes_on = len(long) > len(short) + 1 and spelled(ours) != spelled(theirs)
    return long[len(short)] if short and is_start and goes_on else None


def _refusal_signs(asked: list[Pair]) -> list[str]:
    def refuses(side: Sequence[Answer], other: Sequence[Answer]) -> bool:
        # A smaller window is no other model, and is the gate's to judge.
        refusals = sum(answer.refused and answer.error != "context-too-small" for answer in side)
        return refusals > 1 and sum(not answer.error for answer in other) > 1

    refused = [pair for pair in asked if refuses(pair.candidate, pair.control)]
    if not refused:
        return []
    return [f"only the candidate refuses {counted(refused)}: {refused[0].first_error}"]


def counted(pairs: list[Pair]) -> str:
    strata = ", ".join(dict.fromkeys(pair.stratum for pair in pairs))
    return f"{len(pairs)} prompt{'s' * (len(pairs) != 1)} ({strata})"
