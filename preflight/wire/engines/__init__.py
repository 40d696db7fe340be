"""What each engine does in its own way, one module an engine."""

from collections.abc import Iterable

from .base import Engine
from .infinity import Infinity
from .litellm import LiteLlm
from .llamacpp import LlamaCpp
from .ollama import Ollama
from .sglang import SgLang
from .tei import Tei
from .vllm import Vllm

__all__ = ["BUILT_IN_ENGINES", "ENGINES", "UNKNOWN", "Engine", "set_plugin_engines"]

BUILT_IN_ENGINES: tuple[Engine, ...] = (
    Vllm(),
    SgLang(),
    LlamaCpp(),
    Ollama(),
    LiteLlm(),
    Infinity(),
    Tei(),
)
# Ours, then the plugins'. It changes in place, so an imported name stays current.
ENGINES: list[Engine] = list(BUILT_IN_ENGINES)
UNKNOWN = Engine()


def set_plugin_engines(engines: Iterable[Engine]) -> None:
    """These take the place of those that were set before."""
    ENGINES[:] = [*BUILT_IN_ENGINES, *engines]
