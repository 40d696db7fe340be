"""Write the request bodies of a load before the clock starts."""

import math
import random
import secrets
from dataclasses import dataclass
from functools import partial

import orjson

from ..prompts.plant import Filler
from ..prompts.sizer import Method, PromptSizer
from ..send.sender import Sender
from ..send.target import Target
from ..wire.request import Request, Turn
from .workload import Shape

_PLACE, _NUMBER = "@prose@", "@number@"
_SPARE_CHARACTERS = 200_000
# A request of embeddings or rerank is a list of passages, which grow once there are this many.
_PASSAGE_TOKENS, _MOST_PASSAGES = 100, 32


@dataclass(frozen=True)
class Body:
    """A body is kept as pieces of shared text, so that many long prompts take little memory."""

    shape: Shape
    request: Request
    pieces: tuple[bytes | memoryview, ...]
    sized_by: Method | None

    def encoded(self) -> bytes:
        return b"".join(self.pieces)


async def write_bodies(target: Target, shapes: list[Shape]) -> list[Body]:
    """Write the bodies. Random text follows each shared prefix, so no cache holds more than it.

    The prose is never drawn from the run's seed: a repeated seed would find it cached.
    """
    rng, sizer = random.Random(secrets.randbits(64)), PromptSizer(Sender(target))
    sample = await sizer.filler(Filler(rng), 100_000)
    characters = len(sample.text) / sample.tokens
    if not target.protocol.generates:
        return _write_lists(target, shapes, characters, rng)
    task = _task_with_a_number if shapes[0].number else _task
    bare = await sizer.fit(Filler(rng), 0, partial(task, tokens=1), partial(_request, target, 1))

    def prose(tokens: int, spare: int = 0) -> memoryview:
        return memoryview(orjson.dumps(Filler(rng).take(round(tokens * characters) + spare))[1:-1])

    shared = prose(max(shape.shared_tokens for shape in shapes))
    longest = max(shape.prompt_tokens - shape.shared_tokens for shape in shapes)
    own = prose(longest, _SPARE_CHARACTERS)
    frames: dict[int, tuple[Request, list[bytes]]] = {}
    bodies = []
    for shape in shapes:
        if (cap := shape.output_tokens) not in frames:
            request = _request(target, cap, task(_PLACE, cap))
            frames[cap] = request, _around_the_prose(target, request)
        request, (head, tail) = frames[cap]
        if shape.number:
            tail = tail.replace(_NUMBER.encode(), shape.number.encode())
        room = max(0, shape.prompt_tokens - bare.tokens)
        common = round(min(shape.shared_tokens, room) * characters)
        rest = round(room * characters) - common
        start = rng.randrange(_SPARE_CHARACTERS // 2)
        pieces = (head, shared[:common], _random_word(rng), own[start : start + rest], tail)
        bodies.append(Body(shape, request, pieces, sample.method))
    return bodies


def _write_lists(
    target: Target, shapes: list[Shape], characters: float, rng: random.Random
) -> list[Body]:
    """Write lists of unrelated passages. `characters` is the length of one token."""
    request = target.short_request(_PLACE)
    head, tail = _around_the_prose(target, request)
    longest = round(max(shape.prompt_tokens for shape in shapes) * characters)
    prose = memoryview(orjson.dumps(Filler(rng).take(longest + _SPARE_CHARACTERS))[1:-1])
    bodies = []
    for shape in shapes:
        count = min(math.ceil(shape.prompt_tokens / _PASSAGE_TOKENS), _MOST_PASSAGES)
        size = round(shape.prompt_tokens * characters / count)
        pieces: list[bytes | memoryview] = []
        for start in rng.sample(range(_SPARE_CHARACTERS // 2), count):
            pieces += [b'","', _random_word(rng), prose[start : start + size]]
        # The reply is read against a request of as many inputs.
        listed = request.with_turns([Turn("user", _PLACE)] * count)
        bodies.append(Body(shape, listed, (head, *pieces[1:], tail), None))
    return bodies


def _around_the_prose(target: Target, request: Request) -> list[bytes]:
    return orjson.dumps(target.prepare(request).request).split(_PLACE.encode(), 1)


def _random_word(rng: random.Random) -> bytes:
    return f" {''.join(rng.choices('bcdfghjklmnpqrstvwxz', k=10))} ".encode()


def _task(prose: str, tokens: int) -> str:
    # Where an engine can't be told to run to the cap, counting keeps the model going.
    return f"{prose}\n\nCount from 1 to {max(tokens, 100)}."


def _task_with_a_number(prose: str, tokens: int) -> str:
    return (
        f"{prose}\n\nThe order number is {_NUMBER}.\n\nQuestion: What is the order number? "
        f"Reply with the number first. After it, count from 1 to {max(tokens, 100)}."
    )


def _request(target: Target, cap: int, prompt: str) -> Request:
    messages = [Turn("user", prompt).message]
    fields = {"max_tokens": cap} | target.engine.run_to_cap
    return target.request(messages, stream=True, fields=fields)
