"""How each client is started, and how it reads a file."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .. import install
from .isolation import is_isolated

LIBRARIES = ("openai-agents", "langchain", "pydantic-ai")
CLIENTS = (*install.AGENTS, *LIBRARIES)
KEY = "sk-only-for-this-test"


def reading(client, path):
    """Return the name and the arguments of the call with which a client reads a file."""
    is_image = path.suffix == ".png"
    if client == "claude-code":
        return "Read", {"file_path": str(path)}
    if client == "opencode":
        return "read", {"filePath": str(path)}
    if client == "codex" and not is_image:
        return "exec_command", {"cmd": f"cat {path}"}
    return "view_image" if is_image else "read_file", {"path": str(path)}


@dataclass
class Ending:
    # It is None if the client was stopped.
    exit: int | None
    answer: str
    log: str


def run_client(client, url, model, folder, prompts, should_stop=lambda: False):
    """Give a client each prompt in turn, as one session in `folder`."""
    assert is_isolated(), "a client may run only where there is no network but loopback"
    (home := folder.with_name(f"{folder.name}-home")).mkdir(exist_ok=True)
    commands, env = _commands(client, url, model, home, prompts)
    env |= {"PATH": "/usr/bin:/bin", "HOME": str(home)}
    out, err = home / "out.txt", home / "err.txt"
    for command in commands:
        with out.open("w") as stdout, err.open("w") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
            process = subprocess.Popen(
                command, cwd=folder, env=env, start_new_session=True, **streams
            )
        try:
            while (exit := process.poll()) is None and not should_stop():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if exit != 0:
            break
    return Ending(exit, out.read_text(), err.read_text())


def _commands(client, url, model, home, prompts):
    if client in LIBRARIES:
        script = Path(__file__).with_name("library.py")
        env = {"PYTHONPYCACHEPREFIX": str(install.CACHE / "agent-libraries" / "bytecode")}
        return [[install.agent_libraries(), script, client, url, model, *prompts]], env
    program = install.coding_agent(client)
    if client == "claude-code":
        env = {
            "ANTHROPIC_BASE_URL": url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        first, again = [program, "-p", "--allowedTools=WebSearch", "--model", model], ["--continue"]
    elif client == "codex":
        provider = f'{{name="local",base_url="{url}",env_key="KEY",wire_api="responses"}}'
        first = [program, "exec", "--skip-git-repo-check", "-s", "read-only", "-m", model]
        first += ["-c", "model_provider=local", "-c", f"model_providers.local={provider}"]
        env, again = {"KEY": KEY}, ["resume", "--last"]
    else:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": url, "apiKey": KEY},
            "models": {model: {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
        }
        (config := home / "opencode.json").write_text(json.dumps({"provider": {"local": provider}}))
        off = ("MODELS_FETCH", "DEFAULT_PLUGINS", "AUTOUPDATE")
        env = {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {"OPENCODE_CONFIG": str(config)}
        first, again = [program, "run", "-m", f"local/{model}"], ["--continue"]
    return [[*first, *again * bool(index), prompt] for index, prompt in enumerate(prompts)], env
