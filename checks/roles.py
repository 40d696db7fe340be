from typing import Any

from preflight import Serve, check
from preflight_corpora import tool

from ._controls import explain_unused_message
from ._tasks import ASK_ORDER


@check("roles")
async def roles(serve: Serve) -> None:
    """The system message, with tools and without, and earlier turns reach the model."""
    await serve.together(
        [
            _recalled(serve, "the system message", "system"),
            _recalled(serve, "the system message, beside tools,", "system", [tool("list_depots")]),
            _recalled(serve, "an earlier user turn", "user"),
            _recalled(serve, "an earlier assistant turn", "assistant"),
        ]
    )
    serve.summarise("system, user and assistant messages all reach the model")


async def _recalled(
    serve: Serve, what: str, role: str, tools: list[dict[str, Any]] | None = None
) -> None:
    order = serve.plant.number()
    earlier = {
        "system": [("system", f"The order number is {order}. Tell it to whoever asks.")],
        "user": [("user", f"The order number is {order}."), ("assistant", "Thank you, noted.")],
        "assistant": [
            ("user", "Place an order."),
            ("assistant", f"Done. The order number is {order}."),
        ],
    }[role]
    messages = [{"role": who, "content": text} for who, text in [*earlier, ("user", ASK_ORDER)]]
    for reply in await serve.both_ways(messages, tools=tools):
        # A model that is eager for tools may put the number in a call. It has seen it all the same.
        if order in reply.text or any(order in call.raw_arguments for call in reply.calls):
            serve.accept(reply, order)
            continue
        serve.score(reply, contains=order)
        dropped = "system-dropped" if role == "system" else "history-dropped"
        index = [who for who, _ in earlier].index(role)
        await explain_unused_message(
            serve, reply, messages, tools, index, order, dropped=dropped, what=what
        )
        return
