"""One model, served in ways that are harmless and in ways that change it."""

import subprocess
from pathlib import Path

from . import install
from .servers import llama_server

_OTHER_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


def quantised(size, kind):
    """The model with every tensor at this type."""
    source = install.model(size)
    if not (target := source.with_name(f"{kind}.gguf")).exists():
        program = install.program("llama-server").with_name("llama-quantize")
        command = [program, "--allow-requantize", "--pure", source, f"{target}.part", kind, "1"]
        subprocess.run(command, check=True, capture_output=True)
        Path(f"{target}.part").rename(target)
    return target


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
