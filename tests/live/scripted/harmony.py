"""gpt-oss's format, which vLLM renders with a library and not with a template."""

import json


def write_turn(said):
    if not said.calls:
        kind = " <|constrain|>json" if said.schema else ""
        return f"<|channel|>final{kind}<|message|>{said.content}<|return|>"
    call = said.calls[0]  # <|call|> ends the turn, so there is never a second.
    beside = f"<|channel|>commentary<|message|>{said.content}<|end|><|start|>assistant"
    return (beside if said.content else "") + (
        f"<|channel|>commentary to=functions.{call.name} <|constrain|>json<|message|>"
        f"{json.dumps(call.arguments, ensure_ascii=False)}<|call|>"
    )


def read_chat(messages):
    """Return the library's messages as chat messages and tools."""
    chat, tools = [], []
    for message in messages:
        texts = [
            getattr(part, "text", None) or getattr(part, "instructions", None) or ""
            for part in message.content
        ]
        chat.append({"role": message.author.role.value, "content": "".join(texts)})
        for part in message.content:
            if functions := (getattr(part, "tools", None) or {}).get("functions"):
                tools += [{"function": tool.model_dump()} for tool in functions.tools]
    return chat, tools
