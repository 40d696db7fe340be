"""The profiles that we ship. `python -m tests.live.clients` derives them from the real programs."""

import json
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

from ...config.clients import client_digest, is_capture
from ...errors import UsageError, suggest
from ..derive import derive_profile
from ..profile import Profile

# For each API, the client that asks the most of a serve comes first.
TITLES = {
    "claude-code": "Claude Code",
    "codex": "Codex",
    "opencode": "opencode",
    "openai-agents": "OpenAI Agents SDK",
    "langchain": "LangChain",
    "pydantic-ai": "pydantic-ai",
}


def load_profile(client: str) -> Profile:
    if is_capture(client):
        client_digest(client)  # This refuses a pipe, which could be read only once.
        return derive_profile(Path(client), Path(client).name)
    if client not in TITLES:
        hint = f"{suggest(client, TITLES)}; for a file, write ./{client}"
        raise UsageError(f"clients: no profile is named {client!r}; {hint}")
    return Profile(**json.loads(files(__name__).joinpath(f"{client}.json").read_text("utf-8")))


def as_stored(profile: Profile) -> str:
    """Return a profile's JSON, with a line for each field, tool and kind of turn."""
    entries = []
    for key, value in asdict(profile).items():
        text = json.dumps(value)
        if value and isinstance(value, dict):
            lines = (f"{json.dumps(name)}: {json.dumps(item)}" for name, item in value.items())
            text = "{\n  " + ",\n  ".join(lines) + "\n }"
        elif value and isinstance(value, list):
            text = "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        entries.append(f' "{key}": {text}')
    return "{\n" + ",\n".join(entries) + "\n}\n"
