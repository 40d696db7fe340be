from functools import partial

from preflight import Reply, Serve, check

from ._schema import expect_schema_held, plant_order
from ._support import is_refusal, note_support
from ._tasks import (
    FIND_ORDER,
    UNUSED_STOP,
    call_beside_stop,
    expect_call,
    find_order,
    recall,
    report_deliberation,
)

_SHORTEST_THOUGHT = 8  # The unit is words.
_LEAK = "think-tag-leak"


@check("reasoning")
async def reasoning(serve: Serve) -> None:
    """Thinking on and off do what they say, and reasoning and answer keep to their own fields."""
    declared = serve.tier.thinking_mode != "default"
    on, off = await serve.together(_ask(serve, thinking) for thinking in (True, False))
    thoughtful = [reply for reply in on if reply.reasoning.strip()]
    if not thoughtful:
        if serve.tier.thinking_mode == "enabled":
            serve.expect(False, "thinking-not-enabled", expected="reasoning", seen=on[0])
        elif not declared:
            serve.skip("the model does not think, even when asked to")
        serve.summarise("the model does not think, with the switch on or off")
        return
    if unparsed := next(filter(partial(_thinks_in_content, serve), off), None):
        message = f"with thinking turned off, the model thinks and the parser is off: {unparsed}"
        fix = "This model has no switch. Keep clients from turning thinking off."
        serve.report("thinking-not-disabled", message, unparsed, effect="warns", fix=fix)

    if still := next((reply for reply in off if reply.reasoning.strip() and reply.text), None):
        # Some models have no switch. It is a fault only where the tier relies on one.
        relied_on = serve.tier.thinking_mode == "disabled"
        message = "reasoning came back with thinking turned off"
        serve.report("thinking-not-disabled", message, still, effect=None if relied_on else "warns")
    modes = [True] if unparsed or is_refusal(off[0]) else [True, False]
    note_support(serve, "thinking=off", off[0])
    if still or unparsed:
        serve.supports["thinking=off"] = "ignored"
    await serve.together(
        [
            *(
                expect_schema_held(serve, *plant_order(serve), stream=mode, thinking=mode)
                for mode in modes
            ),
            *(_call(serve, thinking) for thinking in modes),
            *([_stop_string(serve), _unused_stop(serve)] if serve.takes("stop") else []),
        ]
    )
    serve.summarise("reasoning keeps to its field, with a schema and with tools too")


async def _ask(serve: Serve, thinking: bool) -> list[Reply]:
    order = serve.plant.number()
    # Ollama refuses the switch for a model that can't think. So does vLLM over Messages, where a
    # stream has begun by then.
    may_refuse = serve.tier.thinking_mode != "enabled" and not serve.thinks
    # Over Messages, SGLang refuses to turn off a model that always reasons.
    may_lack_switch = not thinking and serve.tier.thinking_mode != "disabled"
    refusals = ["http-error", "error-inside-200"] if may_refuse or may_lack_switch else []
    replies = await serve.both_ways(recall(order), thinking=thinking, tolerate=[*refusals, _LEAK])
    was_refused = replies[0].status != 200 if may_refuse else is_refusal(replies[0])
    for reply in replies:
        if not thinking and _thinks_in_content(serve, reply):
            serve.score(reply, "wrong-answer", contains=order)
            continue
        if leak := dict(serve.scan(reply)).get(_LEAK):
            serve.report(_LEAK, leak, reply)
        if reply.failure and reply.failure.code in refusals and was_refused:
            continue
        serve.score(reply, "wrong-answer", contains=order)
        report_deliberation(serve, reply)
    return replies


def _thinks_in_content(serve: Serve, reply: Reply) -> bool:
    """Return whether a model with no switch thought anyway, after its parser was turned off.

    That is a fault only if the tier relies on the switch. A marker with no thought is always one.
    """
    if not serve.thinks or serve.tier.thinking_mode == "disabled" or reply.reasoning.strip():
        return False
    return len(reply.text.split()) >= _SHORTEST_THOUGHT and _LEAK in dict(serve.scan(reply))


async def _call(serve: Serve, thinking: bool) -> None:
    order = serve.plant.number()
    for reply in await serve.both_ways(find_order(order), tools=[FIND_ORDER], thinking=thinking):
        expect_call(serve, reply, "find_order", {"order_id": order})


async def _stop_string(serve: Serve) -> None:
    """Send a stop string that the reasoning will quote. The scan warns if that ends the reply."""
    await serve.chat(recall(serve.plant.number()), stop=["order number"], thinking=True)


async def _unused_stop(serve: Serve) -> None:
    """Check that a stop string which never occurs does not move the end of a streamed thought."""
    order = serve.plant.number()
    reply = await serve.chat(recall(order), stop=[UNUSED_STOP], stream=True, thinking=True)
    serve.score(reply, "wrong-answer", contains=order)
    await call_beside_stop(serve, thinking=True)
