"""A model of a few skills: recall, copy, count, read, fill a schema, call a tool, or invent."""

import json
import random
import re

from .exchange import Call, Exchange, Json
from .sampling import invent, penalised, ponder
from .schemas import instance
from .skills import solve
from .tokenizer import split
from .trail import follow_trail

_QUESTION = re.compile(r"What is (?:the|my) ([\w' ]{1,60})\?")
_COPY = re.compile(r"(?:Repeat|Copy)[^\n]*:\n(.*)", re.DOTALL)
_GREETING = re.compile(r"\b(hello|hi)\b", re.IGNORECASE)
_COUNT = re.compile(r"Count from (\d{1,6}) to (\d{1,6})")
_DICTATED = re.compile(r"exactly these arguments:\s*(\{.*\})", re.DOTALL)
_FIRST_CALL = re.compile(r"First call (\w+), with no arguments")
# An instruction stands at the end of a long message, and only that part is read for one.
_ATTENTION = 2000


def answer(exchange: Exchange) -> None:
    if exchange.api == "completions":
        exchange.content = _continuation(exchange.prompt())
        return
    spoken = [turn.text for turn in exchange.turns if turn.role == "user"]
    said = spoken[-1][-_ATTENTION:] if spoken else ""
    if exchange.thinks:
        _think(exchange, said)
    if follow_trail(exchange):
        return
    exchange.calls = _choose_calls(exchange, said)
    if exchange.calls:
        forced = isinstance(exchange.choice, dict)
        exchange.finish = "stop" if forced else "tool_calls"
        if "beside the call" in said and exchange.choice == "auto":
            exchange.content = "I am looking that order up for you now, and will tell you soon."
    elif exchange.schema is not None:
        recalled = _recall(exchange, said) or ["none"]
        exchange.content = json.dumps(instance(exchange.schema, recalled[0]), ensure_ascii=False)
    else:
        exchange.content = _prose(exchange, said)


def start_of_thought(said: str) -> str:
    return f"The user wrote: {said[-120:]} That is easy, so I will answer."


def _think(exchange: Exchange, said: str) -> None:
    """Write a thought that starts the same at any temperature, as a real model's does."""
    exchange.reasoning = start_of_thought(said)
    if exchange.thought_tokens:
        rng = _sampler_rng(exchange)
        more, drawn_from = ponder(said, exchange.thought_tokens, exchange.sampling, rng)
        exchange.thought_from = [None] * len(split(exchange.reasoning))
        exchange.thought_from += drawn_from
        exchange.reasoning += more


def _sampler_rng(exchange: Exchange) -> random.Random:
    seed = exchange.sampling.seed
    return random.Random(f"{exchange.number if seed is None else f'seed {seed}'}:{exchange.index}")


def _continuation(prompt: str) -> str:
    """Return what followed the last line earlier, or the next numbers of a count."""
    earlier, _, cue = prompt.rpartition("\n")
    if cue and (at := earlier.rfind(cue)) >= 0:
        rest = re.split(r"(?<=[.\n])", earlier[at + len(cue) :], maxsplit=1)[0]
        return rest + "\nAnd there is more to say, which nobody has asked for."
    if count := re.search(r"(\d{1,4}),$", cue):
        return "".join(f" {int(count[1]) + step}," for step in range(1, 200))
    return " The rest of this page was left blank."


def _prose(exchange: Exchange, said: str) -> str:
    pictures = exchange.turns[-1].pictures if exchange.turns else []
    is_about_text = _COPY.search(said) or _recall(exchange, said)
    if any(picture.shows for picture in pictures) or (pictures and not is_about_text):
        return ", ".join(picture.shows or "I see no number" for picture in pictures)
    if copy := _COPY.search(said):
        return "".join(penalised(split(copy[1]), exchange.sampling))
    if count := _COUNT.search(said):
        return ", ".join(map(str, range(int(count[1]), int(count[2]) + 1)))
    if solved := solve(exchange, said):
        return solved
    if values := _recall(exchange, said):
        return ", ".join(values)
    if _QUESTION.search(said):
        return "I was not told that."
    if _GREETING.search(said):
        return "Hello, how can I help?"
    text, exchange.drawn_from = invent(said, exchange.sampling, _sampler_rng(exchange))
    return text


def _recall(exchange: Exchange, said: str) -> list[str]:
    values = []
    for subject in _QUESTION.findall(said):
        fact = re.compile(rf"{re.escape(subject)} is ([\w-]+)")
        if known := [value for turn in exchange.turns for value in fact.findall(turn.text)]:
            values.append(known[-1])
    return values


def _choose_calls(exchange: Exchange, said: str) -> list[Call]:
    tools, choice = exchange.tools, exchange.choice
    if not tools or choice == "none":
        return []
    if isinstance(choice, dict):
        tools = [tool for tool in tools if tool["name"] == choice["function"]["name"]]
    named = [tool for tool in tools if _asks_for(tool, _FIRST_CALL.sub("", said))]
    # A name that only starts another tool's name was not meant.
    alike = [tool for tool in named if tool["name"].startswith(named[0]["name"])]
    wanted = max(alike, key=lambda tool: len(tool["name"]), default=None)
    if choice == "auto" and (wanted is None or exchange.turns[-1].role == "tool"):
        return []
    tool = wanted or tools[0]
    calls = [Call(tool["name"], arguments) for arguments in _arguments(tool, said)]
    if exchange.body.get("parallel_tool_calls") is False:
        del calls[1:]
    if (first := _FIRST_CALL.search(said)) and exchange.body.get(
        "parallel_tool_calls"
    ) is not False:
        calls[:0] = [Call(first[1], {}) for other in tools if other["name"] == first[1]]
    for index, call in enumerate(calls):
        call.id = f"chatcmpl-tool-{exchange.number:x}-{index}"
    return calls


def _asks_for(tool: Json, said: str) -> bool:
    words = r"(?: the | all |_| )".join(map(re.escape, tool["name"].split("_")))
    return bool(re.search(words, said, re.IGNORECASE))


def _arguments(tool: Json, said: str) -> list[Json]:
    """Return one set of arguments for each time that the message names the parameters."""
    if dictated := _DICTATED.search(said):
        try:
            return [json.loads(line) for line in dictated[1].split("\n")]
        except ValueError:
            return [{}]
    properties = (tool.get("parameters") or {}).get("properties") or {}
    named = {name: re.findall(rf"{re.escape(name)} (\w+)", said) or ["1"] for name in properties}
    return [
        {
            name: instance(properties[name], values[index % len(values)])
            for name, values in named.items()
        }
        for index in range(max(map(len, named.values()), default=1))
    ]
