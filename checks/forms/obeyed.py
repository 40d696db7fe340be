"""What was accepted was obeyed: the grammar, the choice of tool, `n` and logprobs."""

import math
from collections.abc import Iterator

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from preflight import Reply

from .._tasks import parsed
from .trials import Trial

_ROUNDING = 0.02
Breach = tuple[str, str]


def breaches(trial: Trial) -> Iterator[Breach]:
    """Each is a finding code and its message. None of them can be the model's doing."""
    reply, fields = trial.reply, trial.written.fields
    if (wanted := fields.get("n", 1)) != len(reply.choices):
        yield "n-ignored", f"n is {wanted}, and {len(reply.choices)} came back"
    for choice in reply.choices:
        yield from _grammar(trial, choice)
        yield from _tool_choice(trial, choice)
        if fields.get("logprobs"):
            yield from _logprobs(trial, choice)


def _grammar(trial: Trial, choice: Reply) -> Iterator[Breach]:
    schema = trial.written.answer_schema
    if schema is None or choice.calls or not choice.text:
        return
    if not choice.text.startswith(("{", "[")):
        yield "schema-ignored", f"JSON was demanded, and {choice} came"
    elif choice.finish_reason != "length":
        answer = parsed(choice.text)
        if error := best_match(Draft202012Validator(schema).iter_errors(answer)):
            broken = "JSON" if answer is None else f"{error.validator!r} at {error.json_path}"
            yield "schema-violated", f"{choice} breaks {broken}"
        elif (order := list(schema.get("properties", ()))) and list(answer) != order:
            yield "schema-reordered", f"the schema has {', '.join(order)}, and {choice} came"


def _tool_choice(trial: Trial, choice: Reply) -> Iterator[Breach]:
    form = trial.form
    if form.is_("tool-choice", "serial") and len(choice.calls) > 1:
        yield "setting-ignored", f"parallel_tool_calls is false, and {choice} came"
    if form.is_("tool-choice", "required", "named") and choice.finish_reason != "length":
        names = {call.name for call in choice.calls}
        if not names or (form.is_("tool-choice", "named") and names != {form["tool-name"].text}):
            yield "tool-choice-ignored", f"a call was forced, and {choice} came"


def _logprobs(trial: Trial, choice: Reply) -> Iterator[Breach]:
    # Engines differ in whether calls and reasoning have logprobs. All agree that content does.
    if not choice.text or choice.calls:
        return
    if not choice.logprobs:
        yield "logprobs-missing", f"logprobs were accepted, and {choice} has none"
        return
    wanted = trial.written.fields.get("top_logprobs", 0)
    if wanted and (most := max(len(each.top) for each in choice.logprobs)) < wanted - 1:
        yield "logprobs-missing", f"top_logprobs is {wanted}, and no token has more than {most}"
    elif wrong := next(_impossible(trial, choice), None):
        yield "logprobs-wrong", wrong


def _impossible(trial: Trial, choice: Reply) -> Iterator[str]:
    beaten, unlisted = [], []
    for each in choice.logprobs:
        if not each.logprob <= _ROUNDING:
            yield f"{each.token!r} has the logprob {each.logprob}"
        if not (total := sum(math.exp(min(value, 1)) for _, value in each.top)) <= 1 + _ROUNDING:
            yield f"the alternatives of {each.token!r} have a probability of {total:.3g} together"
        if any(value > each.logprob + _ROUNDING for _, value in each.top):
            beaten.append(each.token)
        if _is_unlisted(each.token, each.logprob, each.top):
            unlisted.append(each.token)
    if len(unlisted) > max(2, len(choice.logprobs) / 4):
        yield f"{len(unlisted)} tokens, such as {unlisted[0]!r}, are missing from their own lists"
    # Logprobs are told before a grammar or a default penalty has had its say.
    asked = trial.reply.asked
    is_free = trial.form.is_("sampling", "greedy") and not (asked.format or asked.tools)
    if is_free and asked.is_greedy and len(beaten) > max(2, len(choice.logprobs) / 2):
        yield f"{len(beaten)} greedy tokens, such as {beaten[0]!r}, don't top their own lists"
    # Where a token is part of a character, engines spell it in their own ways.
    spelled = "".join(each.token for each in choice.logprobs)
    order = trial.written.planted.order
    if order in choice.text and order not in spelled and not trial.written.fields.get("stop"):
        yield f"the tokens with logprobs spell {spelled[:80]!r}, and the reply is {choice}"


def _is_unlisted(token: str, logprob: float, top: list[tuple[str, float]]) -> bool:
    """Though likelier than one that is. Engines spell all but plain words in their own ways."""
    word = token.strip()
    belongs = any(logprob > each + _ROUNDING for _, each in top)
    return (
        belongs
        and word.isascii()
        and word.isalnum()
        and not any(word in listed for listed, _ in top)
    )
