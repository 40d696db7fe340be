"""Give a real client a task on a serve, and put the verdict of `agent` beside what it did."""

import json
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import httpx
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import StreamingResponse

from preflight import run_gate
from preflight.sim.server import listening

from .programs import reading, run_client

_TALLY = "40721"
# A client retries an error for minutes, and a small model may never stop calling.
_MOST_ERRORS, _MOST_REQUESTS, _MOST_SECONDS = 3, 8, 1800


@dataclass
class Outcome:
    # This is "finished", "refused" if the serve gave an error, or "unfinished" if it gave none.
    ending: str
    detail: str


def do_task(client, url, model):
    """The task takes two tool rounds: a file names a second one, which holds the answer."""
    statuses, errors, give_up = [], [], time.monotonic() + _MOST_SECONDS

    async def tap(scope, receive, send):
        request, upstream = (
            Request(scope, receive),
            httpx.AsyncClient(trust_env=False, timeout=None),
        )
        target = httpx.URL(url).copy_with(path=scope["path"], query=scope["query_string"] or None)
        headers = [
            pair for pair in scope["headers"] if pair[0] not in (b"host", b"accept-encoding")
        ]
        body = await request.body()
        sent = upstream.build_request(request.method, target, headers=headers, content=body)
        reply = await upstream.send(sent, stream=True)
        if b'"tools"' in body:
            statuses.append(reply.status_code)
            if reply.is_error:
                errors.append(f"HTTP {reply.status_code}: {(await reply.aread()).decode()[:300]}")
        kind, close = reply.headers.get("content-type"), BackgroundTask(upstream.aclose)
        response = StreamingResponse(reply.aiter_bytes(), reply.status_code, None, kind, close)
        await response(scope, receive, send)

    def should_stop():
        is_late = time.monotonic() > give_up
        return len(errors) >= _MOST_ERRORS or len(statuses) > _MOST_REQUESTS or is_late

    with tempfile.TemporaryDirectory() as folder, listening(tap) as tapped:
        (work := Path(folder, "work")).mkdir()

        def instruction(name):
            tool, arguments = reading(client, work / name)
            return f"Next, call {tool} with {json.dumps(arguments)}."

        (work / "a.txt").write_text(f"{instruction('b.txt')}\n")
        (work / "b.txt").write_text(f"The tally is {_TALLY}.\n")
        prompt = f"Do what each file says, until one gives the tally. {instruction('a.txt')}"
        ending = run_client(client, tapped, model, work, [prompt], should_stop)
    if ending.exit == 0 and _TALLY in ending.answer:
        return Outcome("finished", f"{len(statuses)} requests")
    if errors:
        return Outcome("refused", errors[-1])
    said = (ending.answer or ending.log)[-300:]
    return Outcome("unfinished", f"{len(statuses)} requests, exit {ending.exit}: {said!r}")


def gate_for(client, url, model, **settings):
    """Return the result of `agent`, with the shortest session that it plays for a named client."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"needle_ctx": 1024, "answer_tokens": 64, "deadline": "3h"} | settings
        gate = partial(run_gate, base_url=url, model=model, evidence_dir=folder, seed=1)
        return anyio.run(partial(gate, checks="agent", clients=[client], **settings)).results[0]
