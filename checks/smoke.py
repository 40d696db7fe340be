from preflight import Reply, Serve, check

from ._tasks import ANY_PROMPT, ask_back, is_bare, recall, report_deliberation
from .copy_text import expect_copied
from .roles import expect_history_kept
from .sampling import expect_sampled_answer

# The warm-up request has seven words and marks. Any chat template adds more than one token.
_UNTEMPLATED_TOKENS = 9
# This allows for one letter, and the tokens that a tokenizer puts in front of any text.
_MOST_FOR_A_LETTER = 4
# One number was asked for, and a short sentence around it is usual.
_MOST_WORDS = 12


@check("smoke", apis=ANY_PROMPT)
async def smoke(serve: Serve) -> None:
    """The model is listed, answers, streams, samples, stops, and keeps history and Unicode."""
    listed = ", ".join(serve.model_names) or "no models"
    expected = f"{serve.model!r} in the model list"
    serve.expect(
        serve.model in serve.model_names, "model-not-listed", expected=expected, seen=listed
    )

    if is_bare(serve):
        await _answers(serve)
        await _prompt_stays_bare(serve)
        return
    # It has characters of two, three and four bytes, and combining marks.
    text = f"Größe {serve.plant.integer(12, 98)}, नमस्ते, привет, 東京 🙂"
    await serve.together(
        [_answers(serve), expect_history_kept(serve), expect_copied(serve, "other scripts", text)]
    )
    serve.summarise("answered streamed and not, stopped, and kept history and Unicode")


async def _answers(serve: Serve) -> None:
    orders = [serve.plant.number(), serve.plant.number()]
    replies = await serve.together(
        ask_back(serve, order, stream=stream)
        for order, stream in zip(orders, (False, True), strict=True)
    )
    right = []
    for order, reply in zip(orders, replies, strict=True):
        right.append(bool(serve.score(reply, "wrong-answer", contains=order)))
        if not is_bare(serve):
            report_deliberation(serve, reply)
        stopped = reply.finish_reason != "length" or is_bare(serve)
        right.append(serve.expect(stopped, "no-stop", expected="an end before the cap", seen=reply))

    await _look_for_thought(serve, replies)

    # Most clients sample. If the tier sets a temperature, the answers above have tested it.
    is_greedy_by_default = replies[0].asked.is_greedy and serve.tier.temperature is None
    if all(right) and is_greedy_by_default and not is_bare(serve):
        await expect_sampled_answer(serve)

    tokens = None if is_bare(serve) else serve.identity.template_tokens
    if not all(right) and tokens and tokens <= _UNTEMPLATED_TOKENS:
        message = f"a six-word chat became a prompt of {tokens} tokens, and the answers are wrong"
        serve.report("template-broken", message, *replies)


async def _look_for_thought(serve: Serve, replies: list[Reply]) -> None:
    """Ask for logprobs, where the scan can see if a wordy answer is a thought with no marker."""
    wordy = [reply for reply in replies if len(reply.text.split()) > _MOST_WORDS]
    wordy = [reply for reply in wordy if serve.is_clean(reply) and not reply.reasoning]
    if wordy and serve.api == "chat":
        prompt = recall(serve.plant.number())
        await serve.chat(prompt, logprobs=True, tolerate=["http-error"])


async def _prompt_stays_bare(serve: Serve) -> None:
    reply = await serve.chat("A", max_tokens=1)
    if serve.accept(reply) and (reply.prompt_tokens or 0) > _MOST_FOR_A_LETTER:
        message = f"a prompt of one letter became {reply.prompt_tokens} tokens"
        serve.report("prompt-templated", message, reply)
    serve.summarise("continued a bare prompt, streamed and not")
