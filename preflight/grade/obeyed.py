"""Check that a serve obeys what it accepted: schemas, `tool_choice`, `stop`, `n` and logprobs."""

import json
import math
from collections.abc import Iterator

from ..wire import untrusted
from ..wire.protocols import PROTOCOLS
from ..wire.reply import Logprob, Problem, Reply
from ..wire.request import Tool
from ..wire.untrusted import as_dict, excerpt
from .matching import Matcher, Violation

_ROUNDING = 0.02
_FEWEST_LOST_WORDS = 4
_ENDED = ("stop", "tool_calls")


def breaches(reply: Reply) -> list[Problem]:
    """Return where the reply departs from its own request. These rules hold for any traffic."""
    if reply.failure or not PROTOCOLS[reply.api or "chat"].generates:
        return []
    found = []
    if (wanted := reply.asked.choices) != len(reply.choices):
        found.append(Problem("n-ignored", f"n is {wanted}, and {len(reply.choices)} came back"))
    for choice in reply.choices:
        if not choice.refusal:
            for rule in (
                _response_format,
                _tool_choice,
                _tool_schemas,
                _stop,
                _logprobs,
                _delivered,
            ):
                found += rule(choice)
    return found


def _response_format(reply: Reply) -> Iterator[Problem]:
    if (wanted := reply.asked.format) is None or reply.calls or not reply.text:
        return
    schema = as_dict(wanted.schema) or {"type": "object"}
    has_begun = reply.text.startswith(("{", "["))
    ignored = Problem("schema-ignored", f"JSON was demanded, and {reply} came")
    if reply.finish_reason not in _ENDED:
        if not has_begun and schema.get("type") in ("object", "array"):
            yield ignored
        return
    try:
        answer = json.loads(reply.text)
    except (ValueError, RecursionError):
        yield Problem("schema-violated", f"{reply} breaks JSON") if has_begun else ignored
        return
    order = list(as_dict(schema.get("properties")))
    if broken := _violation(schema, answer):
        yield Problem("schema-violated", f"{reply} breaks {broken}") if has_begun else ignored
    elif (keys := [key for key in as_dict(answer) if key in order]) != sorted(
        keys, key=order.index
    ):
        yield Problem("schema-reordered", f"the schema has {', '.join(order)}, and {reply} came")


def _tool_choice(reply: Reply) -> Iterator[Problem]:
    choice, names = reply.asked.tool_choice, {call.name for call in reply.calls}
    if reply.asked.fields.get("parallel_tool_calls") is False and len(reply.calls) > 1:
        yield Problem("setting-ignored", f"parallel_tool_calls is false, and {reply} came")
    if choice == "none" and names:
        yield Problem("tool-choice-ignored", f"calls were forbidden, and {reply} came")
    if reply.finish_reason in _ENDED and reply.asked.tools:
        # An object that names no declared tool is another mode, such as `allowed_tools`.
        is_named = isinstance(choice, Tool) and choice.name in reply.asked.tool_names
        is_other = isinstance(choice, Tool) and is_named and names != {choice.name}
        if is_other or (choice == "required" and not names):
            yield Problem("tool-choice-ignored", f"a call was forced, and {reply} came")


def _tool_schemas(reply: Reply) -> Iterator[Problem]:
    if not reply.calls or reply.finish_reason not in _ENDED:
        return
    schemas = {tool.name: as_dict(tool.parameters) for tool in reply.asked.tools}
    for call in reply.calls:
        if not (schema := schemas.get(call.name)) or (arguments := call.arguments) is None:
            continue
        # Models write null for an optional argument that they leave out, and clients accept that.
        required = required if isinstance(required := schema.get("required"), list) else []
        given = {k: v for k, v in arguments.items() if v is not None or k in required}
        if broken := _violation(schema, given):
            is_quoted = isinstance(broken.value, str) and untrusted.parse(broken.value) is not None
            is_retyped = is_quoted and broken.keyword in ("type", "anyOf", "oneOf")
            code = "tool-value-retyped" if is_retyped else "tool-schema-violated"
            yield Problem(code, f"{excerpt(str(call))} breaks {broken}")


def _violation(schema: untrusted.Json, value: object) -> Violation | None:
    """A user's schema may be invalid, endless or remote. That says nothing about the serve."""
    try:
        return Matcher().violation(schema, value)
    except Exception:
        return None


def _stop(reply: Reply) -> Iterator[Problem]:
    for stop in reply.asked.stop:
        if not (stop and isinstance(stop, str)):
            continue
        # Any text may end in a stop string's first letter, so only a whole word of it counts.
        first, *rest = stop.replace(",", " ").split() or [""]
        if stop in reply.text and not reply.asked.fields.get("include_stop_str_in_output"):
            yield Problem("stop-ignored", f"{stop!r} did not end {reply}")
        elif rest and reply.finish_reason == "stop" and reply.text.rstrip(",").endswith(first):
            yield Problem("stop-prefix-leak", f"the start of {stop!r} ends {reply}")


def _logprobs(reply: Reply) -> Iterator[Problem]:
    # Engines differ in whether calls and reasoning have logprobs. All agree that content does.
    if not (reply.asked.wants_logprobs and reply.text) or reply.calls:
        return
    wanted = reply.asked.top_logprobs
    if not reply.logprobs:
        yield Problem("logprobs-missing", f"logprobs were accepted, and {reply} has none")
    elif (most := max(len(entry.top) for entry in reply.logprobs)) < wanted - 1:
        seen = f"top_logprobs is {wanted}, and no token has more than {most}"
        yield Problem("logprobs-missing", seen)
    elif wrong := next(_impossible(reply.logprobs), None):
        yield Problem("logprobs-wrong", wrong)


def _delivered(reply: Reply) -> Iterator[Problem]:
    """The logprobs list what the model wrote, so most of their words must be in the content."""
    tokens = [entry.token.strip() for entry in reply.logprobs]
    # A marker before the last token may close a thought or a call that the serve rightly withheld.
    has_marker = any(token.startswith(("<", "[")) for token in tokens[:-1])
    if has_marker or reply.reasoning or reply.reasoning_tokens or reply.calls or not reply.text:
        return
    words = [token for token in tokens if len(token) > 2 and token.isascii() and token.isalpha()]
    lost = [word for word in words if word not in reply.content]
    if len(lost) > max(_FEWEST_LOST_WORDS, len(words) / 2):
        seen = f"{len(lost)} of the {len(words)} words in the logprobs are not in {reply}"
        yield Problem("output-lost", seen)


def _impossible(logprobs: list[Logprob]) -> Iterator[str]:
    for token, logprob, top in logprobs:
        if not logprob <= _ROUNDING:
            yield f"{token!r} has the logprob {logprob}"
        if not (total := sum(math.exp(min(value, 1)) for _, value in top)) <= 1 + _ROUNDING:
            yield f"the alternatives of {token!r} have a probability of {total:.3g} together"
    unlisted = [entry.token for entry in logprobs if _is_unlisted(entry)]
    if len(unlisted) > max(2, len(logprobs) / 4):
        yield f"{len(unlisted)} tokens, such as {unlisted[0]!r}, are missing from their own lists"


def _is_unlisted(entry: Logprob) -> bool:
    """Return whether a token is missing from a list that holds a less likely one.

    Only plain words count, since engines spell other tokens in their own ways.
    """
    word = entry.token.strip()
    if not (word.isascii() and word.isalnum()) or any(word in token for token, _ in entry.top):
        return False
    return any(entry.logprob > logprob + _ROUNDING for _, logprob in entry.top)
