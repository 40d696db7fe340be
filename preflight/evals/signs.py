"""Changes that show beside the logprobs, and not in them."""

from collections.abc import Sequence
from typing import NamedTuple

from ..evidence.evals import Answer
from ..wire.untrusted import excerpt
from .divergence import spelled
from .grading import MOST_POSITIONS

FEWEST_PROMPTS = 6


class Pair(NamedTuple):
    """One prompt, and each side's two passes."""

    stratum: str
    control: Sequence[Answer]
    candidate: Sequence[Answer]

    @property
    def is_whole(self) -> bool:
        sides = (self.control, self.candidate)
        return all(len(side) > 1 and not any(each.error for each in side) for side in sides)


def signs_of_change(asked: list[Pair]) -> list[str]:
    pairs = [each for each in asked if each.is_whole]
    signs = [*_template_signs(pairs), *_sampler_signs(pairs), *_parser_signs(pairs)]
    return [*signs, *_refusal_signs(asked)]


def _template_signs(pairs: list[Pair]) -> list[str]:
    def counts(answers: Sequence[Answer]) -> set[int | None]:
        return {each.prompt_tokens or None for each in answers}

    steady = [
        (each, ours.pop(), theirs.pop())
        for each in pairs
        if len(ours := counts(each.control)) == 1 == len(theirs := counts(each.candidate))
    ]
    differing = [(each, a, b) for each, a, b in steady if a and b and a != b]
    if len(differing) < 2:
        return []
    _, before, after = differing[0]
    return [
        f"{counted([each for each, _, _ in differing])} are of another length, such as {after} "
        f"tokens for {before}: the chat template or the tokenizer differs, or prompts are cut"
    ]


def _sampler_signs(pairs: list[Pair]) -> list[str]:
    """A penalty or a bias changes the token that is taken, and not the logprobs that are told."""

    def steered(side: list[Answer]) -> float:
        return sum(not all(p.greedy for p in each.positions) for each in side) / len(side)

    told = [each for each in pairs if each.control[0].positions and each.candidate[0].positions]
    if len(told) < FEWEST_PROMPTS:
        return []
    shares = {
        "control": steered([each.control[0] for each in told]),
        "candidate": steered([each.candidate[0] for each in told]),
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
        tokens = [[each.token for each in side.positions] for side in (ours, theirs)]
        # Engines make different things of an answer that was cut.
        is_whole = 0 < len(tokens[0]) < MOST_POSITIONS and ours.finish_reason != "length"
        is_spelled = all(tokens[0]) and tokens[0] == tokens[1]
        return is_whole and is_spelled and spelled(ours) != spelled(theirs)

    reworded = [each for each in pairs if all(map(is_reworded, each.control, each.candidate))]
    if len(reworded) > 1:
        return [f"{counted(reworded)} got another reply from the same tokens: a parser differs"]
    called = [each for each in pairs if all(answer.calls for answer in each.control)]
    if len(called) > 1 and not any(answer.calls for each in pairs for answer in each.candidate):
        return [f"only the control makes tool calls, in {counted(called)}: see the tool parser"]
    return []


def _refusal_signs(asked: list[Pair]) -> list[str]:
    def refuses(side: Sequence[Answer], other: Sequence[Answer]) -> bool:
        # A smaller window is no other model, and is the gate's to judge.
        refusals = sum(each.refused and each.error != "context-too-small" for each in side)
        return refusals > 1 and sum(not each.error for each in other) > 1

    refused = [each for each in asked if refuses(each.candidate, each.control)]
    if not refused:
        return []
    return [
        f"only the candidate refuses {counted(refused)}: {excerpt(refused[0].candidate[0].text)}"
    ]


def counted(pairs: list[Pair]) -> str:
    strata = ", ".join(dict.fromkeys(each.stratum for each in pairs))
    return f"{len(pairs)} prompt{'s' * (len(pairs) != 1)} ({strata})"
