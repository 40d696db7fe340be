"""The prompts that the model's own template makes of a chat, in each way that an engine may ask."""

import json
import os
import re
import sys
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import product
from pathlib import Path

import anyio

from preflight import ModelFiles, Tier

from .chats import Chat, Json

# A real template takes a few milliseconds for one prompt, and a second or two for all.
_CPU_S, _TOTAL_CPU_S = 3, 20
# Fields that releases of vLLM and SGLang add to each tool's function.
_TOOL_DEFAULTS: list[Json] = [{}, {"strict": False}, {"strict": None, "defer_loading": None}]
# The roles whose text an engine may hand to the template as a list of parts.
_AS_PARTS = [(), ("system", "user", "assistant"), ("system", "user", "assistant", "tool")]
_HARMONY_RESULT = re.compile(r'( to=assistant<\|channel\|>commentary<\|message\|>)"([^"]*)"')


class UnusableFilesError(Exception):
    """The model's files give nothing to compare with."""


@dataclass
class Reference:
    """The acceptable prompts, under one choice of the template's switches."""

    # The switches that were set beyond what the tier sends.
    switches: Json
    # By the chat's name. The first of each list is the one that transformers makes.
    prompts: dict[str, list[str]] = field(default_factory=dict)
    # Why the template has no prompt for a chat, by the chat's name.
    left_out: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Form:
    """One way in which a healthy engine may hand a chat to the template."""

    clock: tuple[datetime, Json]
    tool_defaults: Json
    keeps_reasoning: bool
    arguments_as_text: bool
    as_parts: tuple[str, ...]


async def render_references(files: ModelFiles, tier: Tier, chats: list[Chat]) -> list[Reference]:
    """Render the tier's own request first, and then the defaults that a serve may set."""
    source, sent = "".join(files.templates.values()), _variables_of(tier)
    references = [Reference(switches) for switches in _switches(source, sent)]
    clocks = _clocks(source)
    work = [
        (reference, chat, _forms(chat, clocks)) for reference, chat in product(references, chats)
    ]
    renders = [
        _render_job(chat, form, files.special_tokens | reference.switches | sent)
        for reference, chat, forms in work
        for form in forms
    ]
    templates = [files.template_for(tools=tools) or "" for tools in (False, True)]
    results = iter(await _render(templates, renders))
    for reference, chat, forms in work:
        _keep(reference, chat, [(form, next(results)) for form in forms])
    return references


def _forms(chat: Chat, clocks: list[tuple[datetime, Json]]) -> list[_Form]:
    fields = {key for message in chat.messages for key in message}
    choices = product(
        clocks,
        _TOOL_DEFAULTS if chat.tools else [{}],
        [True, False] if "reasoning" in fields else [True],
        [False, True] if "tool_calls" in fields else [False],
        _AS_PARTS,
    )
    return [_Form(*choice) for choice in choices]


def _render_job(chat: Chat, form: _Form, variables: Json) -> Json:
    now, dates = form.clock
    tools = [tool | {"function": tool["function"] | form.tool_defaults} for tool in chat.tools]
    request = {
        "messages": [_as_given(message, form) for message in chat.messages],
        "tools": tools or None,
        "add_generation_prompt": True,
    }
    variables = {"documents": None} | dates | variables | request
    return {"template": bool(tools), "now": now.isoformat(), "variables": variables}


def _keep(reference: Reference, chat: Chat, results: list[tuple[_Form, Json]]) -> None:
    """Keep the renderings that are faithful to the chat."""
    made = [(form, result["text"]) for form, result in results if "text" in result]
    if not made:
        reference.left_out[chat.name] = f"the template raises {results[0][1]['error']!r}"
        return
    # Arguments go in as JSON text only if the template can't take an object: others would quote it.
    needs_text = all(form.arguments_as_text for form, _ in made)
    plainest: dict[str, str] = {}
    prompts = []
    for form, text in made:
        if form.arguments_as_text != needs_text or not all(value in text for value in chat.values):
            continue
        # Parts may move white space. A template that can't take them prints their structure.
        without_parts = plainest.setdefault(repr(replace(form, as_parts=())), text)
        if "".join(without_parts.split()) == "".join(text.split()):
            prompts += [text, *_as_harmony(text)]
    if prompts:
        reference.prompts[chat.name] = list(dict.fromkeys(prompts))
    else:
        reference.left_out[chat.name] = "the template leaves a part of it out"


def _as_harmony(text: str) -> list[str]:
    """Follow gpt-oss's Harmony library, which vLLM uses and which differs from the template."""
    if not text.startswith("<|start|>system<|message|>"):
        return []
    text = text.replace("<|channel|>analysis<|message|>", "<|channel|>commentary<|message|>")
    text = _HARMONY_RESULT.sub(r"\1\2", text).replace("\n\n<|end|>", "<|end|>")
    # A tool result's recipient may come before its channel, or after it.
    recipient, channel = " to=assistant", "<|channel|>commentary"
    return [text, text.replace(recipient + channel, channel + recipient)]


def _variables_of(tier: Tier) -> Json:
    given = tier.extra_body.get("chat_template_kwargs")
    variables: Json = dict(given) if isinstance(given, dict) else {}
    if effort := tier.reasoning_effort or tier.extra_body.get("reasoning_effort"):
        variables.setdefault("reasoning_effort", effort)
    if tier.thinking_mode != "default":
        variables |= dict.fromkeys(("enable_thinking", "thinking"), tier.thinking_mode == "enabled")
    return variables


def _switches(source: str, sent: Json) -> list[Json]:
    """Return the settings that a serve may give a default to, where the tier sends none."""
    switches: list[Json] = [{}]
    for name in ("enable_thinking", "thinking"):
        # A field such as `message.thinking`, or the word in a sentence, is no variable.
        if name not in sent and re.search(rf"\b(if|not|and|or) \(?{name}\b|= {name}\b", source):
            switches += [{name: True}, {name: False}]
    if "reasoning_effort" in source and "reasoning_effort" not in sent:
        switches += [{"reasoning_effort": effort} for effort in ("none", "low", "medium", "high")]
    return switches


def _clocks(source: str) -> list[tuple[datetime, Json]]:
    """The serve may be in another time zone, and llama.cpp passes the date as a variable."""
    now = datetime.now().astimezone()
    days = [now, now - timedelta(days=1), now + timedelta(days=1)]
    clocks: list[tuple[datetime, Json]] = [(now, {})]
    if "strftime_now" in source:
        clocks += [(day, {}) for day in days[1:]]
    elif "date_string" in source:
        clocks += [(day, {"date_string": day.strftime("%d %b %Y")}) for day in days]
    return clocks


def _as_given(message: Json, form: _Form) -> Json:
    """Return a message as an engine gives it to the template."""
    given = {
        key: value
        for key, value in message.items()
        if form.keeps_reasoning or not key.startswith("reasoning")
    }
    if message["role"] in form.as_parts:
        given["content"] = [{"type": "text", "text": message["content"]}]
    if "tool_calls" in message and not form.arguments_as_text:
        given["tool_calls"] = []
        for call in message["tool_calls"]:
            function = call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
            given["tool_calls"].append(call | {"function": function})
    return given


async def _render(templates: list[str], renders: list[Json]) -> list[Json]:
    job: Json = {"path": sys.path, "templates": templates, "renders": renders}
    job |= {"cpu_s": _CPU_S, "total_cpu_s": _TOTAL_CPU_S}
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("sandbox.py"))]
    # The child gets no keys from the environment. Some builds of Python need the one that it gets.
    env = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    child = await anyio.run_process(
        command, input=json.dumps(job).encode(), check=False, env=env or {"LC_ALL": "C"}
    )
    if child.returncode < 0:
        why = f"it ran past its CPU time, {_CPU_S:g} s a prompt or {_TOTAL_CPU_S} s in all"
    elif child.returncode:
        why = "its process failed: " + child.stderr.decode(errors="replace").strip()[-200:]
    elif not (why := (answer := json.loads(child.stdout)).get("stopped")):
        return list(answer["results"])
    raise UnusableFilesError(f"the chat template was stopped: {why}")
