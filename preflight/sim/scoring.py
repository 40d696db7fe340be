"""Score the tokens of a given answer, as vLLM does for `prompt_logprobs`."""

import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, repeat

from . import model
from .engine import SimEngine
from .exchange import Exchange, Json, RefusalError
from .framing import logprobs_of
from .sampling import Logprobs, Sampling, known_token
from .tokenizer import render, split, token_of

_TURN = re.compile(r"(?s)<\|(\w+)\|>\n(.*?)\n(?=<\|\w+\|>\n)")
_UNLIKELY = -12.0


@dataclass
class _Forced(Sampling):
    """This sampler takes the given tokens wherever the model has a choice."""

    given: Iterator[str] = field(default_factory=lambda: iter(()))

    def choose(self, logprobs: Logprobs, seen: Counter[str], rng: random.Random) -> str:
        token = next(self.given, "")
        return token if token in logprobs else max(logprobs, key=logprobs.__getitem__)


def score(engine: SimEngine, body: Json, api_key: str) -> Exchange:
    """Only what follows a rendered chat is scored. The chat's own tokens have a logprob of 0."""
    ids = body["prompt"]
    tokens = [*map(token_of, ids)]
    asked, opening, _ = "".join(tokens).rpartition(render([]))
    if not opening:
        raise RefusalError(400, "prompt: the simulator takes token ids only of a rendered chat")
    given = tokens[len(split(asked + opening)) :]
    messages = [{"role": role, "content": text} for role, text in _TURN.findall(asked + opening)]
    exchange = engine.read({"model": body.get("model"), "messages": messages}, api_key)
    known = model.start_of_thought(exchange.turns[-1].text if exchange.turns else "")
    exchange.thinks &= given[:2] == split(known)[:2]
    chosen = given[len(split(known)) :] if exchange.thinks else given
    exchange.sampling = _Forced(logprobs=True, given=iter(chosen))
    model.answer(exchange)
    # Under ignore_eos, the model goes on with this word.
    beyond = {"token": " and", "logprob": known_token(" and")[" and"]}
    pairs = zip(given, chain(logprobs_of(exchange), repeat(beyond)), strict=False)
    scores = [entry["logprob"] if entry["token"] == token else _UNLIKELY for token, entry in pairs]
    scores = [0.0] * (len(ids) - len(given)) + scores
    rows = [{str(token): {"logprob": value}} for token, value in zip(ids, scores, strict=True)]
    choice = {"index": 0, "text": "", "finish_reason": "length"}
    exchange.whole = {"choices": [choice | {"prompt_logprobs": [None, *rows[1:]]}]}
    exchange.prompt_tokens, exchange.output_tokens = len(ids), 1
    return exchange
