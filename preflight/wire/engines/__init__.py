"""What each engine does in its own way, one module an engine."""

from .base import Engine
from .litellm import LiteLlm
from .llamacpp import LlamaCpp
from .ollama import Ollama
from .sglang import SgLang
from .vllm import Vllm

ENGINES: tuple[Engine, ...] = (Vllm(), SgLang(), LlamaCpp(), Ollama(), LiteLlm())
UNKNOWN = Engine()

__all__ = ["ENGINES", "UNKNOWN", "Engine"]
