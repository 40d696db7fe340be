"""One model, served in ways that are harmless and in ways that change it."""

import json
from functools import partial

from . import install
from .servers import llama_server, sglang, vllm

# It leaves out tools, and the system message that Granite's own template adds.
BARE_TEMPLATE = (
    "{% for m in messages %}<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}"
    "<|end_of_text|>\n{% endfor %}<|start_of_role|>assistant<|end_of_role|>"
)


def quantised(kind):
    return llama_server("-m", install.quantised(kind))


def granite_with(**config):
    """A folder of Granite for vLLM and SGLang, with these keys of its config changed."""
    source = install.granite()
    (folder := source.with_name("-".join([source.name, *config]))).mkdir(exist_ok=True)
    for file in source.iterdir():
        if file.name != "config.json" and not (folder / file.name).exists():
            (folder / file.name).symlink_to(file)
    changed = json.loads((source / "config.json").read_text()) | config
    (folder / "config.json").write_text(json.dumps(changed))
    return folder


HARMLESS = {
    "restart": llama_server,
    "batching": partial(llama_server, "-np", "4", "-kvu"),
    "no flash attention": partial(llama_server, "-fa", "off", "-ctk", "f16", "-ctv", "f16"),
}
CHANGES = {
    "4-bit weights": partial(quantised, "Q4_0"),
    "4-bit KV cache": partial(llama_server, "-ctk", "q4_0", "-ctv", "q4_0"),
    "another template": partial(llama_server, "--chat-template", BARE_TEMPLATE),
}
ON_TORCH = {
    "vLLM": vllm,
    "vLLM with another RoPE base": lambda: vllm(model=granite_with(rope_theta=1_000_000)),
    "SGLang": sglang,
}
