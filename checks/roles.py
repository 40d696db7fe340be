from typing import Any

from preflight import Serve, check
from preflight_corpora import tool

from ._controls import explain_unused_message, is_dropped
from ._tasks import ASK_ORDER

_PLACES = {
    "system": "the system message",
    "user": "an earlier user turn",
    "assistant": "an earlier assistant turn",
}


@check("roles")
async def roles(serve: Serve) -> None:
    """The system message, with tools and without, and earlier turns reach the model."""
    beside_tools = _recalled(serve, "system", [tool("list_depots")])
    await serve.together([*(_recalled(serve, role) for role in _PLACES), beside_tools])
    serve.summarise("system, user and assistant messages all reach the model")


async def expect_history_kept(serve: Serve) -> None:
    """Ask in one request for a value from the system message and from two earlier turns."""
    depot, order, tracking = (serve.plant.number() for _ in _PLACES)
    asks = "What is the depot number? What is the order number? What is the tracking number?"
    turns: list[tuple[str, object]] = [
        ("system", f"The depot number is {depot}."),
        # Many clients send text as parts, which some templates drop or refuse.
        ("user", [{"type": "text", "text": f"The order number is {order}."}]),
        ("assistant", f"Noted. The tracking number is {tracking}."),
        ("user", "Thank you."),
        ("assistant", "You are welcome."),
        ("user", f"Question: {asks} Reply with ONLY the numbers."),
    ]
    reply = await serve.chat([{"role": role, "content": text} for role, text in turns])
    if not serve.accept(reply, f"{depot}, {order} and {tracking}"):
        return
    for index, (role, value) in enumerate(zip(_PLACES, (depot, order, tracking), strict=True)):
        if value in reply.text or not serve.is_clean(reply):
            continue
        missed = f"{value} in {_PLACES[role]} did not come back: {reply}"
        if await is_dropped(serve, reply, index, _dropped_code(role), missed):
            serve.score(reply, contains=value)
        else:
            await _recalled(serve, role)  # Three questions at once may be too many for the model.


def _dropped_code(role: str) -> str:
    return "system-dropped" if role == "system" else "history-dropped"


async def _recalled(serve: Serve, role: str, tools: list[dict[str, Any]] | None = None) -> None:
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
        index = [who for who, _ in earlier].index(role)
        what = _PLACES[role] + (", beside tools," if tools else "")
        await explain_unused_message(
            serve, reply, index, order, dropped=_dropped_code(role), what=what
        )
        return
