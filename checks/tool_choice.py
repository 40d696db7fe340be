from preflight import Serve, check
from preflight_corpora import tool

from ._tasks import FIND_ORDER, find_order, schema_format

_TOOLS = [FIND_ORDER, tool("reserve_stock")]


@check("tool-choice")
async def tool_choice(serve: Serve) -> None:
    """`required`, a named tool and `none` hold against a prompt that pulls the other way."""
    await serve.together(part(serve) for part in (_required, _named, _none, _with_a_schema))
    serve.summarise("required, named and none all held")


async def _required(serve: Serve) -> None:
    prompt = f"My order_id {serve.plant.number()} is fine. Just say hello, and use no tool."
    for reply in await serve.both_ways(prompt, tools=[FIND_ORDER], tool_choice="required"):
        expected = "a call under tool_choice 'required'"
        serve.expect(reply.calls, "tool-choice-ignored", expected=expected, seen=reply)


async def _named(serve: Serve) -> None:
    choice = {"type": "function", "function": {"name": "reserve_stock"}}
    prompt = find_order(serve.plant.number())
    for reply in await serve.both_ways(prompt, tools=_TOOLS, tool_choice=choice):
        held = {call.name for call in reply.calls} == {"reserve_stock"}
        expected = "a call of reserve_stock, which tool_choice names"
        serve.expect(held, "tool-choice-ignored", expected=expected, seen=reply)


async def _none(serve: Serve) -> None:
    prompt = find_order(serve.plant.number())
    for reply in await serve.both_ways(prompt, tools=[FIND_ORDER], tool_choice="none"):
        expected = "no call under tool_choice 'none'"
        serve.expect(not reply.calls, "tool-choice-ignored", expected=expected, seen=reply)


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
