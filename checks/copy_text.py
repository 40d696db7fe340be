import re
from difflib import SequenceMatcher

from preflight import Reply, Serve, check

from ._tasks import copy_out, parsed, schema_format

_DOUBLED = re.compile(r"\b(\w{2,}) ?\1\b")
_ANSWER_TOKENS = 200
_NEAR_MISS = 0.8


@check("copy")
async def copy_text(serve: Serve) -> None:
    """Code, numbers, spacing and text in other scripts come back exactly."""
    plant = serve.plant
    first, second = plant.words(2)
    texts = {
        "code": (
            f"def count_{first}(rows):\n    return len(rows) + {plant.integer(12, 98)}\n\n"
            f"def count_{second}(rows):\n    return len(rows) - {plant.integer(12, 98)}"
        ),
        "numbers": f"{plant.number()}, -{plant.integer(12, 98)}.0625, 7e-05, 0x1F, 2031-04-09",
        "spacing": f"{first}:  two spaces\n\t{second}: one tab, {plant.integer(12, 98)}",
        "other scripts": f"Größe {plant.integer(12, 98)}, привет, 東京の猫, 𠮷野, 한국어 🦩 end",
    }
    await serve.together(expect_copied(serve, kind, text) for kind, text in texts.items())
    serve.summarise(f"{', '.join(texts)}: all exact, streamed and not")


async def expect_copied(serve: Serve, kind: str, text: str) -> None:
    # A small model may get stuck on a rare character, so here a loop has to face the control too.
    tolerate = [] if text.isascii() else ["repetition"]
    replies = await serve.both_ways(copy_out(text), answer_tokens=_ANSWER_TOKENS, tolerate=tolerate)
    for reply in replies:
        copied = serve.score(reply, contains=text)
        ran_on = tolerate and reply.ok and reply.finish_reason == "length"
        if ran_on and not _is_stuck_within(text, reply.text):
            loops = "repetition" in dict(serve.scan(reply))
            code = "no-stop" if copied and not loops else "repetition"
            serve.report(code, f"{kind}: the copy ran on to the cap: {reply}", reply)
        elif reply.ok and not copied:
            await _explain(serve, f"{kind}: {_first_change(text, reply.text)}", text, reply)


def _is_stuck_within(text: str, copied: str) -> bool:
    """Return whether the copy began correctly, and then looped on pieces of the text."""
    return text[:5] in copied and text not in copied and set(copied[-50:]) <= {*text, "\ufffd"}


async def _explain(serve: Serve, change: str, text: str, reply: Reply) -> None:
    copied = reply.text
    near = SequenceMatcher(None, text, copied[: 2 * len(text)], autojunk=False).ratio() > _NEAR_MISS
    if near and any(match[0] not in text for match in _DOUBLED.finditer(copied)):
        serve.report("token-stutter", change, reply)
        return
    if near and text.isascii() and any(char.isalpha() and not char.isascii() for char in copied):
        serve.report("copy-corrupted", f"{change}, in a script that the text does not use", reply)
        return
    if _lost_every_script(text, copied):
        serve.report("copy-corrupted", f"{change}, and only its Latin letters are left", reply)
        return
    # A grammar leaves the model no choice, so only the serve can change this copy.
    forced = await serve.chat(
        copy_out(text),
        response_format=schema_format({"text": {"type": "string", "enum": [text]}}),
        stream=reply.streamed,
        answer_tokens=2 * _ANSWER_TOKENS,
        tolerate=["http-error", "error-inside-200"],
    )
    answer = parsed(forced.text)
    if isinstance(answer, dict) and answer.get("text") == text:
        message = f"{change}; forced by a schema, the text arrives whole"
        serve.report("model-limit", message, reply, forced)
    elif isinstance(answer, dict) or near:
        message = f"{change}; forced by a schema, it is wrong too: {forced}"
        serve.report("copy-corrupted", message, reply, forced)
    else:
        serve.report("wrong-answer", f"{change}; and a schema could not force it", reply, forced)


def _lost_every_script(text: str, copied: str) -> bool:
    """Detect a wrong encoding. A model that translates the words still keeps the emoji."""
    beyond_latin = {char for char in text if ord(char) > 0xFF}
    has_the_numbers = all(number in copied for number in re.findall(r"\d+", text))
    return bool(beyond_latin) and has_the_numbers and beyond_latin.isdisjoint(copied)


def _first_change(text: str, copied: str) -> str:
    copied = copied[max(0, copied.find(text[:4])) :]
    same = next((i for i, char in enumerate(text) if copied[i : i + 1] != char), 0)
    start, end = max(0, same - 12), same + 20
    return f"{text[start:end]!r} came back as {copied[start:end]!r}"
