"""Infinity and Text Embeddings Inference, whose routes and counts are not OpenAI's."""

import re
from pathlib import Path

import pytest

from tests.pooling_engines import as_infinity, as_tei

KINDS = {"embeddings": "embedding", "rerank": "reranker"}


@pytest.mark.slow
@pytest.mark.parametrize("api", KINDS)
def test_characters_are_not_taken_for_tokens(api, sim, gate):
    serve = sim("input-cut-at-512", through=as_infinity)
    fits = gate(serve, "long-input", tier=f'api = "{api}"\nneedle_ctx = 400')
    assert (fits.exit, fits.codes, fits.json["serve"]["engine"]) == (0, set(), "infinity")
    cut = gate(serve, "long-input", tier=f'api = "{api}"\nneedle_ctx = 2000')
    assert (cut.exit, cut.causes) == (1, ["input-truncated"])


@pytest.mark.slow
@pytest.mark.parametrize("api", KINDS)
def test_a_bare_url_of_tei_passes_and_is_measured(api, sim, cli):
    url = sim(context=512, through=as_tei(KINDS[api], 512)).url.removesuffix("/v1")
    outcome = cli("--base-url", url, "--checks", "all", "--seed", 1, "--json")
    assert (outcome.exit, outcome.codes) == (0, set())
    assert outcome.result(api)["passed"]
    assert outcome.json["serve"].items() >= {"engine": "tei", "context_limit": 512}.items()
    bench = cli("bench", "--base-url", url, "--requests", 4, "--prompt-tokens", 300, "--json")
    assert (bench.json["requests"], bench.json["errors"]) == (4, 0)


def test_a_fault_of_tei_is_replayed_at_its_own_route(sim, gate, cli):
    serve = sim("rerank-unsorted", context=512, through=as_tei("reranker", 512))
    outcome = gate(serve, "rerank", tier='api = "rerank"')
    assert outcome.causes == ["results-unsorted"]
    run = Path("evidence/fast", outcome.json["run_id"])
    assert cli("replay", run, "--bug-report", "bug.md").exit == 1
    line = re.search(r"(?m)^curl .*", Path("bug.md").read_text())[0]
    assert f"{serve.url.removesuffix('/v1')}/rerank " in line
    assert '"texts":' in line


def test_a_tei_that_wants_a_key_says_so(sim, gate, monkeypatch):
    serve = sim(context=512, through=as_tei("reranker", 512, key="only-for-this-test"))
    monkeypatch.setenv("TEI_KEY", "only-for-this-test")
    assert gate(serve, "rerank", tier='api = "rerank"\napi_key_env = "TEI_KEY"').exit == 0
    assert gate(serve, "rerank", tier='api = "rerank"').codes == {"auth-rejected"}
