"""Send a request as a client wrote it, with the tier's model, key and sampling."""

import re

from ..gate.asker import Asker
from ..generate.parts import CAPS, items_key
from ..send.sample import Sample
from ..send.sender import HangUp
from ..send.target import Target
from ..wire.protocols import PROTOCOLS
from ..wire.reply import Reply
from ..wire.request import Request, Turn
from ..wire.untrusted import Json, as_count, as_dict, dumps

_TOKENS_A_TURN = 10
_LEAST_THINKING = 1024  # Messages takes no smaller budget.
_NOT_PROSE = re.compile(r"[^A-Za-z .]")


class Caller:
    def __init__(self, asker: Asker, target: Target, rate: float) -> None:
        """`rate` is the number of tokens in one character of our prose."""
        self.target, self.rate = target, rate
        # A client's own fields may turn thinking on, whatever the tier's mode is.
        self.thinks = target.thinks
        self._asker = asker.via(target)

    def via(self, target: Target) -> "Caller":
        return Caller(self._asker, target, self.rate)

    def estimate(self, request: Json) -> int:
        """Return a prompt's length in tokens, erring on the high side."""
        asked = self.target.protocol.request(request["body"])
        texts = [turn.text + turn.reasoning + "".join(map(str, turn.calls)) for turn in asked.turns]
        text = "".join(texts) + dumps(asked.tool_definitions)
        prose = len(_NOT_PROSE.sub("", text))
        return round(prose * self.rate) + len(text) - prose + _TOKENS_A_TURN * len(texts)

    def cap(self, prompt_tokens: int, least: int = 0) -> int:
        answer = max(self.target.tier.answer_tokens, least)
        return self.target.token_cap(answer, prompt_tokens, thinks=self.thinks)

    def capped(self, body: Json, cap: int) -> Json:
        """Return the body with this token cap, under the name that the client uses for one."""
        usual = "max_output_tokens" if self.target.api == "responses" else "max_tokens"
        key = next((key for key in CAPS if key in body), usual)
        body = body | {key: max(cap, self.target.protocol.smallest_cap)}
        if as_count(as_dict(body.get("thinking")).get("budget_tokens")):
            body[key] = max(cap, _LEAST_THINKING + 1)
            budget = min(body["thinking"]["budget_tokens"], body[key] - 1)
            body["thinking"] = body["thinking"] | {"budget_tokens": budget}
        return body

    def thinking_off(self) -> Json:
        """Return the fields of this API that turn thinking off."""
        off, usual = (self._usual(thinking) for thinking in (False, None))
        return {key: value for key, value in off.items() if usual.get(key) != value}

    async def send(self, request: Json, hang_up: HangUp | None = None) -> Sample:
        target = self.target
        usual = self._usual(None, target.protocol.request(request["body"]).max_tokens)
        prepared = target.client.prepare_body(usual | request["body"], target.api)
        prepared.url += f"?{request['query']}" if request.get("query") else ""
        own = {name.lower() for name in target.tier.headers}
        headers = request.get("headers", {}).items()
        prepared.client_headers = {name: value for name, value in headers if name not in own}
        sample = await self._asker.send_prepared(prepared, hang_up)
        self.thinks |= bool(sample.reply.reasoning.strip() or sample.reply.reasoning_tokens)
        return sample

    async def ask(self, fields: Json, cap: int) -> Sample:
        """Send a request that is written in chat's fields, in no client's shape."""
        body = PROTOCOLS[self.target.api].body(Request(fields))
        return await self.send({"body": self.capped(body, cap)})

    async def count(self, request: Json) -> Reply:
        """Send a request only to learn the length of its prompt."""
        body = self.capped(request["body"], 1) | {"stream": False}
        body.pop("stream_options", None)
        return (await self.send(request | {"body": body})).reply

    async def show(self, image_url: str | None) -> Reply:
        """Send a user's short message with this image, or with none, for one token."""
        parts: list[Json] = [{"type": "text", "text": "Name the colour."}]
        parts += [{"type": "image_url", "image_url": {"url": image_url}}] if image_url else []
        return (await self.ask({"messages": [Turn("user", parts).message]}, 1)).reply

    def _usual(self, thinking: bool | None, cap: int | None = None) -> Json:
        request = self.target.request(
            [], stream=False, thinking=thinking, fields={"max_tokens": cap}
        )
        body = self.target.protocol.body(request)
        return {key: body[key] for key in body if key not in (items_key(body), "stream", *CAPS)}
