"""What token counts can show of a prompt, where they can be trusted."""

from typing import Any

from preflight import Reply, Serve, Sized

_PROBE_TOKENS = 400
# A template may print the time, which moves a count a little.
_SLACK = 8
PARSER_ERRORS = ("error-inside-200", "http-error")
# A parser may cause these when the token cap cuts a call short.
HALF_A_CALL = ("tool-arguments-invalid", "tool-markup-leak", "tool-finish-wrong", *PARSER_ERRORS)


async def ask_for_count(serve: Serve, prompt: Any, **fields: Any) -> Reply:
    """Ask for one token. Responses allows no fewer than 16, which may end inside a call."""
    tolerate = HALF_A_CALL if fields.get("tools") else ()
    return await serve.chat(prompt, max_tokens=1, tolerate=tolerate, **fields)


async def counts_hold(serve: Serve) -> bool:
    """Check that counts can be trusted, since some serves leave cached tokens out of them."""
    prompt = (await serve.filler(_PROBE_TOKENS)).text
    replies = [await serve.chat(prompt, max_tokens=1) for _ in range(2)]
    cold, warm = (reply.prompt_tokens for reply in replies)
    if not cold or not warm or warm >= cold - _SLACK:
        return True
    serve.report(
        "usage-wrong", f"one prompt counts as {cold} tokens cold and {warm} warm", *replies
    )
    return False


async def expect_whole(serve: Serve, prompt: Sized, reply: Reply) -> bool:
    """Fail silent truncation, even where the answer is right."""
    if not prompt.was_cut(reply):
        return True
    about = "" if prompt.method == "tokenize" else "about "
    counted = f"the serve counted {reply.prompt_tokens:,} of {about}{prompt.tokens:,}"
    if await counts_hold(serve):
        serve.report("context-truncated", f"{counted} prompt tokens sent, and answered 200", reply)
    else:
        serve.report("depth-unproven", f"{counted} prompt tokens, and its counts are wrong", reply)
    return False
