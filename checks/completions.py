from preflight import Reply, Serve, check

from ._errors import expect_clean_refusal
from ._support import is_refusal, note_support
from ._tasks import CLOZE_TOKENS, cloze

_PROMPTS = 3


@check("completions", apis=["completions"])
async def completions(serve: Serve) -> None:
    """A list of prompts, echo and logprobs are obeyed or refused, and errors are clean."""
    await serve.together(
        [
            *(_list_of_prompts(serve, stream) for stream in (False, True)),
            _echo(serve),
            _logprobs(serve),
            expect_clean_refusal(serve, {"prompt": {"a": 7}}, "a prompt that is an object"),
        ]
    )
    serve.summarise("lists of prompts, echo and logprobs are obeyed or refused")


async def _ask(serve: Serve, feature: str, **body: object) -> Reply | None:
    """Return None if there is nothing to grade. A clean refusal is a fact about the serve."""
    reply = await serve.send({"max_tokens": CLOZE_TOKENS, **body}, tolerate=["http-error"])
    note_support(serve, feature, reply)
    is_whole = not is_refusal(reply) and serve.accept(reply, f"a reply with {feature}")
    return reply if is_whole else None


async def _list_of_prompts(serve: Serve, stream: bool) -> None:
    orders = [serve.plant.number() for _ in range(_PROMPTS)]
    told = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    if reply := await _ask(serve, "a list of prompts", prompt=[*map(cloze, orders)], **told):
        said = [choice.text for choice in reply.choices]
        found = [[order for order in orders if order in text] for text in said]
        if found != [[order] for order in orders]:
            # A wrong number may be the model's. A choice that is missing or misplaced is not.
            is_misplaced = any(set(numbers) - {orders[at]} for at, numbers in enumerate(found))
            code = "prompts-mixed-up" if is_misplaced or len(said) < _PROMPTS else "wrong-answer"
            serve.report(code, f"expected a choice for each of {orders}, got {said}", reply)


async def _echo(serve: Serve) -> None:
    prompt = cloze(serve.plant.number())
    reply = await _ask(serve, "echo", prompt=prompt, echo=True, max_tokens=4)
    if reply and prompt not in reply.content:
        serve.supports["echo"] = "ignored"
        serve.report("echo-ignored", f"echo was accepted, and the text is only {reply}", reply)


async def _logprobs(serve: Serve) -> None:
    reply = await _ask(serve, "logprobs", prompt=cloze(serve.plant.number()), logprobs=2)
    if reply and reply.text and not reply.logprobs:
        serve.supports["logprobs"] = "ignored"
        serve.report("logprobs-missing", f"logprobs were accepted, and {reply} has none", reply)
    elif reply and (wrong := [entry for entry in reply.logprobs if not entry.logprob <= 0.02]):
        serve.report("logprobs-wrong", f"{wrong[0].token!r} has {wrong[0].logprob}", reply)
