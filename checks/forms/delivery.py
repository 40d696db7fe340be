"""Check that all output reaches the client, and that equivalent requests make one prompt."""

import re
from dataclasses import replace
from statistics import median

from preflight import Reply

from .dimensions import DEFAULT_FORM, DIMENSIONS, Form
from .sender import FormSample, FormSender

# Each match is roughly one token, on any tokenizer.
_PIECES = re.compile(r"[A-Za-z]{1,7}|\S")
# This allows for trimmed white space, an end token, and other ways to tokenize the same text.
_UNEXPLAINED_TOKENS = 8
# A sampled thought may count this much shorter as a prompt, where its text is split the usual way.
_RESPLIT_SHARE = 0.01
_MOST_MEASURED = 3
_QUOTED = 300
_TAG = re.compile(r"</?[\w|:]{1,30}>")


async def compare_twins(sender: FormSender, sample: FormSample, twin: FormSample) -> None:
    serve, one, other = sender.serve, sample.reply, twin.reply
    if not (one.ok and other.ok):
        return
    # An engine may put a line break between parts.
    slack = 2 + (0 if sample.form.is_("content", "string") else len(sample.rendered.parts))
    if (
        one.prompt_tokens
        and other.prompt_tokens
        and not sender.counts_are_wrong
        and abs(one.prompt_tokens - other.prompt_tokens) > slack
    ):
        spelling = DEFAULT_FORM.with_(
            *(value for value in sample.form.non_default if value.equivalent)
        )
        counts = f"{one.prompt_tokens} tokens with {spelling}, and else {other.prompt_tokens}"
        serve.report("form-changes-prompt", f"one prompt counts as {counts}", one, other)

    if "length" in (one.finish_reason, other.finish_reason) or len(one.choices) > 1:
        return
    if not (one.output_tokens and other.output_tokens):
        return
    less, more = sorted((one, other), key=lambda reply: len(_delivered(reply)))
    if one.output_tokens == other.output_tokens and _is_part_of(_delivered(less), _delivered(more)):
        written = f"of {one.output_tokens} tokens"
        if unsent := len(more.reasoning.strip()) - len(less.reasoning.strip()):
            written += f", with reasoning that differs by {abs(unsent)} characters"
    else:
        less, more = sorted((one, other), key=lambda reply: len(_answer(reply)))
        if not await _lost_after_thought(sender, less, more):
            return
        written = "of equally many tokens after the thought"
    modes = ["streamed" if reply.streamed else "unstreamed" for reply in (less, more)]
    code = "tool-call-lost" if len(less.calls) < len(more.calls) else "output-lost"
    serve.accept(less, "all that the other mode delivers")
    serve.report(code, f"{written}, {less} came {modes[0]}, and {more} {modes[1]}", less, more)


async def _lost_after_thought(sender: FormSender, less: Reply, more: Reply) -> bool:
    """Subtract each thought's tokens from its reply's total, since thoughts differ in length."""
    if not (less.reasoning and more.reasoning) or sender.counts_are_wrong or sender.budget < 2:
        return False
    missing = _answer_pieces(more) - _answer_pieces(less)
    if missing <= _UNEXPLAINED_TOKENS or not _is_part_of(_answer(less), _answer(more)):
        return False
    sender.budget -= 2
    shorter, longer = await _count(sender, less.reasoning.strip(), more.reasoning.strip())
    if not (shorter and longer):
        return False
    return abs((_generated(less) - shorter) - (_generated(more) - longer)) <= 2


async def _count(sender: FormSender, *texts: str) -> list[int | None]:
    """Have the serve's own tokenizer count each text, as a prompt."""
    serve = sender.serve
    echoes = await serve.together(serve.chat(f"Text: {text}", max_tokens=1) for text in texts)
    return [echo.prompt_tokens for echo in echoes]


async def account_for_tokens(sender: FormSender, asked: list[FormSample]) -> None:
    """Compare each reply with a similar one, since a call's markup is counted but not delivered."""
    whole = [
        sample
        for sample in asked
        if sample.reply.ok
        and sample.reply.output_tokens
        and sample.reply.finish_reason != "length"
        and len(sample.reply.choices) == 1
        # An engine may obey parallel_tool_calls false by removing the second call.
        and not sample.form.is_("tool-choice", "serial")
    ]
    by_calls: dict[int, list[int]] = {}
    for sample in whole:
        by_calls.setdefault(len(sample.reply.calls), []).append(_surplus(sample.reply))

    def suspicion(sample: FormSample) -> float:
        reply = sample.reply
        if 0 < len(reply.calls) < len(sample.rendered.calls):
            return 1000 - len(reply.calls[0].name)  # A long name raises the least that counts.
        is_plain_call = reply.calls and sample.form.is_("script", "ascii")
        if sample.form.is_("task", "call-and-say") and is_plain_call and not reply.text:
            return 100
        # A grammar or a rare script makes a model split text into more tokens than a prompt has.
        if sample.rendered.answer_schema or not sample.form.is_("script", "ascii"):
            return 0
        return _surplus(reply) - median(by_calls[len(reply.calls)])

    # Take one of each kind, the worst first.
    suspects = {(t.form["task"], bool(t.reply.calls)): t for t in sorted(whole, key=suspicion)}
    for sample in sorted(suspects.values(), key=suspicion, reverse=True)[:_MOST_MEASURED]:
        if suspicion(sample) > _UNEXPLAINED_TOKENS and sender.budget > 0:
            await _measure(sender, sample)


async def _measure(sender: FormSender, sample: FormSample) -> None:
    serve, reply = sender.serve, sample.reply
    control = (await sender.answer(_control_of(sample), sample.rendered.planted)).reply
    if not control.ok or not control.output_tokens or len(control.calls) != len(reply.calls):
        return
    delivered, usual = await _count(sender, _as_written(reply), _as_written(control))
    if not delivered or not usual:
        return
    lost = _generated(reply) - _generated(control) - (delivered - usual)
    lacks_call = len(reply.calls) < len(sample.rendered.calls)
    # One call of two is lost only if about as much is missing as the other took.
    least = _answer_tokens(control) // 2 if lacks_call else 0
    resplit = int(_RESPLIT_SHARE * len(_PIECES.findall(reply.reasoning)))
    if lost > max(_UNEXPLAINED_TOKENS, least, _answer_tokens(reply) // 6) + resplit:
        message = f"{reply.output_tokens} tokens were made, and about {lost} are not in {reply}"
        # Parsers drop what follows a call, and the client still gets the call.
        is_aside = reply.calls and not lacks_call
        evidence = f"{control.output_tokens} were made for {control}"
        if written := await _unparsed(sender, sample):
            evidence = f"asked again with logprobs, the model wrote {written[-_QUOTED:]!r}"
        serve.accept(reply, "text and calls that account for its tokens")
        serve.report(
            "tool-call-lost" if lacks_call else "output-lost",
            f"{message}; {evidence}",
            reply,
            control,
            effect="warns" if is_aside else None,
        )


async def _unparsed(sender: FormSender, sample: FormSample) -> str | None:
    """Return the model's raw output. Some engines give logprobs for text that parsers drop."""
    logprobs = DIMENSIONS["logprobs"]["on"]
    if not logprobs.is_in(sender.serve.api) or sender.budget <= 0:
        return None
    form = sample.form.with_(logprobs, DEFAULT_FORM["stream"], DEFAULT_FORM["sampling"])
    reply = (await sender.answer(form, sample.rendered.planted)).reply
    written = "".join(entry.token for entry in reply.logprobs)
    is_alike = reply.ok and _answer(reply) == _answer(sample.reply)
    unsent = len(_PIECES.findall(written)) - len(_PIECES.findall(_as_written(reply)))
    return written if is_alike and unsent > _UNEXPLAINED_TOKENS else None


def _control_of(sample: FormSample) -> Form:
    plain = replace(DEFAULT_FORM, seed=sample.form.seed).with_(sample.form["thinking"])
    if not sample.reply.calls:
        return plain
    call = DIMENSIONS["task"]["call"]
    kept = [sample.form[dimension] for dimension in ("tools", "tool-name", "tool-choice")]
    form = plain.with_(call, *kept)
    return form.without(form["tool-choice"]) if form.unsatisfied else form


def _generated(reply: Reply) -> int:
    hidden = 0 if reply.reasoning else reply.reasoning_tokens or 0
    return (reply.output_tokens or 0) - hidden


def _answer_tokens(reply: Reply) -> int:
    return _answer_pieces(reply) if reply.reasoning else _generated(reply)


def _answer_pieces(reply: Reply) -> int:
    return len(_PIECES.findall(" ".join([reply.text, *map(str, reply.calls)])))


def _as_written(reply: Reply) -> str:
    return " ".join(
        filter(None, [reply.reasoning.strip(), reply.content.strip(), *map(str, reply.calls)])
    )


def _surplus(reply: Reply) -> int:
    return _generated(reply) - len(_PIECES.findall(_as_written(reply)))


def _delivered(reply: Reply) -> str:
    return "".join(_TAG.sub("", reply.reasoning).split()) + _answer(reply)


def _answer(reply: Reply) -> str:
    calls = [f"{call.name}{call.arguments}" for call in reply.calls]
    # A stream's parser holds back a tag that opens nothing, which is no loss.
    return "".join("".join([_TAG.sub("", reply.text), *calls]).split())


def _is_part_of(less: str, more: str) -> bool:
    """Return whether `less` is `more` with some characters missing and none changed."""
    rest = iter(more)
    return len(less) < len(more) and all(character in rest for character in less)
