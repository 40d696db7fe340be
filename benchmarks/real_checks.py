"""Run a tier of tests/live/preflight.toml on a healthy real server, once for each seed.

python -m benchmarks.real_checks llama.cpp 360M fast 1,2,3 [FLAG ...]
python -m benchmarks.real_checks vllm granite all 1
"""

import sys
import tempfile
from functools import partial

from preflight.cli import main
from tests.live.servers import HERE, llama_server, ollama, sglang, vllm

engine, size, tier, seeds, *more = sys.argv[1:]
# A small window keeps `overflow` affordable: Ollama computes whatever fits.
servers = {"ollama": partial(ollama, size=size, context=2048), "vllm": vllm, "sglang": sglang}
with servers.get(engine, partial(llama_server, size=size))() as url:
    flags = ["--config", str(HERE / "preflight.toml"), "--tier", tier, "--base-url", url]
    flags += ["--evidence-dir", tempfile.mkdtemp(prefix="preflight-real-")]
    flags += ["--model", "granite"] if size == "granite" else []
    codes = [main([*flags, *more, "--seed", seed]) for seed in seeds.split(",")]
print(f"{codes.count(0)} of {len(codes)} passed")
