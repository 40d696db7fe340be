"""The small graded requests that a replica gets in rotation.

Each probe has the name of the check that it is a sample of. So that check's waivers apply to it,
and `replay` can run that check if one reply does not show the fault.
"""

import math
from functools import partial
from itertools import chain
from typing import Any

from preflight_corpora import tool

from ..gate.check import Check, CheckFunction
from ..gate.plan import Plan, PlannedCheck
from ..gate.serve import Serve, parts_of
from ..grade.gibberish import gibberish, opens_off_topic
from ..grade.loops import any_loop
from ..prompts.plant import Needles
from ..routers.questions import basic_questions
from ..wire.protocols import PROTOCOLS
from ..wire.protocols.base import CONVERSATION
from ..wire.reply import Reply

ANSWER, CACHE = "smoke", "cache"
_TOOL_CHECKS = ("tools", "streaming-tools", "tool-values", "tool-result", "long-tools")
_PREFIX_CHARACTERS, _PREFIX_USES = 5500, 30
# A right answer takes under 30 tokens, and garbage takes all that it is given.
_LOW_CAP = 80
_CHARACTERS_A_TOKEN, _TOKENS_BESIDE_PREFIX = 3, 200


def probes_over(plan: Plan, api: str, prefix: "WarmPrefix") -> list[PlannedCheck]:
    """Return an API's probes, the plain answer first. Tools and schemas must be in the gate."""
    if PROTOCOLS[api].family != CONVERSATION:
        return [probe(plan, PROTOCOLS[api].default_checks[0], _basic_answer, api)]
    gated = {step.check.name for step in plan.steps if step.api == api}
    functions: dict[str, CheckFunction] = {ANSWER: _answer}
    if name := next((name for name in _TOOL_CHECKS if name in gated), None):
        functions[name] = _streamed_call
    if "json" in gated:
        functions["json"] = _schema
    functions[CACHE] = prefix.probe
    return [probe(plan, name, function, api) for name, function in functions.items()]


def probe(plan: Plan, name: str, function: CheckFunction, api: str) -> PlannedCheck:
    check = plan.known_checks.get(name)
    is_one_of_several = bool(check and sum(map(check.applies_to, plan.tier.api)) > 1)
    return PlannedCheck(Check(name, function), None, False, False, api, is_one_of_several)


async def answers_rightly(serve: Serve) -> bool:
    """Send the API's plain probe within another one, and return whether nothing is wrong."""
    await (_answer if PROTOCOLS[serve.api].family == CONVERSATION else _basic_answer)(serve)
    return parts_of(serve)[1].findings.verdict == "pass"


def _streams(serve: Serve) -> bool:
    """Stream half of the requests, and all of a thinking model's, whose tokens then show life."""
    return serve.thinks or serve.plant.integer(0, 1) == 1


def _fail_garbage(reply: Reply) -> bool:
    """Fail a stream as soon as it is garbage, which would run to the cap. Return whether it is."""
    found = chain(gibberish(reply), any_loop(reply))
    if opens_off_topic(reply) and (problem := next(found, None)):
        reply.failure = problem
        return True
    return False


async def _ask(serve: Serve, prompt: str, **fields: Any) -> Reply:
    """Ask with a low token cap first, and in full only if that cuts a sound reply."""
    ask = partial(serve.chat, prompt, stream=_streams(serve), hang_up=_fail_garbage, **fields)
    if serve.thinks or serve.tier.answer_tokens <= _LOW_CAP:
        return await ask()
    reply = await ask(max_tokens=_LOW_CAP)
    return await ask() if reply.finish_reason == "length" and serve.is_clean(reply) else reply


async def _answer(serve: Serve) -> None:
    needles = serve.plant.needles(1)
    reply = await _ask(serve, needles.prompt("").strip())
    serve.score(reply, "wrong-answer", contains=[*needles.numbers.values()])
    if reply.finish_reason == "length" and reply.ok and not reply.reasoning:
        serve.report("no-stop", f"asked for one number, it ran to the token cap: {reply}", reply)


async def _streamed_call(serve: Serve) -> None:
    wanted = {"name": "find_order", "arguments": {"order_id": (order := serve.plant.number())}}
    prompt = f"Find the order with order_id {order}. Use the tool."
    reply = await serve.chat(prompt, tools=[tool("find_order")], stream=True, hang_up=_fail_garbage)
    serve.score(reply, "tool-call-wrong" if reply.calls else "tool-not-called", calls=[wanted])


async def _schema(serve: Serve) -> None:
    """Ask for a depot that only the schema names. A grammar can't supply the order number."""
    needles, depot = serve.plant.needles(1), f"depot-{serve.plant.integer(100, 999)}"
    [(thing, order)] = needles.numbers.items()
    fields = {"order_number": {"type": "string"}, "depot": {"type": "string", "enum": [depot]}}
    schema = {
        "type": "object",
        "properties": fields,
        "required": [*fields],
        "additionalProperties": False,
    }
    named = {"name": "reply", "strict": True, "schema": schema}
    question = f"What is the order number for the {thing}? Answer in JSON."
    reply = await _ask(
        serve,
        f"{needles.hidden_in('').strip()} {question}",
        response_format={"type": "json_schema", "json_schema": named},
    )
    code = "schema-violated" if reply.text.startswith("{") else "schema-ignored"
    if serve.score(reply, code, json_schema=schema):
        serve.score(reply, "wrong-answer", contains=order)


class WarmPrefix:
    """One replica's long prefix, which stays in its cache and so costs little to ask about."""

    def __init__(self) -> None:
        self._prose, self._needles, self._uses_left = "", Needles({}), 0

    async def probe(self, serve: Serve) -> None:
        """Ask for the number in the prefix. The first, cold answer is the control of the others."""
        if not self._uses_left:
            window = min(serve.tier.needle_ctx, serve.identity.context_limit or math.inf)
            room = _CHARACTERS_A_TOKEN * (window - serve.tier.answer_tokens - _TOKENS_BESIDE_PREFIX)
            self._prose = serve.plant.filler().take(int(min(_PREFIX_CHARACTERS, max(room, 0))))
            self._needles = serve.plant.needles(1)
            if not await self._recalls(serve, None):
                await _answer(serve)  # A weak model may miss the number, and must still answer.
                return
            self._uses_left = _PREFIX_USES
        # After a miss, a new prefix shows whether the model slipped or the cache is at fault.
        self._uses_left = self._uses_left - 1 if await self._recalls(serve, "cache-corrupts") else 0

    async def _recalls(self, serve: Serve, code: str | None) -> bool:
        needles, [fresh] = self._needles, serve.plant.words(1)
        note = f"Page {serve.plant.integer(100, 9999)} is about {fresh}."
        prompt = f"{needles.hidden_in(self._prose)} {note}\n\n{needles.question()}"
        reply = await _ask(serve, prompt)
        return bool(serve.score(reply, code, contains=[*needles.numbers.values()]))


async def _basic_answer(serve: Serve) -> None:
    reply, expected, is_right = await basic_questions(serve)[_streams(serve)](serve, ())
    serve.expect(is_right, "wrong-answer", expected=expected, seen=reply)
