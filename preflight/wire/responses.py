"""A reply of the Responses API, read as far as the record and the scan need."""

import math
from time import perf_counter

from ..config.secrets import MASK
from . import untrusted
from .assembly import WITHHELD
from .client import Client, largest_reply
from .reply import Problem, Reply, ToolCall
from .sse import EventReader
from .stand_ins import stand_in
from .untrusted import as_dict, as_dicts, as_text, excerpt

ROUTE = "/responses"


async def send_response(client: Client, reply: Reply) -> None:
    """The caller owns the deadline."""
    reply.sent_at = perf_counter()
    try:
        url, largest = client.base_url + ROUTE, largest_reply(reply.request)
        page = await client.fetch(url, reply.request, timeout=math.inf, largest=largest)
    finally:
        reply.ended_at = perf_counter()
    reply.status, reply.headers, reply.raw = page.status, page.headers, page.text
    reply.failure = page.failure or stand_in(reply)
    events = [as_dict(untrusted.parse(e.data)) for e in EventReader().feed(page.text.encode())]
    finals = [as_dict(event["response"]) for event in events if "response" in event]
    response = finals[-1] if finals else page.json
    if reply.ok and (error := untrusted.error_message(response)):
        reply.failure = Problem("error-inside-200", f"HTTP 200, then: {excerpt(error)!r}")
    reply.finish_reason = as_text(response.get("status"))
    for item in as_dicts(response.get("output")):
        if item.get("type") == "function_call":
            name, arguments = (as_text(item.get(key)) or "" for key in ("name", "arguments"))
            reply.calls.append(ToolCall(name=name, raw_arguments=arguments))
        elif item.get("type") == "message":
            parts = as_dicts(item.get("content"))
            reply.content += "".join(as_text(part.get("text")) or "" for part in parts)
    if finals and MASK in reply.content:
        reply.raw = WITHHELD
