import pytest

from .servers import HERE

SEED = 1


@pytest.fixture
def gate_real(cli):
    """Gate a real serve as the small model's tier `fast`, or another of its tiers."""

    def run(url, *flags, tier="fast"):
        where = ["--config", HERE / "preflight.toml", "--evidence-dir", "evidence"]
        return cli("--tier", tier, "--base-url", url, "--seed", SEED, "--json", *where, *flags)

    return run
