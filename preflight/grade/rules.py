"""The rules that every reply of every command is held to."""

from collections.abc import Callable

from ..wire.protocols import PROTOCOLS
from ..wire.reply import Problem, Reply
from . import calls, crossing, loops, protocol, text
from .gibberish import gibberish
from .rule import Rule

RULES = (
    Rule(loops.runaway_loop),
    Rule(loops.any_loop, needs_our_prompts=True),
    Rule(gibberish, needs_our_prompts=True),
    Rule(text.leaked_markers),
    Rule(text.any_marker, needs_our_prompts=True),
    Rule(text.unmarked_thought, needs_our_prompts=True),
    Rule(text.marker_fragment),
    Rule(text.marker_tail),
    Rule(calls.unparsed_call),
    Rule(calls.unusable_calls),
    Rule(calls.garbled_tools, needs_our_prompts=True),
    Rule(crossing.interleaved_ids, per_choice=False),
    Rule(protocol.ending),
    Rule(protocol.declined, needs_our_prompts=True),
    Rule(protocol.usage, per_choice=False),
)
# A weak model, or a schema that no grammar can enforce, causes these on a healthy serve.
MAY_BE_SLIPS = {
    *("repetition", "endless-whitespace", "role-header-leak", "replacement-character"),
    *("empty-reply", "answer-in-reasoning", "schema-violated", "stop-prefix-leak"),
    *("tool-markup-leak", "tool-call-in-reasoning", "tool-name-unknown"),
    *("tool-arguments-invalid", "tool-schema-violated", "tool-value-retyped"),
    *("tool-choice-none-empty", "tool-call-lost", "output-lost", "gibberish"),
}


def scan(
    reply: Reply, was_planted: Callable[[str], bool] = lambda _: False, *, ours: bool = True
) -> list[Problem]:
    """Return each problem of the reply. `ours` is False where a user wrote the request."""
    if reply.failure:
        return [reply.failure]
    api = PROTOCOLS[reply.api or "chat"]
    if not api.generates:
        return [*reply.defects]
    found = [
        problem
        for rule in RULES
        if ours or not rule.needs_our_prompts
        for part in (reply.choices if rule.per_choice else [reply])
        for problem in rule.find(part)
    ]
    found += (
        leak for choice in reply.choices for leak in crossing.foreign_values(choice, was_planted)
    )
    # A reader reports a defect in its API's own words, so its message comes first.
    first_by_code: dict[str, Problem] = {}
    for problem in [*reply.defects, *(p for p in found if p.code not in api.natural)]:
        first_by_code.setdefault(problem.code, problem)
    return list(first_by_code.values())
