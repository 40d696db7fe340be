"""Fetch the real servers and models, once, into a cache folder."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("PREFLIGHT_LIVE_DIR", Path.home() / ".cache" / "serve-preflight"))
CONDA_PACKAGES = {
    "llama-server": "llama.cpp=9222=cpu*",
    "ollama": "ollama=0.24.0=cpu*",
    "actionlint": "actionlint",
}
LITELLM = "litellm[proxy]==1.108.22"


def program(name):
    """The path of a program from conda-forge."""

    def install(folder):
        if not shutil.which("micromamba"):
            raise SystemExit(f"micromamba is needed to install {name} from conda-forge")
        create = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge"]
        subprocess.run([*create, CONDA_PACKAGES[name]], check=True)

    return _once(name, install) / "bin" / name


def litellm():
    """The LiteLLM proxy, in an environment of its own because it pins many libraries."""

    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "-q", LITELLM], check=True)

    return _once("litellm", install) / "bin" / "litellm"


def model(size):
    """A GGUF file of SmolLM2 Instruct (135M, 360M or 1.7B), or of SmolLM3 (3B), which thinks."""
    name = "SmolLM3-3B" if size == "3B" else f"SmolLM2-{size}-Instruct"

    def install(folder):
        from huggingface_hub import snapshot_download

        from .convert import convert

        source = snapshot_download(
            f"HuggingFaceTB/{name}",
            allow_patterns=["config.json", "tokenizer*.json", "*.jinja", "model*.safetensors"],
        )
        folder.mkdir()
        convert(Path(source), folder / "smol.gguf")

    return _once(name.lower().removesuffix("-instruct"), install) / "smol.gguf"


def _once(name, install):
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / ".complete").touch()
    return folder
