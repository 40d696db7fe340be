"""Helpers for writing samples, and for telling whether two ask the same question."""

import hashlib
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

import orjson

from ..evidence.evals import EvalSample, Opening
from ..wire.request import Turn
from ..wire.untrusted import Json


class Openings(dict[str, Opening]):
    def keep(self, text: str = "", tools: list[Json] | None = None) -> str:
        if (key := digest(text, tools)) not in self:
            self[key] = Opening(text=text, tools=tools)
        return key


def digest(*values: object) -> str:
    written = orjson.dumps(values, option=orjson.OPT_SORT_KEYS)
    return hashlib.blake2b(written, digest_size=8).hexdigest()


def question_of(sample: EvalSample) -> str:
    request = sample.request
    if "stream" in request:  # A question is the same whether its answer is streamed or not.
        request = {key: value for key, value in request.items() if key != "stream"}
    return digest(sample.opening, request, sample.answer_tokens, sample.expect)


def measures_drift(sample: EvalSample) -> bool:
    return sample.pooled or (sample.expect is None and "top_logprobs" in sample.request)


@cache
def texts() -> dict[str, Any]:
    return tomllib.loads(files("preflight_corpora").joinpath("evals.toml").read_text("utf-8"))


def asking(prompt: str, **fields: object) -> Json:
    return {"messages": [Turn("user", prompt).message], **fields}


def function(verb: str, thing: str, properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    described = {"name": f"{verb}_{thing}", "description": f"{verb.title()} one {thing}."}
    return {"type": "function", "function": described | {"parameters": parameters}}
