"""A suite of steps on a number or a string, in which any slip shows in the result."""

import random
import string

from ..samples import asking
from .base import Draw, Question, generated

# Each level sets the number of steps, and the largest number that a step names.
_LEVELS = [(1, 9), (1, 99), (3, 30), (6, 99), (12, 999), (24, 9999)]
_TOKENS_A_STEP = 64


@generated("chains", len(_LEVELS))
def chains(draw: Draw, index: int, rng: random.Random) -> Question:
    steps, largest = _LEVELS[draw.level - 1]
    chain = _sum if steps == 1 else _letters if index % 3 == 2 else _numbers
    prompt, passed = chain(rng, steps, largest)
    # The result may stand anywhere in the answer, so it must be no step on the way.
    while passed[-1] in passed[:-1]:
        prompt, passed = chain(rng, steps, largest)
    result = passed[-1]
    grouped = f"{int(result):,}".replace(",", r"[, \u202f]?") if result.isdigit() else result
    expect = {"regex": rf"(?<![^\W_]){grouped}(?![^\W_])"}
    return Question(asking(prompt), expect, result, answer_tokens=_TOKENS_A_STEP * (steps + 1))


def _sum(rng: random.Random, _: int, largest: int) -> tuple[str, list[str]]:
    start, other = rng.randint(10, 999 if largest > 9 else 399), rng.randint(2, largest)
    return f"What is {start} + {other}?", [str(start + other)]


def _numbers(rng: random.Random, steps: int, largest: int) -> tuple[str, list[str]]:
    value = rng.randint(largest, 9 * largest)
    lines, passed = [f"Start with {value}."], [str(value)]
    for _ in range(steps):
        by = rng.randint(2, largest)
        choices = {f"Add {by}.": value + by, f"Multiply by {by}.": value * by}
        if value > largest**2:
            divisor = 10 * largest + by
            choices = {f"Take the remainder after dividing by {divisor}.": value % divisor}
        if value > by:
            choices[f"Subtract {by}."] = value - by
        line, value = rng.choice(list(choices.items()))
        lines.append(line)
        passed += [str(by), str(value)]
    return " ".join([*lines, "Work it out briefly, and give the result."]), passed


def _letters(rng: random.Random, steps: int, _: int) -> tuple[str, list[str]]:
    text = "".join(rng.sample(string.ascii_lowercase, 5 + steps // 3))
    lines, passed = [f"Start with the string {text}."], [text]
    for _ in range(steps):
        new = rng.choice(string.ascii_lowercase)
        choices = {
            f"Append {new}.": text + new,
            "Reverse it.": text[::-1],
            "Move the first letter to the end.": text[1:] + text[0],
        }
        if len(text) > 4:
            choices["Drop the first letter."] = text[1:]
        line, text = rng.choice(list(choices.items()))
        lines.append(line)
        passed.append(text)
    return " ".join([*lines, "Work it out briefly, and give the result as one word."]), passed
