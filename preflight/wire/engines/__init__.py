"""Engine-specific behaviour, with one module per engine."""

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
# Built-in engines precede plugins'. This changes in place, so an imported name stays current.
ENGINES: list[Engine] = list(BUILT_IN_ENGINES)
UNKNOWN = Engine()


def set_plugin_engines(engines: Iterable[Engine]) -> None:
    """Register the plugins' engines, replacing any that were registered before."""
    ENGINES[:] = [*BUILT_IN_ENGINES, *engines]
