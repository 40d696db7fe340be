"""One request as the simulator understands it, and the answer that it is forming."""

import json
from dataclasses import dataclass, field
from typing import Any

from . import tokenizer
from .pictures import TOKENS, Picture, look_at
from .sampling import Sampling

Json = dict[str, Any]


class RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def body(self) -> Json:
        kind = {400: "BadRequestError", 404: "NotFoundError"}.get(self.status, "Error")
        return {"error": {"message": str(self), "type": kind, "param": None, "code": self.status}}


@dataclass
class Turn:
    role: str
    text: str
    as_parts: bool = False
    call_ids: list[str] = field(default_factory=list)
    calls: str = ""
    # The key is the name of the field that held it.
    reasoning: dict[str, str] = field(default_factory=dict)
    pictures: list[Picture] = field(default_factory=list)


@dataclass
class Call:
    name: str
    arguments: Json
    id: str = ""
    # The JSON text, set once decoding has had the chance to cut it.
    written: str = ""


@dataclass
class Exchange:
    body: Json
    model: str | None
    turns: list[Turn]
    tools: list[Json]
    choice: str | Json
    schema: Json | None
    stops: list[str]
    cap: int | None
    streamed: bool
    switch: bool | None
    sampling: Sampling
    thinks: bool = False
    thought_tokens: int = 0
    api_key: str = ""
    api: str = "chat"

    # Set by the serve, before the model runs.
    number: int = 0
    batch: int = 1
    context: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    # The serve has had the very same prompt before.
    is_repeat: bool = False
    # The serve is in a bad state, which every later request inherits.
    poisoned: bool = False
    neighbours: list["Exchange"] = field(default_factory=list, repr=False)
    tokens: list[str] = field(default_factory=list, repr=False)
    # The other requests whose prefill is under way, and the latest whose clients left.
    prefilling: list["Exchange"] = field(default_factory=list, repr=False)
    cancelled: list["Exchange"] = field(default_factory=list, repr=False)
    has_prefilled: bool = False
    was_retried: bool = False
    # The start of its prompt was cached once, and has been evicted since.
    was_evicted: bool = False
    # Its prompt fits in the pool, and is put out again as the running answers grow.
    is_preempted: bool = False
    # The pool has begun to evict, while long answers are being decoded in it.
    is_under_pressure: bool = False

    reasoning: str = ""
    content: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: str = "stop"
    stopped_at: str | None = None
    output_tokens: int = 0
    # Which of the request's `n` this is.
    index: int = 0
    # For each sampled token of the content, the logprobs that it was drawn from.
    drawn_from: list[dict[str, float]] = field(default_factory=list)
    # The same for a long thought, which has None where the model was sure.
    thought_from: list[dict[str, float] | None] = field(default_factory=list)

    # What goes out: `whole` unstreamed, `events` streamed. An event is JSON, or text to send as is.
    whole: Json = field(default_factory=dict)
    events: list[Json | str] = field(default_factory=list)
    delivery: str = "normal"

    @property
    def runs_to_cap(self) -> bool:
        return bool(self.body.get("ignore_eos") and self.cap)

    def prompt(self) -> str:
        if self.api == "completions":
            return "".join(turn.text for turn in self.turns)
        declared = [("tools", json.dumps(self.tools))] if self.tools else []
        asked_at = max((i for i, turn in enumerate(self.turns) if turn.role == "user"), default=0)
        for index, turn in enumerate(self.turns):
            # As in most templates, reasoning is kept only within the tool loop that is under way.
            thought = next(iter(turn.reasoning.values()), "") if index > asked_at else ""
            # Every image has the same tokens, as in a real prompt.
            seen = " image" * TOKENS * len(turn.pictures)
            declared.append((turn.role, thought + seen + turn.text + turn.calls))
        return tokenizer.render(declared)

    def deltas(self) -> list[Json]:
        chunks = [event for event in self.events if isinstance(event, dict)]
        return [choice["delta"] for chunk in chunks for choice in chunk.get("choices", ())]

    def bodies(self) -> list[Json]:
        """Return the JSON bodies that are sent, streamed or not."""
        return [body for body in self.events or [self.whole] if isinstance(body, dict)]

    def of_type(self, *kinds: str) -> list[Json]:
        """Return the events of these types, for an API whose events have a type."""
        return [
            event for event in self.events if isinstance(event, dict) and event["type"] in kinds
        ]

    def call_entries(self) -> list[Json]:
        """Return the tool-call objects that are sent, streamed or not."""
        holders = self.deltas() if self.streamed else [self.whole["choices"][0]["message"]]
        return [entry for holder in holders for entry in holder.get("tool_calls") or ()]


def read_request(body: Json) -> Exchange:
    try:
        stop = body.get("stop") or []
        cap = body.get("max_completion_tokens") or body.get("max_tokens")
        return Exchange(
            body=body,
            model=body.get("model"),
            turns=[_read_turn(message) for message in body["messages"]],
            tools=[tool["function"] for tool in body.get("tools") or ()],
            choice=body.get("tool_choice") or "auto",
            schema=_read_schema(body.get("response_format") or {}),
            stops=[stop] if isinstance(stop, str) else list(stop),
            cap=None if cap is None else int(cap),
            streamed=bool(body.get("stream")),
            sampling=Sampling.of(body),
            switch=(body.get("chat_template_kwargs") or {}).get("enable_thinking"),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RefusalError(400, f"The request is not valid: {error!r}") from None


def _read_turn(message: Json) -> Turn:
    content = message.get("content") or ""
    as_parts = not isinstance(content, str)
    parts = [{"text": content}] if isinstance(content, str) else content
    text = "".join(part["text"] for part in parts if "image_url" not in part)
    images = [part["image_url"] for part in parts if "image_url" in part]
    pictures = [look_at(image if isinstance(image, str) else image["url"]) for image in images]
    calls = message.get("tool_calls") or ()
    written = "".join(json.dumps(call["function"]) for call in calls)
    thought = {key: message[key] for key in ("reasoning", "reasoning_content") if message.get(key)}
    ids = [call["id"] for call in calls]
    return Turn(message["role"], text, as_parts, ids, written, thought, pictures)


def _read_schema(response_format: Json) -> Json | None:
    if response_format.get("type") == "json_schema":
        return dict(response_format["json_schema"]["schema"])
    return {"type": "object"} if response_format.get("type") == "json_object" else None
