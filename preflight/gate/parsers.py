"""Name the tool and reasoning parsers that the model needs, in the fixes of a failed run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from preflight_corpora import tool

from ..evidence.codes import catalogue
from ..evidence.document import Finding
from ..grade.families import ENGINES, FAMILIES, Family
from ..grade.rules import scan
from ..wire.reply import Reply
from ..wire.request import Turn
from .session import Session

# These findings always concern a parser.
_OF_PARSERS = {
    *("tool-parser-missing", "tool-markup-leak", "tool-call-in-reasoning"),
    *("think-tag-leak", "reasoning-in-content", "answer-in-reasoning"),
}
# A parser that was made for another format can cause these too, as can much else.
_SYMPTOMS = {
    *("http-error", "error-inside-200", "empty-reply", "output-lost", "control-token-leak"),
    *("marker-fragment-leak", "tool-not-called", "tool-call-wrong", "tool-call-lost"),
    *("tool-name-unknown", "tool-call-incomplete", "tool-arguments-invalid"),
    *("tool-schema-violated", "tool-finish-wrong", "tool-choice-ignored"),
}
_TOOL = "find_order"
_PROMPT_TOKENS = 512
_MOST_READ = 20_000


@dataclass(frozen=True)
class Probe:
    """One call, as the serve's parsers returned it and as the model wrote it."""

    parsed: Reply
    # Logprobs list every token, even those that a parser drops. It is empty if none came.
    written: str

    @property
    def is_misparsed(self) -> bool:
        if not any(family.has_call(self.written, [_TOOL]) for family in FAMILIES):
            return False
        reply = self.parsed
        has_call = any(call.name == _TOOL and call.arguments for call in reply.calls)
        return not has_call or any(code in _OF_PARSERS | _SYMPTOMS for code, _ in scan(reply))


async def probe_parsers(session: Session, findings: Iterable[Finding]) -> Probe | None:
    """Ask for one call with logprobs, if a failure may be a parser's."""
    recorder, target = session.recorder, session.target
    with_tools = set(recorder.ids(*(reply for reply in recorder.replies if reply.asked.tools)))
    if not any(
        found.code in _OF_PARSERS or (found.code in _SYMPTOMS and with_tools & {*found.requests})
        for found in findings
        if found.verdict == "fail"
    ):
        return None
    order = session.plant_for("parsers", alone=False).number()
    messages = [Turn("user", f"Find the order with order_id {order}. Use the tool.").message]
    cap = target.token_cap(target.tier.answer_tokens, _PROMPT_TOKENS, thinks=True)
    fields = {"tools": [tool(_TOOL)], "logprobs": True, "max_tokens": cap}
    # Asking it to think shows whether it can, and with which markers.
    request = target.request(messages, stream=False, thinking=True, fields=fields)
    parsed = unparsed = await session.sender.ask(request, "parsers")
    if (parsed.status or 0) >= 400:
        # Under "none", vLLM needs no tool parser, and still shows the tools to the model.
        unparsed = await session.sender.ask(request.with_fields({"tool_choice": "none"}), "parsers")
    return Probe(parsed, "".join(entry.token for entry in unparsed.logprobs))


def name_parsers(
    findings: Iterable[Finding],
    replies: Sequence[Reply],
    probe: Probe | None,
    *,
    engine: str | None,
    model: str,
) -> None:
    """Put the exact flags into the fixes. llama.cpp and Ollama take them from the template."""
    if engine in ("llama.cpp", "ollama"):
        return
    is_misparsed = probe is not None and probe.is_misparsed
    codes = _OF_PARSERS | _SYMPTOMS if is_misparsed else _OF_PARSERS
    if not (concerned := [found for found in findings if found.code in codes]):
        return
    written = probe.written if probe else ""
    texts = [written, *map(_as_returned, replies)]
    tools = [*{name for reply in replies for name in reply.asked.tool_names}, _TOOL]
    family, source = _recognise(texts, tools, model)
    if family is None:
        return
    engines = [engine] if engine in ENGINES else list(ENGINES)
    thinks = any(map(family.has_thought, texts)) or any(map(thought_and_answered, replies))
    # A whole reply with no marker, from a model that was asked to think, shows that it can't.
    never_thinks = not thinks and family.has_call(written, tools)
    for found in concerned:
        known = catalogue()[found.code]
        is_triggered = found.trigger and known.fix_is_a_guess
        if (is_triggered or found.fix in known.given.values()) and not is_misparsed:
            found.fix += f" {source} {family.name}, {_parser_names(family, engines)}."
        elif is_triggered or found.fix in (
            known.fix,
            *known.engines.values(),
            *known.given.values(),
        ):
            found.fix = f"{source} {family.name}. {_flags(family, engines, thinks, never_thinks)}"


def thought_and_answered(reply: Reply) -> bool:
    return bool(reply.reasoning.strip() and reply.text)


def _as_returned(reply: Reply) -> str:
    return f"{reply.reasoning[-_MOST_READ:]}{reply.content[:_MOST_READ]}".strip()


def _recognise(texts: list[str], tools: list[str], model: str) -> tuple[Family | None, str]:
    """Return the family, and the start of a sentence that says how it was recognised.

    Calls distinguish families best, since many families share their reasoning markers.
    """
    for text in texts:
        if fitting := [family for family in FAMILIES if family.has_call(text, tools)]:
            named = (family for family in fitting if family.has_model(model))
            return next(named, fitting[0]), "The model writes calls in the format of"
    fitting = [family for family in FAMILIES if any(map(family.has_thought, texts))]
    if len(fitting) == 1:
        return fitting[0], "The model writes thoughts in the format of"
    named = (family for family in fitting or FAMILIES if family.has_model(model))
    return next(named, None), "Going by its name, the model has the format of"


def _flags(family: Family, engines: list[str], thinks: bool, never_thinks: bool) -> str:
    sentences = []
    for engine in engines:
        sentence = f"Start {ENGINES[engine]} with {family.flags(engine, thinks=thinks)}"
        reasoning = family.parsers[engine].reasoning
        if never_thinks or not reasoning:
            sentence += ", and with no reasoning parser, since this model does not think"
        elif not thinks:
            sentence += f", and with --reasoning-parser {reasoning} only if this model thinks"
        sentences.append(f"{sentence}.")
    return " ".join([*sentences, "If it has those flags already, upgrade it."])


def _parser_names(family: Family, engines: list[str]) -> str:
    clauses = []
    for engine in engines:
        parsers = family.parsers[engine]
        reasoning = f" and {parsers.reasoning} for thoughts" if parsers.reasoning else ""
        clauses.append(f"{parsers.tools} for calls{reasoning} on {ENGINES[engine]}")
    return f"whose own parsers are {', or '.join(clauses)}"
