"""Grade the reply to one form against what its request dictated."""

import json
import re
from collections.abc import Iterator
from typing import Any

from preflight import Reply, Serve

from ..tool_values import differences
from .dimensions import Value
from .generator import Json, draw_property
from .sender import FormSample

WRONG_ANSWER = "form-changes-answer"
VALUE_CHANGED = "tool-value-changed"
_TEMPLATE_REFUSES = re.compile(r"raise_exception|Jinja Exception|chat template", re.IGNORECASE)
_EXPLAIN_BREACHES = ("tool-markup-leak", "tool-call-lost", "marker-fragment-leak", "empty-reply")
_ROUNDING = 0.02


def find_faults(serve: Serve, sample: FormSample) -> dict[str, str]:
    """Return the sample's faults by code, the most informative first."""
    reply = sample.reply
    if sample.was_refused:
        return {}
    if reply.failure:
        is_refusal = _TEMPLATE_REFUSES.search(reply.failure.message)
        return {"refusal-unclean" if is_refusal else reply.failure.code: reply.failure.message}
    found = dict(serve.scan(reply))
    if "repetition" in found and "cross-request-leak" not in found:
        return {"repetition": found["repetition"]}  # Whatever the reply lacks, the loop explains.
    if sample.form.is_("stop", "unused") and "stop-in-reasoning" in found:
        del found["stop-in-reasoning"]
        # No model writes this stop string, so it is not why the answer is missing.
        code = "tool-call-lost" if sample.rendered.calls else "output-lost"
        found[code] = "the reply ends after its reasoning, with neither text nor a call"
    if found.keys().isdisjoint(_EXPLAIN_BREACHES):
        found |= dict(serve.breaches(reply))
        for choice in reply.choices:
            if wrong := next(_logprob_errors(sample, choice), None):
                found.setdefault("logprobs-wrong", wrong)
    if not all(_is_acceptable(sample, choice) for choice in reply.choices):
        found[WRONG_ANSWER] = f"expected {_expected(sample)}, got {reply}"
    elif changed := changed_arguments(sample):
        found[VALUE_CHANGED] = next(iter(changed.values()))
    return found


def changed_arguments(sample: FormSample) -> dict[str, str]:
    """Return a message for each dictated argument that came back changed, by its name."""
    changed: dict[str, str] = {}
    for choice in sample.reply.choices:
        for wanted in sample.rendered.calls:
            if (arguments := _arguments_for(choice, wanted)) is None:
                continue
            for key, dictated in wanted["arguments"].items():
                # Clients read a missing argument as null.
                got = arguments.get(key)
                if any(_is_change(*pair) for _, *pair in differences(dictated, got, key)):
                    seen = _json(got) if key in arguments else "nothing"
                    changed[key] = f"{key}: dictated {_json(dictated)}, got {seen[:200]}"
    return changed


def changed_keywords(sample: FormSample) -> list[Value]:
    changed, form = changed_arguments(sample), sample.form
    return [
        keyword for keyword in form.keywords if draw_property(keyword, form.seed).key in changed
    ]


def has_answer(sample: FormSample, choice: Reply) -> bool:
    rendered = sample.rendered
    if not rendered.calls:
        return rendered.expectation["contains"] in choice.text
    return _arguments_for(choice, rendered.calls[0]) is not None


def has_unparsed_call(sample: FormSample) -> bool:
    """Return whether the text holds the requested call, well formed, so a parser missed it."""
    text = sample.reply.text
    for start in [match.start() for match in re.finditer(r"\{", text)][:20]:
        try:
            written, _ = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if written in sample.rendered.calls and text.count("{") == text.count("}"):
            return bool(re.search(r"[<\[]\S*(tool|function)", text[:start], re.IGNORECASE))
    return False


def _is_acceptable(sample: FormSample, choice: Reply) -> bool:
    """Accept a right answer, and also one call of two, a call before the answer, or a cut reply."""
    rendered = sample.rendered
    if has_answer(sample, choice) and len(choice.calls) <= 1:
        return True
    if rendered.calls:
        made = sum(_arguments_for(choice, call) is not None for call in rendered.calls)
        is_thinking = choice.finish_reason == "length" and choice.reasoning and not choice.text
        return bool(is_thinking or 0 < made == len(choice.calls))
    is_cut = choice.finish_reason == "length" and (not choice.text or rendered.answer_schema)
    # With no schema to fill, an empty object is an answer too.
    return bool(choice.calls or is_cut or sample.form.is_("task", "json-object"))


def _arguments_for(choice: Reply, wanted: Json) -> Json | None:
    """Return the arguments of the call that has the wanted name and order number."""
    made = (call.arguments for call in choice.calls if call.name == wanted["name"])
    order = wanted["arguments"].get("order_id")
    return next((got for got in made if got is not None and got.get("order_id") == order), None)


def _is_change(dictated: Any, got: Any) -> bool:
    """JSON has one type of number, so 7.0 is 7."""
    return dictated != got or isinstance(dictated, bool) != isinstance(got, bool)


def _logprob_errors(sample: FormSample, choice: Reply) -> Iterator[str]:
    """Yield the signs of wrong logprobs that only a request of ours can show."""
    if choice.calls or not (choice.text and choice.logprobs):
        return
    beaten = [
        token
        for token, logprob, top in choice.logprobs
        if any(other > logprob + _ROUNDING for _, other in top)
    ]
    # Logprobs are reported before a grammar or a default penalty is applied.
    asked = sample.reply.asked
    is_free = sample.form.is_("sampling", "greedy") and not (asked.format or asked.tools)
    if is_free and asked.is_greedy and len(beaten) > max(2, len(choice.logprobs) / 2):
        yield f"{len(beaten)} greedy tokens, such as {beaten[0]!r}, don't top their own lists"
    # Where a token is part of a character, engines spell it in their own ways.
    spelled = "".join(entry.token for entry in choice.logprobs)
    order = sample.rendered.planted.order
    if order in choice.text and order not in spelled and not asked.stop:
        yield f"the tokens with logprobs spell {spelled[:80]!r}, and the reply is {choice}"


def _expected(sample: FormSample) -> str:
    calls = [f"{call['name']}({_json(call['arguments'])})" for call in sample.rendered.calls]
    return " and ".join(calls) or repr(sample.rendered.expectation["contains"])


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
