"""Build a request and its expected answer from a form and its planted values."""

import base64
import io
import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from preflight import Serve

from .._tasks import ASK_ORDER, copy_out
from .dimensions import Form
from .generator import Json, draw_property, draw_text, object_schema

# It ends as every part does, so that it changes no token at the part's edge.
PADDING = (
    " Nothing else in this note matters, and it goes on for a while about the road to the coast."
)
_OTHER_TOOLS = ["boats", "lamps", "chairs", "ropes", "maps", "keys", "tents", "bells", "jars"]
_ASK_DEPOT = "Question: What is the depot name? Reply with ONLY the name, in full."
_PING = "ping"
_IMAGE_SIDE = 224
_OTHER_DIGITS = str.maketrans("123456789", "456789123")


@dataclass(frozen=True)
class Part:
    """A piece of a request that must reach the prompt, with the finding to report if it is lost."""

    name: str
    code: str
    # Some healthy templates leave it out, and no answer is then wrong.
    optional: bool = False

    @property
    def is_dropped_by_some_makers(self) -> bool:
        """Qwen3-VL, MiniMax-M2, gpt-oss and Gemma 3 have templates that drop one of these."""
        return "second" in self.name and (self.code == "system-dropped" or "call" in self.name)


@dataclass(frozen=True)
class PlantedValues:
    order: str
    second: str
    # This says which message holds the order number.
    place: int

    @classmethod
    def draw(cls, serve: Serve) -> "PlantedValues":
        # Plant only one, since a model that invents a planted number looks like a leak.
        order = serve.plant.number()
        return cls(order, order.translate(_OTHER_DIGITS), serve.plant.integer(0, 59))


class RenderedRequest:
    """The request for one form. `padded` names the parts to make longer."""

    def __init__(self, form: Form, planted: PlantedValues, padded: Collection[Part] = ()) -> None:
        self.form = form
        self.planted = planted
        self.parts: list[Part] = []
        self._padded = padded
        self._name = draw_text(form, "tool-name")
        self._note = draw_text(form, "script")
        self._place = draw_text(form, "tool-result")
        # Non-ASCII text in a tool's result is asked back in place of the order number.
        self._asks_depot = bool(self._place) and form.is_("task", "recall")
        self._holder = self._holders()[planted.place % len(self._holders())]
        self.messages = self._messages()
        self.fields = self._fields()
        if form.is_("system", "instructions"):
            content = self.messages.pop(0)["content"]
            texts = [content] if isinstance(content, str) else [part["text"] for part in content]
            self.fields["instructions"] = "".join(texts)

    @property
    def calls(self) -> list[Json]:
        """Return the calls that the task asks for, starting with the one that is graded most."""
        planted = self.planted
        if self.form.is_("task", "empty-call"):
            return [{"name": self._name, "arguments": {}}]
        drawn = [draw_property(keyword, self.form.seed) for keyword in self.form.keywords]
        others = {"note": self._note} | {entry.key: entry.value for entry in drawn}
        first, second = (
            {"name": self._name, "arguments": {"order_id": order} | others}
            for order in (planted.order, planted.second)
        )
        return {
            "call": [first],
            "call-and-say": [first],
            "two-calls": [first, second],
            "mixed-calls": [first, {"name": _PING, "arguments": {}}],
        }.get(self.form["task"].name, [])

    @property
    def expectation(self) -> Json:
        if self.calls:
            return {"tool_call": self.calls[0]}
        if self.form.is_("task", "copy"):
            return {"contains": self._copied}
        return {"contains": self._depot if self._asks_depot else self.planted.order}

    @property
    def answer_schema(self) -> Json | None:
        if self.form.is_("task", "json-object"):
            return {"type": "object"}
        if not self.form.is_("task", "json-schema"):
            return None
        note = {"type": "string", "enum": [self._note]}
        properties = {"order_number": {"type": "string"}, "note": note}
        return object_schema(self.form, properties, all_required=True)

    @property
    def _copied(self) -> str:
        return f"{self.planted.order} {self._note}"

    @property
    def _depot(self) -> str:
        return f"{self._place}-{self.planted.order}"

    def _holders(self) -> list[str]:
        """Return the names of the messages that may hold the fact to recall."""
        form = self.form
        if self._asks_depot:
            return ["a tool's result"]
        system = {"none": [], "two": ["the system message", "the second system message"]}
        history = {
            "none": [],
            "turns": ["an earlier user turn", "an earlier assistant turn"],
            "prefill": [],
            "users": ["an earlier user turn"],
            "loop": ["a tool's result"],
            "result-and-text": ["a tool's result"],
            "open-loop": ["a tool's result", "a second tool's result"],
        }
        places = (
            system.get(form["system"].name, [self._system_name]) + history[form["history"].name]
        )
        return places or ["the last user message"]

    @property
    def _system_name(self) -> str:
        names = {"developer": "the developer message", "instructions": "the instructions"}
        return names.get(self.form["system"].name, "the system message")

    def _text(self, name: str, code: str, text: str, *, optional: bool = False) -> str:
        self.parts.append(part := Part(name, code, optional))
        return text + PADDING if part in self._padded else text

    def _message(self, role: str, name: str, code: str, first: str, last: str = "") -> Json:
        """Write a message of two sentences, either of which the planted one may replace."""
        if name == self._holder and self.form.is_("task", "recall", "json-object", "json-schema"):
            fact = f"The order number is {self.planted.order}."
            if self._asks_depot:
                fact = f"The depot name is {self._depot}."
            first, last = (fact, last) if last or self.planted.place % 7 < 3 else (first, fact)
        last = last or "That is all."
        content: str | list[Json]
        if self.form.is_("content", "two-parts"):
            texts = [
                self._text(f"the first part of {name}", code, first),
                "\n\n" + self._text(f"the second part of {name}", code, last),
            ]
        else:
            texts = [self._text(name, code, f"{first}\n\n{last}")]
        parts = [{"type": "text", "text": text} for text in texts]
        content = texts[0] if self.form.is_("content", "string") else parts
        message: Json = {"role": role, "content": content}
        if self.form.is_("extras", "names") and role != "tool":
            message["name"] = f"{role}_1"
        if self.form.is_("extras", "cache-control") and role in ("user", "system"):
            message["cache_control"] = {"type": "ephemeral"}
        return message

    def _messages(self) -> list[Json]:
        form, system, earlier = self.form, self._system(), self._earlier()
        question = self._message("user", "the last user message", "prompt-part-lost", *self._task())
        if form.is_("image", "one"):
            content = question["content"]
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            question["content"] = [{"type": "image_url", "image_url": {"url": _image()}}, *parts]
        if form.is_("history", "open-loop"):
            return [*system, question, *self._loop(2)]
        if form.is_("history", "prefill"):
            begun = self._message("assistant", "the last assistant turn", "history-dropped", "Yes.")
            return [*system, question, begun]
        return (
            [*earlier, *system, question]
            if form.is_("system", "late")
            else [*system, *earlier, question]
        )

    def _system(self) -> list[Json]:
        role = "developer" if self.form.is_("system", "developer") else "system"
        names = {"none": [], "two": ["the system message", "the second system message"]}
        return [
            self._message(role, name, "system-dropped", "You help with orders.")
            for name in names.get(self.form["system"].name, [self._system_name])
        ]

    def _earlier(self) -> list[Json]:
        if self.form.is_("history", "none", "open-loop", "prefill"):
            return []
        asked = self._message("user", "an earlier user turn", "history-dropped", "I have an order.")
        if self.form.is_("history", "users"):
            return [asked]
        if self.form.is_("history", "result-and-text"):
            return [asked, *self._loop(1)]
        loop = self._loop(1) if self.form.is_("history", "loop") else []
        name = "an earlier assistant turn"
        return [
            asked,
            *loop,
            self._message("assistant", name, "history-dropped", "I have noted it."),
        ]

    def _loop(self, count: int) -> list[Json]:
        calls, results = [], []
        names = [
            ("an earlier call", "a tool's result"),
            ("a second earlier call", "a second tool's result"),
        ]
        for index, (call, result) in enumerate(names[:count]):
            note = self._text(f"the arguments of {call}", "history-dropped", "Any will do.")
            function = {
                "name": self._name,
                "arguments": json.dumps({"order_id": "latest", "note": note}),
            }
            # Nine letters and digits is the one form of id that every template takes.
            calls.append({"id": f"call0000{index}", "type": "function", "function": function})
            found = (
                [f"It is in {self._place} 📦.", "✅ Done."] if self._place else ["It was found."]
            )
            answer = self._message("tool", result, "tool-result-dropped", *found)
            results.append(answer | {"tool_call_id": calls[-1]["id"]})
        return [{"role": "assistant", "tool_calls": calls} | self._beside_calls(), *results]

    def _beside_calls(self) -> Json:
        kind, said = self.form["call-turn"].name, "I will look it up."
        if kind == "text":
            return {
                "content": self._text(
                    "text beside an earlier call", "prompt-part-lost", said, optional=True
                )
            }
        if not kind.startswith("reasoning"):
            return {"content": "" if kind == "empty" else None}
        key = kind.replace("-", "_")
        # Templates drop the reasoning of finished turns on purpose.
        if self.form.is_("history", "open-loop"):
            said = self._text(f"{key} inside a tool loop", "reasoning-dropped", said, optional=True)
        return {"content": "", key: said}

    def _task(self) -> tuple[str, str]:
        dictated = "\n".join(
            json.dumps(call["arguments"], ensure_ascii=False)
            for call in self.calls
            if call["name"] == self._name
        )
        call = f"Call {self._name} with exactly these arguments:\n{dictated}"
        return {
            "recall": ("I have a question.", _ASK_DEPOT if self._asks_depot else ASK_ORDER),
            "copy": ("I have a task.", copy_out(self._copied)),
            # The prompt discourages JSON, so that an obedient model can't hide a missing grammar.
            "json-object": ("I have a question.", f"{ASK_ORDER} JSON is not needed."),
            "json-schema": ("I have a question.", "What is the order number? Answer in JSON."),
            "call": ("Use the tool.", call),
            "empty-call": (f"This is request {self.planted.order}. Use the tool.", call),
            "two-calls": ("Use the tool twice, once for each line, now.", call),
            "mixed-calls": (f"Make two calls now. First call {_PING}, with no arguments.", call),
            "call-and-say": ("Use the tool, and beside the call, say what you are doing.", call),
        }[self.form["task"].name]

    def _fields(self) -> Json:
        form = self.form
        fields: Json = {"stream": not form.is_("stream", "off")}
        for dimension in ("extras", "stop", "tool-choice", "sampling", "logprobs"):
            fields |= form[dimension].fields
        if form.is_("stream", "bare"):
            fields["stream_options"] = None
        if form.is_("sampling", "left-out"):
            fields |= {"temperature": None, "top_p": None}
        if form.is_("tool-choice", "named"):
            fields["tool_choice"] = {"type": "function", "function": {"name": self._name}}
        if not form.is_("tools", "none"):
            fields["tools"] = self._tools()
        if form.is_("task", "json-object"):
            fields["response_format"] = {"type": "json_object"}
        elif form.is_("task", "json-schema"):
            named = {"name": "Order", "strict": True, "schema": self.answer_schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": named}
        return fields

    def _tools(self) -> list[Json]:
        form = self.form
        description = self._tool_text(
            "the tool's description", "tools-not-in-prompt", "Find an order."
        )
        function: Json = {"name": self._name, "description": description}
        empty = {"type": "object", "properties": {}}
        if not form.is_("task", "empty-call"):
            function["parameters"] = self._parameters()
        elif not form.is_("tools", "bare"):
            function["parameters"] = empty
        if form.is_("schema", "strict"):
            function["strict"] = True

        others: list[Json] = []
        ping = {"name": _PING, "description": "Test the line."}
        if form.is_("tools", "bare"):
            others = [ping]
        elif form.is_("tools", "many"):
            others = [
                {"name": f"count_{things}", "description": f"Count {things}.", "parameters": empty}
                for things in _OTHER_TOOLS
            ]
            # An engine may show the model only the tool that it must call.
            if not form.is_("tool-choice", "named"):
                others[0]["description"] = self._tool_text(
                    "the first of many tools", "tools-not-in-prompt", "Count boats."
                )
            # One has no description, and one has a name that the wanted tool's name starts with.
            others.append({"name": _PING, "parameters": empty})
            others.append({"name": self._name[:-2], "description": "Unused.", "parameters": empty})
        elif form.is_("task", "mixed-calls"):
            others = [ping | {"parameters": empty}]
        return [{"type": "function", "function": declared} for declared in [*others, function]]

    def _parameters(self) -> Json:
        lost = "prompt-part-lost"
        about = self._tool_text("a parameter's description", lost, "Its number.", optional=True)
        required = {
            "order_id": {"type": "string", "description": about},
            "note": {"type": "string"},
        }
        parameters = object_schema(self.form, required, all_required=False)
        if self.form.keywords:
            return parameters
        for nested in parameters.get("$defs", {}).values():
            about = nested["description"]
            nested["description"] = self._tool_text("a tool's $defs", lost, about, optional=True)
        for outer in parameters["properties"].values():
            if inner := outer.get("properties"):
                name, schema = inner.popitem()
                inner[self._tool_text("a nested parameter's name", lost, name)] = schema
        return parameters

    def _tool_text(self, name: str, code: str, text: str, *, optional: bool = False) -> str:
        # An engine may leave the tools out of the prompt where calls are forbidden.
        if self.form.is_("tool-choice", "none"):
            return text
        return self._text(name, code, text, optional=optional)


@cache
def _image() -> str:
    """Return a blank image as a data URL. The check `vision` grades what a model sees."""
    # Import late, because every gate loads this module and few draw images.
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (_IMAGE_SIDE, _IMAGE_SIDE), "white").save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
