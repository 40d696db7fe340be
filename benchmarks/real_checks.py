"""Run a tier of tests/live/preflight.toml on a healthy real server, once for each seed.

python -m benchmarks.real_checks llama.cpp|ollama|vllm|sglang TIER 1,2,3 [FLAG ...]
"""

import sys
import tempfile
from functools import partial

from preflight.cli import main
from tests.live.servers import HERE, llama_server, ollama, sglang, vllm

# A small window keeps `overflow` affordable: Ollama computes whatever fits.
SERVERS = {
    "llama.cpp": llama_server,
    "ollama": partial(ollama, context=2048),
    "vllm": vllm,
    "sglang": sglang,
}

engine, tier, seeds, *more = sys.argv[1:]
with SERVERS[engine]() as url:
    flags = ["--config", str(HERE / "preflight.toml"), "--tier", tier, "--base-url", url]
    flags += ["--evidence-dir", tempfile.mkdtemp(prefix="preflight-real-")]
    codes = [main([*flags, *more, "--seed", seed]) for seed in seeds.split(",")]
print(f"{codes.count(0)} of {len(codes)} passed")
