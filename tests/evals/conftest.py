import json
import math
import random
from pathlib import Path

import pytest
from starlette.responses import JSONResponse, Response

from tests.proxies import intercepting


def rewriting_replies(change):
    """`change(request, reply)` edits a whole chat reply in place."""

    def wrap(app):
        async def choose(scope, body):
            async def edited(scope, receive, send):
                messages = []

                async def keep(message):
                    messages.append(message)

                await app(scope, receive, keep)
                reply = json.loads(b"".join(each.get("body", b"") for each in messages))
                if "choices" in reply:
                    change(body, reply)
                await JSONResponse(reply, messages[0]["status"])(scope, receive, send)

            return edited if "chat" in scope["path"] and not body.get("stream") else None

        return intercepting(choose)(app)

    return wrap


def other_weights(spread=0.6, only="", steady=True):
    """Moves the logprobs, though not the text, on the prompts that hold the text `only`."""

    def change(request, reply):
        if only not in json.dumps(request):
            return
        rng = random.Random(json.dumps(request["messages"]) if steady else None)
        for entry in reply["choices"][0].get("logprobs", {}).get("content", ()):
            top = entry["top_logprobs"]
            for each in top[1:]:
                each["logprob"] -= abs(rng.gauss(0, spread))
            total = math.log(sum(math.exp(each["logprob"]) for each in top))
            for each in (entry, *top):
                each["logprob"] -= total

    return rewriting_replies(change)


def _unlucky(request, share):
    return random.Random(json.dumps(request["messages"])).random() < share


def wrong_on(share):
    def change(request, reply):
        if not request.get("logprobs") and _unlucky(request, share):
            reply["choices"][0]["message"] |= {"content": "No <b>idea</b>.", "tool_calls": None}

    return rewriting_replies(change)


def failing_on(share):
    async def handle(scope, body):
        is_sample = "messages" in body and "Say hello" not in json.dumps(body)
        return Response("overloaded", 500) if is_sample and _unlucky(body, share) else None

    return intercepting(handle)


class Mortal:
    """Answers so many chat requests, and then none."""

    def __init__(self, requests):
        self.requests = requests

    def __call__(self, app):
        async def handle(scope, body):
            self.requests -= "chat" in scope["path"]
            return Response("gone", 502) if self.requests < 0 else None

        return intercepting(handle)(app)


class Swappable:
    """A serve whose behaviour can be changed while it runs."""

    def __init__(self, *wrappers):
        self.wrappers = [*wrappers]

    def __call__(self, app):
        async def proxy(scope, receive, send):
            wrapped = app
            for wrap in self.wrappers:
                wrapped = wrap(wrapped)
            await wrapped(scope, receive, send)

        return proxy


def write_rows(name, rows):
    Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return name


def asking(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def sums(count):
    return [
        asking(f"What is {n} + 7?", name=f"sum {n}", expect={"contains": str(n + 7)})
        for n in range(count)
    ]


@pytest.fixture
def compare(cli):
    def run(control, candidate, suites, *flags):
        sides = (getattr(each, "url", each) for each in (control, candidate))
        return cli("compare", *sides, "--json", *(["--suites", suites] if suites else []), *flags)

    return run


@pytest.fixture
def keep(cli):
    """Run an eval into a file."""

    def run(serve, name, suites, samples, *flags):
        wanted = ["--suites", suites, "--samples", samples, "--output", name]
        return cli("eval", "--base-url", serve.url, "--json", *wanted, *flags)

    return run


@pytest.fixture(autouse=True)
def deaths_are_seen_at_once(monkeypatch):
    monkeypatch.setattr("preflight.send.sender._PROBE_GAP_S", 0)


@pytest.fixture
def swap():
    write_rows("c.jsonl", sums(8))
    return Swappable()
