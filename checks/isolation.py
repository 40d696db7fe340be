from typing import Annotated

from pydantic import BaseModel, Field

from preflight import Reply, Serve, check

from ._tasks import ANY_PROMPT, FIND_ORDER, ask_back

_MOST_CALLS = 8
# `tools` judges how well the model calls. Here its calls are only there to be mixed up.
_SLIPS = ("tool-name-unknown", "tool-markup-leak", "tool-arguments-invalid")
_NO_TOOLS = ("tool-parser-missing", "tool-call-in-reasoning", "http-error", "error-inside-200")


class Options(BaseModel):
    # CUDA graphs and attention kernels differ by batch size, so odd and small widths matter.
    widths: list[Annotated[int, Field(ge=2, le=1024)]] = Field([2, 3, 5, 8, 16, 32], min_length=1)


@check("isolation", exclusive=True, heavy=True, apis=ANY_PROMPT)
async def isolation(serve: Serve, options: Options) -> None:
    """At several batch widths, no reply holds another request's marker, call, or garbage."""
    calls = min(max(options.widths), _MOST_CALLS)
    for width in options.widths:
        orders = [serve.plant.number() for _ in range(width)]
        replies = await serve.together(
            ask_back(serve, order, stream=index % 2 == 1) for index, order in enumerate(orders)
        )
        wrong = [
            (order, reply)
            for order, reply in zip(orders, replies, strict=True)
            if not (serve.score(reply, contains=order) and serve.is_clean(reply))
        ]
        if not all(reply.ok for reply in replies):
            return
        if not wrong:
            continue
        order, reply = wrong[0]
        alone = await ask_back(serve, order, stream=reply.streamed)
        message = f"{len(wrong)} of {width} at once went wrong; for {order} it said {reply}"
        if order in alone.text and serve.is_clean(alone):
            serve.report("batch-corrupts", f"{message}, and alone it is right", reply, alone)
            # Crossed streams look the same, and only the calls distinguish them.
            await _calls_at_once(serve, calls)
            return
        if order not in alone.text:
            serve.report("model-limit", f"{message}, and alone it is wrong too", reply, alone)
    clean = f"clean at widths {', '.join(map(str, options.widths))}"
    if await _calls_at_once(serve, calls):
        clean += f", and in {calls} streamed calls at once"
    serve.summarise(clean)


async def _calls_at_once(serve: Serve, width: int) -> bool:
    """Return False, after one request at most, if the serve makes no calls."""
    if not (serve.takes("tools") and (await _call(serve, _NO_TOOLS)).calls):
        return False
    for reply in await serve.together(_call(serve) for _ in range(width)):
        serve.accept(reply, "no part of another request's call")
    return True


async def _call(serve: Serve, refusals: tuple[str, ...] = ()) -> Reply:
    """The marker is in the tool's name, which a stream sends whole in the call's first event."""
    name = f"find_order_{serve.plant.number()}"
    return await serve.chat(
        f"Call {name} with order_id {serve.plant.number()}.",
        tools=[FIND_ORDER | {"function": FIND_ORDER["function"] | {"name": name}}],
        stream=True,
        max_tokens=serve.answer_room,
        tolerate=(*_SLIPS, *refusals),
    )
