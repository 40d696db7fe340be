import re
from typing import Any

from preflight import Reply, Serve, check

from ._pictures import Picture
from ._support import note_support

_ONE = "What number is written in the picture? Reply with ONLY the number."
_TWO = "What numbers are written in the two pictures? Give them in order."
_AT_ONCE = 4
# No model spends fewer tokens on an image, and a placeholder for a missing one takes fewer.
_FEWEST_TOKENS = 16
_REFUSALS = ("http-error", "template-broken")
# llama.cpp refuses with HTTP 500.
_ABOUT_PICTURES = re.compile(r"image|vision|multi-?modal|mmproj|content.{0,12}type", re.IGNORECASE)


@check("vision")
async def vision(serve: Serve) -> None:
    """Numbers that are drawn into pictures come back: alone, in pairs, in turns and at once."""
    await Viewing(serve).run()


class Viewing:
    def __init__(self, serve: Serve) -> None:
        self._serve = serve
        self._drawn: list[Picture] = []
        # Under `all`, nobody has said that the model can see.
        self._is_promised = any(name.partition("@")[0] == "vision" for name in serve.tier.checks)

    async def run(self) -> None:
        serve, picture = self._serve, self._draw()
        first = await serve.chat([_user(picture, _ONE)], tolerate=_REFUSALS)
        if _is_refused(first):
            serve.supports["images"] = "refused"
            if not self._is_promised:
                serve.skip("the serve takes no images")
            serve.report("images-refused", str(first), first)
            return
        if not await self._reads(picture, first, "a PNG", is_first=True):
            return
        serve.supports["images"] = "yes"
        if await self._at_once() and await self._in_other_formats():
            await self._two(picture, first)
        serve.summarise(f"numbers in {len(self._drawn)} images were asked for")

    def _draw(self, format: str = "png") -> Picture:
        while True:
            picture = Picture(self._serve.plant.number()[:5], format)
            if not any(drawn.places_in(picture.number) for drawn in self._drawn):
                self._drawn.append(picture)
                return picture

    async def _at_once(self) -> bool:
        """The text comes first, so that all have one prefix and the same tokens after it."""
        serve, pictures = self._serve, [self._draw() for _ in range(_AT_ONCE)]
        replies = await serve.together(
            serve.chat([_user(_ONE, sent_picture)], stream=index % 2 == 1)
            for index, sent_picture in enumerate(pictures)
        )
        for picture, reply in zip(pictures, replies, strict=True):
            if not await self._reads(picture, reply, f"one of {_AT_ONCE} under the same text"):
                return False
        return True

    async def _in_other_formats(self) -> bool:
        serve = self._serve
        for format in ("jpeg", "webp", "gif"):
            picture, feature = self._draw(format), f"images as {format}"
            reply = await serve.chat([_user(picture, _ONE)], tolerate=_REFUSALS)
            if _is_refused(reply):
                serve.supports[feature] = "refused"
                # Stock llama.cpp reads no WebP. Every camera writes JPEG.
                if format == "jpeg":
                    serve.report("images-refused", f"a JPEG: {reply}", reply)
            elif await self._reads(picture, reply, f"a {format.upper()}"):
                serve.supports[feature] = "yes"
            else:
                serve.supports[feature] = "broken"
                return False
        return True

    async def _two(self, known: Picture, single: Reply) -> None:
        serve, one, other = self._serve, self._draw(), self._draw()
        reply = await serve.chat([_user(one, other, _TWO)], tolerate=_REFUSALS)
        if _is_refused(reply):
            serve.supports["two images"] = "refused"
            return
        note_support(serve, "two images", reply)
        if not serve.accept(reply, f"{one.number} and then {other.number}"):
            return
        if _order_in(reply, one, other) != [0, 1]:
            await self._explain_pair(one, other, reply)
        if serve.is_clean(reply):
            later = self._draw()
            turns = [_user(known, _ONE), single.message, _user(later, _ONE)]
            await self._reads(later, await serve.chat(turns), "an image in a second turn")

    async def _explain_pair(self, one: Picture, other: Picture, reply: Reply) -> None:
        """Swap the two images to rule out chance, since small models name only one of two."""
        serve = self._serve
        swapped = await serve.chat([_user(other, one, _TWO)])
        if not serve.accept(swapped, f"{other.number} and then {one.number}"):
            return
        orders = [_order_in(reply, one, other), _order_in(swapped, other, one)]
        seen = f"for {one.number} and {other.number} it said {reply}, and swapped {swapped}"
        added, fewer = await self._tokens_of_last_picture(reply)
        if added is not None and added < _FEWEST_TOKENS:
            code, seen = "image-dropped", f"{seen}; a second image adds {added} tokens"
        elif orders == [[1, 0], [1, 0]]:
            code = "images-reordered"
        elif orders[0] == orders[1] in ([0, 0], [1, 1]):
            code = "image-crossed"
        else:
            code = "model-limit" if added is None else "image-pair-unread"
        if code != "image-pair-unread":
            serve.supports["two images"] = "broken"
        serve.report(code, seen, reply, swapped, fewer)

    async def _reads(
        self, picture: Picture, reply: Reply, what: str, *, is_first: bool = False
    ) -> bool:
        serve = self._serve
        if not serve.accept(reply, picture.number) or picture.is_in(reply):
            return reply.ok
        seen = f"for {what} of {picture.number} it said {reply}"
        added, fewer = await self._tokens_of_last_picture(reply)
        if added is not None and added < _FEWEST_TOKENS:
            seen += f", and the image adds {added} tokens to the prompt"
            if is_first:
                serve.supports["images"] = "ignored"
                if not self._is_promised:
                    serve.skip(f"the serve ignores images: {seen}")
            serve.report("image-dropped", seen, reply, fewer)
        elif any(drawn.is_in(reply) for drawn in self._drawn):
            serve.report("image-crossed", f"{seen}, which is that of another image", reply)
        elif is_first and added is None and not self._is_promised:
            serve.skip(f"nothing shows that the serve takes images: {seen}")
        else:
            serve.report("image-unread", seen, reply, fewer)
        return False

    async def _tokens_of_last_picture(self, reply: Reply) -> tuple[int | None, Reply]:
        """Return the tokens that the last image added, and the control request without it."""
        *earlier, last = reply.asked.fields["messages"]
        parts = list(last["content"])
        parts.remove([part for part in parts if part["type"] == "image_url"][-1])
        fewer = await self._serve.chat([*earlier, last | {"content": parts}], max_tokens=1)
        if not (reply.prompt_tokens and fewer.prompt_tokens):
            return None, fewer
        return reply.prompt_tokens - fewer.prompt_tokens, fewer


def _user(*parts: Picture | str) -> dict[str, Any]:
    content = [{"type": "text", "text": p} if isinstance(p, str) else p.part for p in parts]
    return {"role": "user", "content": content}


def _order_in(reply: Reply, *pictures: Picture) -> list[int]:
    """Return the image indices of the first two numbers that the reply names."""
    named = sorted(
        (at, i) for i, picture in enumerate(pictures) for at in picture.places_in(reply.text)
    )
    return [index for _, index in named[:2]]


def _is_refused(reply: Reply) -> bool:
    if reply.failure is None or reply.failure.code not in _REFUSALS:
        return False
    return 400 <= (reply.status or 0) < 500 or bool(_ABOUT_PICTURES.search(reply.failure.message))
