"""A small model's files, and a serve that makes its prompts from such files."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import jinja2
from starlette.responses import JSONResponse, Response
from tokenizers import Tokenizer

from tests.proxies import intercepting

CONTROLS = ["<|begin|>", "<|stop|>", "<|turn|>", "<|done|>"]
BOS, EOS = 0, 1
TEMPLATE = """{{ bos_token }}<|turn|>system
Be helpful.{% for tool in tools or [] %} {{ tool | tojson }}{% endfor %}<|done|>
{% for message in messages %}
<|turn|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls %} CALL {{ call.function | tojson }}{% endfor %}<|done|>
{% endfor %}
<|turn|>assistant
{% if enable_thinking is false %}No thought.{% endif %}
"""
_WORDS = ("system", "user", "Note")


@cache
def tokenizer_json():
    """Return a byte-level BPE that has a token for each byte, and for a few words."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = map(chr, [*visible, *range(256, 512 - len(visible))])
    merges = [(word[:end], word[end]) for word in _WORDS for end in range(1, len(word))]
    tokens = [*CONTROLS, *letters, *map("".join, merges)]
    off = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    vocab = {token: index for index, token in enumerate(tokens)}
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [
                {"id": vocab[token], "content": token, "special": True} | off for token in CONTROLS
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": vocab, "merges": [*map(" ".join, merges)]},
        }
    )


def write_model(template=TEMPLATE, **tables):
    """Write the folder `model`. Each keyword is the stem of a JSON file, and its content."""
    (folder := Path("model")).mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(tokenizer_json())
    if template:
        (folder / "chat_template.jinja").write_text(template)
    config = {"bos_token": CONTROLS[BOS], "eos_token": CONTROLS[EOS]}
    for stem, table in ({"tokenizer_config": config} | tables).items():
        (folder / f"{stem}.json").write_text(json.dumps(table))
    return folder


@dataclass
class Templated:
    """Wraps the simulator, and reports the prompts that its own template and tokenizer make."""

    template: str = TEMPLATE
    tokenizer: str = field(default_factory=tokenizer_json)
    variables: dict = field(default_factory=dict)
    json_layout: dict = field(default_factory=dict)
    before: tuple = ()
    after: tuple = ()
    # "ids" as an engine does, "counts" as a router does, or "nothing".
    shows: str = "ids"
    sampling: dict | None = None

    def ids_of(self, body, tokenizer):
        environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
        layout = {"ensure_ascii": False} | self.json_layout
        environment.filters["tojson"] = lambda value: json.dumps(value, **layout)
        messages = json.loads(json.dumps(body["messages"]))
        for call in (call for message in messages for call in message.get("tool_calls", ())):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        variables = {"bos_token": CONTROLS[BOS], "messages": messages, "tools": body.get("tools")}
        variables |= self.variables | body.get("chat_template_kwargs", {})
        text = environment.from_string(self.template).render(variables)
        return [*self.before, *tokenizer.encode(text).ids, *self.after]

    def __call__(self, app):
        tokenizer = Tokenizer.from_str(self.tokenizer)
        if hasattr(tokenizer, "compile"):
            tokenizer = tokenizer.compile()

        async def choose(scope, body):
            async def answer(scope, receive, send):
                sent = []

                async def keep(message):
                    sent.append(message)

                await app(scope, receive, keep)
                reply = json.loads(b"".join(message.get("body", b"") for message in sent))
                if sent[0]["status"] == 200:
                    self._describe(reply, self.ids_of(body, tokenizer))
                await JSONResponse(reply, sent[0]["status"])(scope, receive, send)

            if scope["path"] == "/v1/chat/completions" and not body.get("stream"):
                return answer
            if scope["path"] == "/detokenize":
                text = tokenizer.decode(body["tokens"], skip_special_tokens=False)
                return JSONResponse({"prompt": text})
            if scope["path"].endswith("/render") and self.sampling:
                return JSONResponse({"sampling_params": self.sampling})
            return Response(status_code=404) if scope["path"] == "/tokenize" else None

        return intercepting(choose)(app)

    def _describe(self, reply, ids):
        written = reply["usage"]["completion_tokens"]
        reply["usage"] = {"prompt_tokens": len(ids), "completion_tokens": written}
        reply["usage"]["total_tokens"] = len(ids) + written
        if self.shows == "ids":
            reply["prompt_token_ids"] = ids
        elif self.shows == "nothing":
            del reply["usage"]
