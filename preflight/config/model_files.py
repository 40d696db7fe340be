"""A model's own template and settings, read from its folder as transformers reads them."""

import hashlib
import json
from dataclasses import dataclass
from importlib.util import find_spec
from os.path import lexists
from pathlib import Path
from typing import Any

from ..errors import UsageError
from .secrets import digest
from .text import MIB, read_text

_LARGEST_TEMPLATE, _LARGEST_FILE = MIB, 128 * MIB
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


@dataclass(frozen=True)
class ModelFiles:
    # Jinja source by name. It is empty for a format that is written in code.
    templates: dict[str, str]
    # The variables that a template gets, such as `bos_token`.
    special_tokens: dict[str, str]
    # The path of tokenizer.json, if the folder has one.
    tokenizer: Path | None
    tokenizer_config: dict[str, Any]
    generation_config: dict[str, Any]
    # The sampling settings that generation_config.json advises.
    sampling: dict[str, float]

    def template_for(self, *, tools: bool) -> str | None:
        return (tools and self.templates.get("tool_use")) or self.templates.get("default")

    def read_tokenizer(self) -> str:
        """Return the text of tokenizer.json, which is empty if the folder has none."""
        return _read(self.tokenizer) if self.tokenizer else ""

    def digest(self) -> str:
        """Return a hash that changes when the files would make other prompts."""
        vocabulary = hashlib.sha256(self.read_tokenizer().encode()).hexdigest()
        return digest([self.templates, self.special_tokens, vocabulary])


def read_model_files(folder: Path) -> ModelFiles:
    if not folder.is_dir():
        raise UsageError(
            f"model_files: {folder} is not a folder; name a local one that has the model's "
            "tokenizer.json and chat template"
        )
    config, tokenizer = _table(folder / "tokenizer_config.json"), folder / "tokenizer.json"
    templates = _templates(folder, config)
    if not (templates or config or lexists(tokenizer) or any(folder.glob("tekken*.json"))):
        raise UsageError(
            f"model_files: {folder} has no tokenizer.json, tokenizer_config.json or chat template"
        )
    # Files from before `added_tokens_decoder` keep their special tokens in a second file.
    older = _table(folder / "special_tokens_map.json")
    named = older | config if "added_tokens_decoder" in config else config | older
    if isinstance(extra := config.get("extra_special_tokens"), dict):
        named |= extra
    special_tokens = {}
    for name, token in named.items():
        text = token.get("content") if isinstance(token, dict) else token
        if name.endswith("_token") and isinstance(text, str):
            special_tokens[name] = text
    generation = _table(path := folder / "generation_config.json")
    sampling = {name: generation[name] for name in _SAMPLING if generation.get(name) is not None}
    for name, value in sampling.items():
        if type(value) not in (int, float) or not abs(value) < 2**63:
            raise UsageError(f"{path}: {name} must be a number, and is {json.dumps(value)[:40]}")
    found = tokenizer if lexists(tokenizer) else None
    return ModelFiles(templates, special_tokens, found, config, generation, sampling)


def require_tokenizers() -> None:
    if find_spec("tokenizers") is None:
        raise UsageError(
            "model_files needs the tokenizers library: pip install 'serve-preflight[template]'"
        )


def _templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    paths = {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if lexists(default := folder / "chat_template.jinja"):
        paths["default"] = default
    in_files = {name: _read(path, _LARGEST_TEMPLATE) for name, path in paths.items()}
    if "default" in in_files:
        return in_files
    source = folder / "chat_template.json"
    if not (given := _table(source).get("chat_template")):
        source, given = folder / "tokenizer_config.json", config.get("chat_template") or {}
    if isinstance(given, str):
        given = {"default": given}
    elif isinstance(given, list) and all(isinstance(entry, dict) for entry in given):
        given = {str(entry.get("name")): entry.get("template") for entry in given}
    if not (isinstance(given, dict) and all(isinstance(text, str) for text in given.values())):
        raise UsageError(f"{source}: chat_template must be text, or a list of named templates")
    return given | in_files


def _table(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty one if there is no such file."""
    if not lexists(path):
        return {}
    try:
        table = json.loads(_read(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: it is not JSON: {error}") from None
    if not isinstance(table, dict):
        raise UsageError(f"{path}: expected a JSON object")
    return table


def _read(path: Path, limit: int = _LARGEST_FILE) -> str:
    text = read_text(path, limit)
    if text.startswith("version https://git-lfs"):
        raise UsageError(f"{path}: it is only a Git LFS pointer; fetch it with `git lfs pull`")
    return text
