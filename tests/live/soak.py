"""Soak a real engine whose KV pool is small enough to evict, and keep the evidence.

python -m tests.live.soak llama.cpp|vllm|sglang [DURATION [EVIDENCE_DIR [SEED]]]

It prints the engine's URL once the churn has begun, and exits as `preflight soak` does.
"""

import sys

from preflight import run_soak
from preflight.cli.console import Console

from . import servers

POOL = 4096
# vLLM's blocks hold 128 tokens on a CPU unless it is told otherwise.
_VLLM_POOL = ("--block-size", "32", "--num-gpu-blocks-override", str(POOL // 32))
ENGINES = {
    # Its cache in RAM holds a few prompts more, so that some return from there and some are lost.
    "llama.cpp": lambda: servers.llama_server("-c", str(POOL), "-np", "4", "--cache-ram", "32"),
    "vllm": lambda: servers.vllm(
        "--max-model-len", "2048", *_VLLM_POOL, "--enable-prompt-tokens-details"
    ),
    "sglang": lambda: servers.sglang(
        *("--max-total-tokens", str(POOL), "--context-length", "2048", "--page-size", "16"),
        *("--enable-cache-report", "--enable-metrics"),
    ),
}


def main(engine, duration="20m", evidence_dir="evidence", seed=None):
    class Announcing(Console):
        def tell(self, message):
            super().tell(message)
            if message.startswith("soaking"):
                print(f"The soak has begun on {url}", flush=True)

    with ENGINES[engine]() as url:
        flags = {"base_url": url, "duration": duration, "evidence_dir": evidence_dir, "seed": seed}
        return Announcing({}).run(run_soak, **{key: v for key, v in flags.items() if v})


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
