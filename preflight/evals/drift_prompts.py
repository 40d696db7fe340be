"""The fixed prompts on which drift is measured."""

import random
from collections.abc import Callable
from itertools import cycle

from preflight_corpora import phrases

from ..evidence.evals import EvalSample
from ..prompts.plant import Filler
from ..wire.untrusted import Json
from .samples import Openings, asking, function, texts

DRIFT = "drift"
VERSION = 1
PROMPTS = 64
MOST_PROMPTS = 512
MEASURING = {"temperature": 0, "logprobs": True, "top_logprobs": 20}
# A model that thinks answers these in full too. Three ask for a call, and three for text.
READ_TO_THE_END = {
    *(f"v{VERSION}/tools/{turn}" for turn in (1, 5, 9)),
    *(f"v{VERSION}/scripts/{turn}" for turn in (1, 2, 3)),
}
_ANSWER_TOKENS = 32
_PREFIX_CHARACTERS = 6000


def drift_samples(count: int, openings: Openings) -> list[EvalSample]:
    """Write the prompts. The strata alternate, so a shorter list is a prefix of a longer one."""
    prefix = Filler(random.Random(f"drift {VERSION}")).take(_PREFIX_CHARACTERS)
    samples = []
    for index, (stratum, write) in zip(range(min(count, MOST_PROMPTS)), cycle(_STRATA.items())):
        turn = index // len(_STRATA)
        name = f"v{VERSION}/{stratum}/{turn}"
        request = write(random.Random(name), turn) | MEASURING | {"max_tokens": _ANSWER_TOKENS}
        sample = EvalSample(suite=DRIFT, id=name, stratum=stratum, request=request, repeats=2)
        sample.opening = openings.keep(prefix) if stratum == "long" else None
        samples.append(sample)
    return samples


def _task(kind: str, turn: int) -> str:
    tasks: list[str] = texts()["drift"][kind]
    return tasks[turn % len(tasks)]


def _prose(rng: random.Random, turn: int) -> Json:
    return asking(f"{Filler(rng).take(1100)}\n\n{_task('prose', turn)}")


def _code(rng: random.Random, turn: int) -> Json:
    functions = []
    for template in rng.sample(texts()["drift"]["functions"], 4):
        a, b = rng.sample(phrases()["things"], 2)
        functions.append(template.format(a=a, b=b, n=rng.randint(10, 99), m=rng.randint(2, 9)))
    return asking("```python\n" + "\n".join(functions) + f"```\n{_task('code', turn)}")


def _numbers(rng: random.Random, turn: int) -> Json:
    rows = [
        f"{thing}: {rng.randint(2, 900)} in stock, at {rng.randint(100, 9999) / 100:.2f} each"
        for thing in rng.sample(phrases()["things"], 13)
    ]
    return asking("\n".join([*rows, "", _task("numbers", turn)]))


def _scripts(rng: random.Random, turn: int) -> Json:
    languages = list(texts()["languages"].values())
    language = languages[(3 + 2 * turn + turn // 4) % len(languages)]
    a, b, *others = rng.sample(language["nouns"], 8)
    return asking(f"{', '.join(others)}.\n{language['ask'].format(a=a, b=b)} {language['only']}")


def _tools(rng: random.Random, turn: int) -> Json:
    wanted = [("cancel", "order"), ("refund", "invoice"), ("refund", "booking")]
    tools = [function(*action, {"id": {"type": "string"}}) for action in rng.sample(wanted, 3)]
    return asking(_task("tools", turn).format(n=rng.randint(10_000, 99_999)), tools=tools)


def _long(rng: random.Random, turn: int) -> Json:
    return asking(f" {Filler(rng).take(120)}\n\n{_task('prose', turn + 3)}")


_STRATA: dict[str, Callable[[random.Random, int], Json]] = {
    "prose": _prose,
    "code": _code,
    "numbers": _numbers,
    "scripts": _scripts,
    "tools": _tools,
    "long": _long,
}
