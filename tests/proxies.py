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


def with_headers(headers, only):
    """Add `headers` to the replies to chat requests that hold the text `only`."""

    def wrap(app):
        async def choose(scope, body):
            async def tagged(scope, receive, send):
                async def add(message):
                    if "headers" in message:
                        message["headers"] += [(k.encode(), v.encode()) for k, v in headers.items()]
                    await send(message)

                await app(scope, receive, add)

            return tagged if "chat" in scope["path"] and only in json.dumps(body) else None

        return intercepting(choose)(app)

    return wrap


class Cache:
    """A response cache that goes by the prompt. A hit has `headers`; LiteLLM's can be bypassed."""

    def __init__(self, headers):
        self.backend_is_dead = False
        self._headers, self._replies = headers, {}

    def __call__(self, app):
        async def choose(scope, body):
            key = json.dumps([body.get(name) for name in ("model", "messages", "stream")])
            bypassed = "x-litellm-cache-key" in self._headers and body.get("cache", {}).get(
                "no-cache"
            )

            async def keeping(scope, receive, send):
                parts = []

                async def keep(message):
                    parts.append(message.get("body", b""))
                    await send(message)

                await app(scope, receive, keep)
                self._replies[key] = b"".join(parts)

            if "chat" not in scope["path"]:
                return None
            if key in self._replies and not bypassed:
                return Response(self._replies[key], headers=self._headers)
            return Response("down", 500) if self.backend_is_dead else keeping

        return intercepting(choose)(app)


NO_TOKENIZE = without_routes("/tokenize")
NO_COUNTS = rewriting(r'"usage"', '"unused"', under=NO_TOKENIZE)
