from preflight import Reply, Serve, check
from preflight_corpora import tool

from ._tasks import FIND_ORDER, find_order, schema_format

_TOOLS = [FIND_ORDER, tool("reserve_stock")]


@check("tool-choice")
async def tool_choice(serve: Serve) -> None:
    """`required`, a named tool and `none` hold against a prompt that pulls the other way."""
    choices = {"required": _required, "named": _named, "none": _none}
    *held, _ = await serve.together(part(serve) for part in (*choices.values(), _with_a_schema))
    if ignored := [name for name, holds in zip(choices, held, strict=True) if not holds]:
        serve.detail = f"not held: {', '.join(ignored)}"
    serve.summarise("required, named and none all held")


async def _required(serve: Serve) -> bool:
    prompt = f"My order_id {serve.plant.number()} is fine. Just say hello, and use no tool."
    replies = await serve.both_ways(prompt, tools=[FIND_ORDER], tool_choice="required")
    return _held(serve, "required", replies, {"find_order"}, "a call under tool_choice 'required'")


async def _named(serve: Serve) -> bool:
    choice = {"type": "function", "function": {"name": "reserve_stock"}}
    prompt = find_order(serve.plant.number())
    replies = await serve.both_ways(prompt, tools=_TOOLS, tool_choice=choice)
    return _held(
        serve, "named", replies, {"reserve_stock"}, "the call that tool_choice names, reserve_stock"
    )


async def _none(serve: Serve) -> bool:
    prompt = find_order(serve.plant.number())
    replies = await serve.both_ways(prompt, tools=[FIND_ORDER], tool_choice="none")
    return _held(serve, "none", replies, set(), "no call under tool_choice 'none'")


def _held(serve: Serve, choice: str, replies: list[Reply], names: set[str], expected: str) -> bool:
    """Report each tool choice separately, since engines obey some and not others."""
    held, whole = True, [*filter(serve.accept, replies)]
    for reply in whole:
        obeyed = {call.name for call in reply.calls} == names
        held &= serve.expect(
            obeyed, "tool-choice-ignored", expected=expected, seen=reply, about=expected
        )
    if not held or whole == replies:
        serve.supports[f"tool-choice={choice}"] = "yes" if held else "ignored"
    return held


async def _with_a_schema(serve: Serve) -> None:
    prompt = find_order(serve.plant.number())
    response_format = schema_format({"status": {"type": "string", "enum": ["found", "missing"]}})
    # Some engines refuse the pair outright, which comes to the same thing for a client.
    free, bound = await serve.together(
        [
            serve.chat(prompt, tools=[FIND_ORDER]),
            serve.chat(
                prompt, tools=[FIND_ORDER], response_format=response_format, tolerate=["http-error"]
            ),
        ]
    )
    if free.calls and not bound.calls:
        serve.report("schema-suppresses-tools", f"with a schema, the call became {bound}", bound)
