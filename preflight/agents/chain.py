"""A session whose history the serve keeps, by Responses' `previous_response_id`."""

from ..wire.reply import Reply
from ..wire.untrusted import Json
from .caller import Caller
from .history import Loss
from .script import LISTING, TOOL, TOOL_DESCRIPTION, Script, tool_schema
from .session import FEWEST_ROUNDS

_PAGE_CHARACTERS = 700
# A stored turn and one that is sent may be rendered a little differently.
_SLACK_A_TURN = 4


async def play_chain(caller: Caller, script: Script) -> Reply | Loss | None:
    """Return the first link's refusal, or what the chain lost, or None if it is whole."""
    tool = {"type": "function", "name": TOOL, "description": TOOL_DESCRIPTION}
    tools = [tool | {"parameters": tool_schema({})}]
    steps = script.steps([FEWEST_ROUNDS - 2], parallel=True)
    history: list[Json] = []
    replies: list[Reply] = []

    async def send(items: list[Json], **fields: object) -> Reply:
        body = {"input": items, "tools": tools, **fields}
        cap = caller.cap(caller.estimate({"body": body | {"input": history}}))
        return (await caller.send({"body": caller.capped(body, cap)})).reply

    for number, said in enumerate([*(step.instruction for step in steps), LISTING], start=1):
        text = f"{script.code('tool', '')} {script.prose(_PAGE_CHARACTERS)}. {said}"
        calls = replies[-1].calls if replies else []
        new: list[Json] = [
            {"type": "function_call_output", "call_id": call.id, "output": "That page is blank."}
            for call in calls
        ]
        if new and said != LISTING:
            new[-1]["output"] = text
        else:
            new.append({"role": "user", "content": text})
        link = {"previous_response_id": replies[-1].response_id} if replies else {}
        reply = await send(new, store=True, stream=number % 3 == 0, **link)
        if not reply.ok:
            if number > 2 and reply.status in (400, 404) and _is_about_the_link(reply):
                seen = f"link {number} of a chain is refused: {reply}"
                return Loss("previous-response-lost", seen, [reply])
            return reply if number <= 2 else None
        # A call that the cap or the model has spoiled can't be answered, so the chain ends early.
        history, replies = history + new, [*replies, reply]
        if said == LISTING or any(call.arguments is None for call in reply.calls):
            break
        history += _as_sent_back(reply, number)

    whole = await send(history, store=False)
    chained, sent = reply.prompt_tokens, whole.prompt_tokens
    if not (chained and sent) or chained >= sent - _SLACK_A_TURN * len(replies):
        return None
    seen = f"after {len(replies)} links the prompt has {chained:,} tokens"
    seen += f", and the same history sent whole has {sent:,}"
    keeps_any = chained > (replies[0].prompt_tokens or 0) * 1.3
    code = "previous-response-lost" if keeps_any else "previous-response-ignored"
    return Loss(code, seen, [reply, whole])


def _is_about_the_link(reply: Reply) -> bool:
    said = str(reply).lower()
    return reply.status == 404 or any(word in said for word in ("previous", "found", "call"))


def _as_sent_back(reply: Reply, number: int) -> list[Json]:
    """Return a reply's items, without its reasoning, which a serve need not keep."""
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    message = {"type": "message", "id": f"msg_{number}", "status": "completed", "role": "assistant"}
    items: list[Json] = [message | {"content": [part]}] if reply.text else []
    for call in reply.calls:
        written = {"call_id": call.id, "name": call.name, "arguments": call.raw_arguments}
        items.append({"type": "function_call"} | written)
    return items
