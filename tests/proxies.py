"""Wrappers that make the simulator look like other serves."""

import json
import re

from starlette.responses import Response


def without_routes(*paths):
    def wrap(app):
        async def proxy(scope, receive, send):
            chosen = Response(status_code=404) if scope["path"] in paths else app
            await chosen(scope, receive, send)

        return proxy

    return wrap


def rewriting(pattern, replacement, under=lambda app: app):
    """Apply a regular expression to every piece of every reply."""

    def wrap(app):
        inner = under(app)

        async def proxy(scope, receive, send):
            async def rewrite(message):
                if "headers" in message:
                    message["headers"] = [
                        h for h in message["headers"] if h[0] != b"content-length"
                    ]
                else:
                    message["body"] = re.sub(
                        pattern, replacement, message["body"].decode()
                    ).encode()
                await send(message)

            await inner(scope, receive, rewrite)

        return proxy

    return wrap


def intercepting(handle):
    """`handle(scope, body)` may change a JSON request in place, or return a response for it."""

    def wrap(app):
        async def proxy(scope, receive, send):
            raw, more = b"", True
            while more:
                message = await receive()
                raw, more = raw + message.get("body", b""), message.get("more_body")
            body = json.loads(raw or "{}")
            chosen = await handle(scope, body) or app
            pending = [{"type": "http.request", "body": json.dumps(body).encode()}]

            async def replay():
                return pending.pop() if pending else await receive()

            await chosen(scope, replay, send)

        return proxy

    return wrap


NO_TOKENIZE = without_routes("/tokenize")
NO_COUNTS = rewriting(r'"usage"', '"unused"', under=NO_TOKENIZE)
