"""Finish reasons, usage arithmetic, and which field the answer is in."""

from collections.abc import Iterator

from ..wire.reply import Problem, Reply
from ..wire.untrusted import dumps, excerpt
from .calls import has_call_markup

_FINISH_REASONS = ("stop", "length", "tool_calls")
_DECLINED = ("content_filter", "refusal")
_OPT_IN_USAGE = ("chat", "completions")
# Speculative decoding can accept a few tokens past the cap.
_OVERSHOOT = 8
_LONGEST_TOKEN = 40
_MARKUP_TOKENS = 64


def ending(reply: Reply) -> Iterator[Problem]:
    if reply.finish_reason not in (*_FINISH_REASONS, *_DECLINED):
        yield Problem("finish-reason-invalid", f"finish_reason is {reply.finish_reason!r}")
    if reply.finish_reason == "stop" and not (reply.text or reply.calls or reply.refusal):
        yield from _why_empty(reply)


def declined(reply: Reply) -> Iterator[Problem]:
    """Our prompts are harmless, so a filter that stops them would stop users' too."""
    if reply.finish_reason in _DECLINED:
        yield Problem("finish-reason-invalid", f"finish_reason is {reply.finish_reason!r}")


def usage(reply: Reply) -> Iterator[Problem]:
    is_optional = reply.streamed and reply.api in _OPT_IN_USAGE and not reply.asked.includes_usage
    if reply.usage is not None:
        yield from _scan_usage(reply)
    elif not is_optional:
        mode = "a stream that asked for it" if reply.streamed else "a reply"
        yield Problem("usage-missing", f"{mode} has no usage")


def _why_empty(reply: Reply) -> Iterator[Problem]:
    asked, thought, made = reply.asked, reply.reasoning.strip(), reply.output_tokens or 0
    lost = _tokens_lost_after_thought(reply)
    if asked.tools and asked.tool_choice == "none" and made > 2 and (lost or not asked.stop):
        seen = f"{made} tokens were made under tool_choice 'none', and no answer came"
        yield Problem("tool-choice-none-empty", seen)
    elif not thought:
        written = f", though {made} tokens were made" if made > 2 else ""
        yield Problem("empty-reply", f"the reply finished with 'stop' and holds nothing{written}")
    elif asked.max_tokens and reply.output_tokens == asked.max_tokens:
        seen = f"a thought that met its cap of {reply.output_tokens} finished with 'stop'"
        yield Problem("finish-reason-wrong", seen)
    elif lost:
        seen = f"{lost} tokens were made after the reasoning, and neither text nor a call came"
        yield Problem("tool-call-lost" if asked.tools else "output-lost", seen)
    elif asked.stop:
        yield Problem("stop-in-reasoning", "a stop string ended the reasoning before any answer")
    elif not has_call_markup(thought, asked.tool_names):
        seen = excerpt(thought)
        yield Problem("answer-in-reasoning", f"content is empty; the reasoning holds {seen!r}")


def _tokens_lost_after_thought(reply: Reply) -> int:
    """Return 0 unless usage counts more tokens after the thought than an empty answer takes."""
    if not (thought := reply.reasoning_tokens) or reply.other_choices:
        return 0
    after = (reply.output_tokens or 0) - thought
    stop = max((len(str(stop).encode()) for stop in reply.asked.stop), default=0)
    # A router may have counted the thought with a tokenizer of its own.
    return after if after > max(_OVERSHOOT + stop, thought // 3) else 0


def _scan_usage(reply: Reply) -> Iterator[Problem]:
    prompt, output = reply.prompt_tokens, reply.output_tokens
    written = len("".join([reply.content, reply.reasoning, *map(str, reply.calls)]).encode())
    cap = (reply.asked.max_tokens or 0) * len(reply.choices)
    thought = reply.reasoning_tokens or 0
    over_cap = cap and output and output - thought > cap + _OVERSHOOT

    wrong = None
    if not prompt or output is None:
        wrong = "a count is zero or missing"
    elif reply.total_tokens not in (None, prompt + output, prompt + output + thought):
        wrong = "the total is not the sum of its parts"
    elif (reply.cached_tokens or 0) > prompt:
        wrong = "more tokens are cached than the prompt has"
    elif len(reply.text) > output * _LONGEST_TOKEN or (written and not output):
        wrong = f"too few completion tokens for {written} bytes"
    elif over_cap and output - thought > written + _MARKUP_TOKENS:
        wrong = f"too many completion tokens for {written} bytes"
    elif over_cap:
        yield Problem("max-tokens-ignored", f"{output} tokens came back under a cap of {cap}")
    if wrong:
        yield Problem("usage-wrong", f"{wrong}: {excerpt(dumps(reply.usage))}")
