"""Drift and graded suites on real servers."""

import pytest

from .servers import llama_server
from .variants import CHANGES, HARMLESS, ON_TORCH, quantised

pytestmark = [pytest.mark.live, pytest.mark.deep]


@pytest.fixture
def changed(cli):
    """Keep a control's drift, and give a function that compares a server with it."""

    def begin(control, samples):
        with control() as url:
            wanted = ["--suites", "drift", "--samples", samples, "--output", "before.json"]
            assert cli("eval", "--base-url", url, *wanted).exit == 0

        def compare(server):
            with server() as url:
                return cli("compare", "before.json", url, "--expect", "same", "--json").exit

        return compare

    return begin


def test_drift_on_llama_cpp(changed):
    compare = changed(llama_server, 24)
    exits = {name: compare(server) for name, server in (HARMLESS | CHANGES).items()}
    assert exits == dict.fromkeys(HARMLESS, 0) | dict.fromkeys(CHANGES, 1)


def test_drift_on_vllm(changed):
    compare = changed(ON_TORCH["vLLM"], 12)
    assert [compare(ON_TORCH[name]) for name in ("vLLM", "vLLM with another RoPE base")] == [0, 1]


def test_heavy_quantisation_is_worse(cli):
    with llama_server() as url:
        wanted = ["--suites", "recall", "--output", "before.json"]
        assert cli("eval", "--base-url", url, *wanted).exit == 0
        assert cli("compare", "before.json", url).exit == 0
    with quantised("TQ2_0") as url:
        assert cli("compare", "before.json", url, "--json").codes == {"suite-worse"}
