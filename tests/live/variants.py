"""One model, served in ways that are harmless and in ways that change it."""

import json
import subprocess
from pathlib import Path

from . import install
from .servers import llama_server, sglang, vllm

_OTHER_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


def quantised(size, kind):
    """The model at this type, with its embeddings at 4 bits."""
    source = install.model(size)
    if not (target := source.with_name(f"{kind}.gguf")).exists():
        program = install.program("llama-server").with_name("llama-quantize")
        flags = ["--allow-requantize", "--token-embedding-type", "q4_0"]
        command = [program, *flags, source, f"{target}.part", kind, "1"]
        subprocess.run(command, check=True, capture_output=True)
        Path(f"{target}.part").rename(target)
    return target


def safetensors(**config):
    """A folder of SmolLM2-135M for vLLM and SGLang, with these keys of its config changed."""
    from huggingface_hub import snapshot_download

    wanted = ["*config.json", "tokenizer.json", "model.safetensors"]
    source = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted))
    (folder := install.model("135M").parent / "-".join(["safetensors", *config])).mkdir(
        exist_ok=True
    )
    for file in source.iterdir():
        if file.name != "config.json" and not (folder / file.name).exists():
            (folder / file.name).symlink_to(file.resolve())
    changed = json.loads((source / "config.json").read_text()) | config
    (folder / "config.json").write_text(json.dumps(changed))
    return folder


def smol(*flags, size="135M"):
    return llama_server(*flags, size=size, template=["--jinja"])


HARMLESS = {
    "restart": smol,
    "batching": lambda: smol("-np", "4", "-kvu"),
    "no flash attention": lambda: smol("-fa", "off", "-ctk", "f16", "-ctv", "f16"),
}
CHANGES = {
    "4-bit weights": lambda: smol("-m", quantised("135M", "Q4_0")),
    "4-bit KV cache": lambda: smol("-ctk", "q4_0", "-ctv", "q4_0"),
    "another template": lambda: smol("--chat-template", _OTHER_TEMPLATE),
    "another model": lambda: smol(size="360M"),
}
ON_TORCH = {
    "vLLM": lambda: vllm(model=safetensors()),
    "vLLM with another RoPE base": lambda: vllm(model=safetensors(rope_theta=50_000)),
    "SGLang": lambda: sglang(model=safetensors()),
}
