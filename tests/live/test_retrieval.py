"""Embeddings, rerank and pictures on real engines, and their routes through a real LiteLLM."""

import pytest

from tests.conftest import write_config

from . import install, litellm
from .litellm import CANDIDATE, LIVE, row
from .servers import infinity, vllm_with

pytestmark = pytest.mark.live

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLS = '{"pooling_type": "CLS"}'
SEER = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.mark.parametrize(
    ("model", "api"),
    [(EMBEDDER, "embeddings"), pytest.param(RERANKER, "rerank", marks=pytest.mark.deep)],
)
def test_a_bare_url_passes_every_check_and_is_measured(model, api, cli):
    with vllm_with(install.model_folder(model)) as url:
        outcome = cli("--base-url", url, "--checks", "all", "--seed", 1, "--json")
        bench = cli("bench", "--base-url", url, "--requests", 8, "--json")
    assert (outcome.exit, outcome.codes) == (0, set())
    passed = {each["name"] for each in outcome.json["results"] if each["passed"]}
    assert passed >= {api, "long-input", "input-overflow"}
    assert (bench.exit, bench.json["requests"], bench.json["errors"]) == (0, 8, 0)


@pytest.mark.deep
@pytest.mark.parametrize(
    ("model", "api", "window"), [(EMBEDDER, "embeddings", 256), (RERANKER, "rerank", 512)]
)
def test_infinity_reads_its_window_and_no_more(model, api, window, cli):
    with infinity(install.model_folder(model)) as url:
        gated = ["--base-url", url, "--api", api, "--seed", 1, "--json"]
        fits = cli(*gated, "--checks", "all", "--needle-ctx", window)
        cut = cli(*gated, "--checks", "long-input", "--needle-ctx", 2 * window)
        bench = cli("bench", "--base-url", url, "--requests", 8, "--json")
    if api == "embeddings":
        # It cuts a unit vector to `dimensions`, and does not scale it again.
        [finding] = fits.findings
        assert finding["code"] == "form-changes-vector"
        assert "with dimensions 192, a text gets a vector of length 0." in finding["message"]
    else:
        assert (fits.exit, fits.codes) == (0, set())
    assert fits.result("long-input")["passed"]
    assert fits.json["serve"].items() >= {"engine": "infinity", "version": "0.0.78"}.items()
    assert (cut.exit, cut.causes) == (1, ["input-truncated"])
    assert (bench.json["requests"], bench.json["errors"]) == (8, 0)


@pytest.mark.deep
def test_a_restart_with_the_wrong_pooling_is_caught_against_the_baseline(cli):
    def gated(url):
        write_config(url, 'api = "embeddings"')
        return cli("--tier", "fast", "--checks", "all", "--seed", 1, "--json")

    with vllm_with(install.model_folder(EMBEDDER)) as url:
        assert gated(url).codes == set()
        assert cli("baseline", "--json").json["has_reference"]
        assert gated(url).result("drift")["passed"]
        assert cli("bench", "--tier", "fast", "--requests", 8).exit == 0
    with vllm_with(install.model_folder(EMBEDDER), "--pooler-config", CLS) as url:
        outcome = gated(url)
    assert (outcome.exit, outcome.causes) == (1, ["vectors-moved"])


@pytest.mark.deep
def test_smolvlm_reads_the_pictures(gate):
    one_tile = ("--mm-processor-kwargs", '{"size": {"longest_edge": 512}}')
    small = ("--max-model-len", "2048", "--limit-mm-per-prompt", '{"image": 2}')
    with vllm_with(install.model_folder(SEER), *one_tile, *small) as url:
        outcome = gate(url, "vision")
    assert outcome.exit == 0, outcome.findings
    assert outcome.codes <= {"image-pair-unread"}
    assert set(outcome.json["supports"].values()) == {"yes"}


@pytest.mark.deep
def test_a_candidate_that_breaks_only_the_embeddings_route_is_undone(sim, cli, monkeypatch):
    old_chat, new_chat, embedder, reranker = (sim().url for _ in range(4))

    def config(chat, embedding_model="sim"):
        search = row("search", embedder, embedding_model) | {"model_info": {"mode": "embedding"}}
        ranker = row("ranker", reranker, "sim") | {"model_info": {"mode": "rerank"}}
        ranker["litellm_params"]["model"] = "hosted_vllm/sim"
        return litellm.config(row("fast", chat, "sim"), search, ranker)

    def promote(text):
        CANDIDATE.write_text(text)
        flags = ["--candidate", CANDIDATE, "--allow-simulated", "--yes", "--json"]
        return cli("promote", "--tier", "fast", *flags)

    others = f"""
        [tiers.search]
        base_url = "{embedder}"
        api = "embeddings"
        route = "search"
        [tiers.ranker]
        base_url = "{reranker}"
        api = "rerank"
        route = "ranker"
        """
    with litellm.proxy(old := config(old_chat), monkeypatch) as (_, router):
        write_config(new_chat, 'route = "fast"\nchecks = ["smoke"]', others + router)
        for tier in ("search", "ranker"):
            assert cli("--tier", tier, "--checks", "route", "--json").codes == set()
        outcome = promote(config(new_chat, "last-months-model"))
    assert (outcome.exit, outcome.json["outcome"]) == (1, "rolled-back")
    [finding] = outcome.findings
    assert (finding["code"], finding["message"][:8]) == ("other-route-broken", "'search'")
    assert LIVE.read_text() == old


@pytest.mark.deep
def test_a_first_promotion_is_held_to_the_vectors_of_its_route(sim, cli, monkeypatch):
    old, new = sim(context=256), sim("embed-wrong-pooling", context=256)

    def config(serve):
        return litellm.config(row("fast", serve.url, "sim") | {"model_info": {"mode": "embedding"}})

    flags = ["--candidate", CANDIDATE, "--allow-simulated", "--yes", "--json"]
    with litellm.proxy(config(old), monkeypatch) as (_, router):
        write_config(new.url, 'api = "embeddings"\nroute = "fast"', router)
        CANDIDATE.write_text(config(new))
        refused = cli("promote", "--tier", "fast", *flags)
        assert (refused.json["outcome"], refused.codes) == ("refused", {"vectors-moved"})
        new.settings.faults = ("embed-half-precision",)
        promoted = cli("promote", "--tier", "fast", *flags)
    assert (promoted.json["outcome"], promoted.codes) == ("promoted", set())
