import pytest

from .servers import HERE

SEED = 1


@pytest.fixture
def gate_real(cli):
    """Gate a real serve as the small model's tier `fast`."""

    def run(url, *flags):
        where = ["--config", HERE / "preflight.toml", "--evidence-dir", "evidence"]
        return cli("--tier", "fast", "--base-url", url, "--seed", SEED, "--json", *where, *flags)

    return run
