"""The Completions API, where each prompt is a chat of one turn with no template."""

from .adapter import refusing_bad_shapes
from .engine import SimEngine
from .exchange import Exchange, Json, RefusalError
from .framing import add_choice
from .scoring import score

_USUAL_CAP = 16


def answer(engine: SimEngine, body: Json, api_key: str) -> Exchange:
    given = body.get("prompt", [])
    prompts = given if isinstance(given, list) else [given]
    if "prompt_logprobs" in body and prompts and all(type(token) is int for token in prompts):
        return score(engine, body | {"prompt": prompts}, api_key)
    if not prompts or not all(isinstance(prompt, str) for prompt in prompts):
        raise RefusalError(400, "prompt: expected a string, or a list of them")
    first, *others = (
        _complete(engine, body, api_key, *numbered) for numbered in enumerate(prompts)
    )
    for other in others:
        add_choice(first, other)
        for usage in filter(None, (chunk.get("usage") for chunk in first.bodies())):
            usage["prompt_tokens"] += other.prompt_tokens
            usage["total_tokens"] += other.prompt_tokens
    return first


def _complete(engine: SimEngine, body: Json, api_key: str, place: int, prompt: str) -> Exchange:
    chat = body | {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": body.get("max_tokens") or _USUAL_CAP,
        "logprobs": body.get("logprobs") is not None,
        "top_logprobs": body.get("logprobs"),
    }
    with refusing_bad_shapes():
        exchange = engine.read(chat, api_key, "completions")
    engine.answer(exchange)
    echoes = dict.fromkeys(range(exchange.sampling.n), prompt if exchange.body.get("echo") else "")
    for chunk in exchange.bodies():
        chunk["object"] = "text_completion"
        for choice in chunk.get("choices", ()):
            said = choice.pop("delta", None) or choice.pop("message", {})
            choice["text"] = echoes.pop(choice["index"], "") + (said.get("content") or "")
            choice["index"] += place * exchange.sampling.n
            choice["logprobs"] = choice.get("logprobs") and _columns(choice["logprobs"]["content"])
    return exchange


def _columns(entries: list[Json]) -> Json:
    return {
        "tokens": [entry["token"] for entry in entries],
        "token_logprobs": [entry["logprob"] for entry in entries],
        "top_logprobs": [{t["token"]: t["logprob"] for t in e["top_logprobs"]} for e in entries],
    }
