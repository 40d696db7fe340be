"""What a perfect model of a family would write: the simulator's answer, in the family's format.

Like a real model, it never sees tool_choice. Unlike one, it reads the messages that the template
was given, so it still knows what a template has dropped.
"""

import itertools
import json
import re

from preflight.sim import model
from preflight.sim.exchange import read_request
from preflight.sim.sampling import Sampling

from . import harmony

_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty")


class Script:
    def __init__(self, family, tokenizer):
        self.family, self.tokenizer = family, tokenizer
        self._chats = {}
        self._numbers = itertools.count(1)
        if not family.is_harmony:
            self._lead = self._render({"content": "MARK"}).partition("MARK")[0]

    def remember(self, prompt_ids, messages, tools):
        self._chats[hash(tuple(prompt_ids))] = messages, tools

    def drafts(self, request):
        """Yield whole completions, the most wanted first. A grammar may refuse earlier ones."""
        params = request.sampling_params
        prompt = self.tokenizer.decode(request.prompt_token_ids)
        chat = self._chats.get(hash(tuple(request.prompt_token_ids)))
        messages, tools = chat or ([{"role": "user", "content": prompt}], None)
        number = next(self._numbers)

        def ask(**more):
            said = read_request({"messages": messages, "tools": tools})
            said.sampling = Sampling(**{name: getattr(params, name) for name in _SAMPLING})
            vars(said).update(more, number=number)
            said.api = "chat" if chat else "completions"
            model.answer(said)
            return said

        said = ask()
        if not chat:
            yield said.content + self.family.tokens.eos
            return
        thought = self._thought(prompt, _musing(said))
        answers = self._answers(said, ask, params.structured_outputs)
        for answer in itertools.chain.from_iterable(map(_spellings, answers)):
            yield thought + answer
            if thought != thought.rstrip():  # Most grammars allow no blank line after a thought.
                yield thought.rstrip() + answer
        yield from self._answers(said, ask, params.structured_outputs)  # Or no thought at all.

    def _answers(self, said, ask, grammar):
        schema = grammar and (grammar.json or (grammar.json_object and {"type": "object"}))
        schema = json.loads(schema) if isinstance(schema, str) else schema
        parameters = [tool.get("parameters") for tool in said.tools]
        choices = ["required", *({"function": tool} for tool in said.tools)] if said.tools else []
        forced = (ask(choice=choice) for choice in choices)
        if not schema:
            yield self._turn(said)
            if len(said.calls) > 1:
                del said.calls[1:]
                yield self._turn(said)
            # A grammar that allows either a call or JSON must not turn an answer into a call.
            tag = json.loads(grammar.structural_tag or "0") if grammar else None
            for wanted in reversed(list(_schemas_in(tag))):
                if wanted not in parameters:
                    yield self._turn(ask(schema=wanted, choice="none"))
            yield from map(self._turn, forced)
        elif said.tools and (schema.get("type") == "array" or schema in parameters):
            # Where a parser has no grammar of its own, vLLM forces a call as plain JSON.
            for made in forced:
                calls = [{"name": call.name, "parameters": call.arguments} for call in made.calls]
                for value in (calls, calls[0]["parameters"]):
                    yield json.dumps(value, ensure_ascii=False) + self.family.tokens.eos
        else:
            yield self._turn(ask(schema=schema, choice="none"))

    def _turn(self, said):
        """Spell a turn as the template does. The text goes in afterwards, since templates trim."""
        if self.family.is_harmony:
            return harmony.write_turn(said)
        earlier = sum(len(turn.call_ids) for turn in said.turns)
        message = {"content": "MARK" if said.content else ""}
        if said.calls:
            message["tool_calls"] = [
                {
                    "id": f"functions.{call.name}:{earlier + index}",
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for index, call in enumerate(said.calls[: self.family.most_calls])
            ]
        text = self._render(message).removeprefix(self._lead)
        if self.family.ends:
            text = text.rstrip("\n") + self.family.ends[bool(said.calls)]
        text = text.replace("MARK", said.content, 1) if said.content else text
        return text + self.family.tokens.eos

    def _render(self, message):
        chat = [{"role": "user", "content": "Q"}, {"role": "assistant", **message}]
        return self.tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=False)

    def _thought(self, prompt, words):
        family = self.family
        if not family.think:
            return ""
        opening, closing = family.think
        if prompt.endswith(opening):
            return words + closing
        opens = family.opens_if is not None and family.opens_if in prompt
        closed = not family.is_harmony and prompt.rstrip().endswith(closing.strip())
        return opening + words + closing if opens and not closed else ""


def _spellings(answer):
    """Qwen's grammar wants a blank line in a call with no arguments, and its template has none."""
    yield answer
    if (spaced := re.sub(r"(<function=[^>]*>\n)(?=</function>)", r"\1\n", answer)) != answer:
        yield spaced


def _musing(said):
    """Quote the question, in the same words however its white space was spelled."""
    question = next((turn.text for turn in reversed(said.turns) if turn.role == "user"), "")
    sampled = f"{said.content.lstrip()}. " if said.drawn_from else ""  # So that thoughts vary.
    quoted = " ".join(question.split())[-120:].strip()
    return f"{sampled}The user wrote: {quoted} That is easy, so I will answer."


def _schemas_in(node):
    if isinstance(node, dict) and isinstance(node.get("json_schema"), dict):
        yield node["json_schema"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _schemas_in(child)
