"""Embeddings and rerank: each simulated fault gives its own cause, and no difference fails."""

import json
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route

from preflight.sim.faults import FAULTS, retrieval
from tests.proxies import intercepting

BOTH = "embeddings,rerank"
# fault: its APIs, and its cause over each
FAILS = {
    "input-cut-at-512": (BOTH, "input-truncated"),
    "input-keeps-its-end": (BOTH, "input-truncated"),
    "input-middle-dropped": (BOTH, "input-truncated"),
    "input-cut-in-a-list": (BOTH, "input-truncated"),
    "input-first-line-only": (BOTH, "input-part-lost"),
    "input-ascii-only": (BOTH, "input-part-lost"),
    "rerank-query-cut": ("rerank", "input-part-lost"),
    "embed-empty-dropped": ("embeddings", "results-miscounted"),
    "input-over-batch-size": (BOTH, "context-too-small"),
    "input-cut-to-fit": ("embeddings", "overflow-accepted"),
    "embed-batch-shuffled": ("embeddings", "vectors-crossed"),
    "embed-large-batch-degrades": ("embeddings", "batch-changes-vector"),
    "embed-load-degrades": ("embeddings", "batch-changes-vector"),
    "embed-nan-when-padded": ("embeddings", "numbers-invalid"),
    "embed-constant": ("embeddings", "outputs-constant"),
    "embed-wrong-weights": ("embeddings", "meaning-lost"),
    "embed-dropout-on": ("embeddings", "vector-unsteady"),
    "embed-duplicates-merged": ("embeddings", "results-miscounted"),
    "embed-cut-after-scaling": ("embeddings", "form-changes-vector"),
    "embed-base64-doubles": ("embeddings", "base64-wrong"),
    "embed-index-restarts": ("embeddings", "index-wrong"),
    "rerank-scores-tied": ("rerank", "outputs-constant"),
    "rerank-head-missing": ("rerank", "meaning-lost"),
    "rerank-batch-leaks": ("rerank", "batch-changes-score"),
    "rerank-top-n-ignored": ("rerank", "top-n-wrong"),
    "rerank-cut-before-sorting": ("rerank", "top-n-wrong"),
    "rerank-unsorted": ("rerank", "results-unsorted"),
    "rerank-index-is-rank": ("rerank", "index-wrong"),
}
WARNS = {
    "embed-not-unit": ("embeddings", "vectors-not-unit"),
    "embed-options-ignored": ("embeddings", "option-ignored"),
    "input-cut-to-fit": ("rerank", "overflow-accepted"),
}
# Only a baseline shows these, in tests/evals/test_pooled.py.
MOVES = ["embed-wrong-pooling"]
OURS = {name: each for name, each in FAULTS.items() if each.tamper.__module__ == retrieval.__name__}
HARMLESS = [name for name, fault in OURS.items() if fault.harmless]


def answering(change):
    """`change` takes the body of a POST, and gives a reply, or None to pass it on."""

    async def handle(scope, body):
        return change(body) if body else None

    return intercepting(handle)


def telling_no_limit(app):
    models = Route("/v1/models", JSONResponse({"data": [{"id": "sim"}]}))
    return Starlette(routes=[models, Mount("/", app)])


def test_every_fault_has_a_row_here():
    assert {*FAILS, *WARNS, *HARMLESS, *MOVES} == set(OURS)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAILS)
def test_a_fault_fails_with_its_own_cause_and_no_other(fault, sim, gate):
    apis, code = FAILS[fault]
    serve = sim(fault, context=1024, ttft_ms=10 * ("load" in fault))
    for api in apis.split(","):
        outcome = gate(serve, "all", "--api", api)
        symptoms = {"overflow-accepted", "overflow-unclean"} if "input" in fault else set()
        assert (outcome.exit, outcome.causes[0]) == (1, code)
        assert set(outcome.causes) <= {code, *symptoms}


@pytest.mark.slow
@pytest.mark.parametrize("fault", WARNS)
def test_stock_behaviour_warns_and_passes(fault, sim, gate):
    api, code = WARNS[fault]
    outcome = gate(sim(fault, context=1024), "all", "--api", api)
    assert (outcome.exit, outcome.codes) == (0, {code})


@pytest.mark.slow
@pytest.mark.parametrize("difference", HARMLESS)
def test_a_harmless_difference_passes_every_check(difference, sim, gate):
    api = {"embed": "embeddings", "rerank": "rerank", "input": BOTH}[difference.split("-")[0]]
    outcome = gate(sim(difference, context=1024), "all", "--api", api)
    assert (outcome.exit, outcome.codes) == (0, set())


@pytest.mark.slow
@pytest.mark.parametrize("window", [128, 32768])
def test_a_healthy_serve_proves_its_own_window(window, sim, gate):
    outcome = gate(sim(context=window), "all", "--api", BOTH)
    assert (outcome.exit, outcome.codes) == (0, set())
    assert outcome.json["supports"] == {"base64": "yes", "dimensions": "yes"}
    for api in BOTH.split(","):
        proven = outcome.result(f"long-input@{api}")["metrics"]["proven_tokens"]
        assert 0.9 * window <= proven <= window


@pytest.mark.slow
@pytest.mark.parametrize("api", BOTH.split(","))
def test_a_small_window_is_filled_whatever_the_text(api, sim, gate):
    serve = sim(context=128)
    for seed in range(12):
        assert gate(serve, "long-input", "--api", api, "--seed", seed).codes == set()


@pytest.mark.slow
def test_a_tier_may_promise_a_small_window_and_no_more_than_its_serve_holds(sim, gate):
    serve = sim(context=256)
    assert gate(serve, tier='api = "embeddings"\nneedle_ctx = 256').exit == 0
    assert gate(serve, tier='api = "embeddings"\nneedle_ctx = 320').causes == ["context-too-small"]


def test_the_finding_says_where_an_input_is_cut(sim, gate):
    outcome = gate(sim("input-cut-at-512", context=8192), "long-input", "--api", "embeddings")
    [finding] = outcome.findings
    read = int(finding["message"].split("all of about ")[1].split()[0])
    assert 400 < read < 560


@pytest.mark.slow
@pytest.mark.parametrize("api", BOTH.split(","))
@pytest.mark.parametrize(
    ("fault", "context"),
    [("input-cut-at-512", 1024), ("input-cut-in-a-list", 1024), ("input-cut-to-fit", 5000)],
)
def test_with_no_window_declared_a_silent_cut_fails(fault, context, api, sim, gate):
    serve = sim(context=context, through=telling_no_limit)
    healthy = gate(serve, None, "--api", api)
    assert (healthy.exit, healthy.codes) == (0, {"window-undeclared"})
    serve.settings.faults = (fault,)
    outcome = gate(serve, None, "--api", api)
    assert (outcome.exit, outcome.causes) == (1, ["input-truncated"])
    assert gate(serve, tier=f'api = "{api}"\nneedle_ctx = 400').exit == 0


@pytest.mark.slow
def test_with_no_window_declared_the_search_ends_at_32k(sim, gate):
    serve = sim("input-read-in-chunks", "embed-half-precision", through=telling_no_limit)
    outcome = gate(serve, "long-input", "--api", "embeddings")
    assert (outcome.exit, outcome.codes) == (0, {"window-undeclared"})
    assert outcome.findings[0]["message"].startswith("about 32,768 tokens")


@pytest.mark.slow
def test_a_cut_at_the_serves_own_limit_fails_unless_the_tier_says_that_inputs_fit(sim, gate):
    serve = sim(context=512)
    assert gate(serve, tier='api = "embeddings"').exit == 0
    serve.settings.faults = ("input-cut-to-fit",)
    assert gate(serve, tier='api = "embeddings"').causes == ["overflow-accepted"]
    assert gate(serve, tier='api = "embeddings"\nneedle_ctx = 512').exit == 0


@pytest.mark.slow
def test_an_ignored_option_fails_a_tier_that_sends_it(sim, gate):
    serve, tier = sim(context=256), 'api = "embeddings"\nextra_body.dimensions = 96'
    assert gate(serve, "embeddings", tier=tier).exit == 0
    serve.settings.faults = ("embed-options-ignored",)
    assert gate(serve, "embeddings", tier=tier).causes == ["option-ignored"]


def test_a_count_that_never_rises_does_not_make_the_input_grow_without_end(sim, gate, monkeypatch):
    monkeypatch.setattr(
        "preflight.sim.pooling._envelope", lambda _: {"usage": {"prompt_tokens": 9}}
    )
    outcome = gate(sim("input-read-in-chunks", context=1024), "long-input", "--api", "embeddings")
    assert outcome.causes == ["context-too-small"]
    assert max(path.stat().st_size for path in Path().rglob("requests/*.json")) < 20_000


def test_a_serve_that_reads_no_input_is_not_said_to_cut_it(sim, gate):
    outcome = gate(sim("embed-constant", context=1024), "long-input", "--api", "embeddings")
    assert outcome.causes == ["input-unheeded"]


def test_a_refusal_of_base64_fails_since_clients_ask_for_it(sim, gate):
    def refuse(body):
        return Response("no", 400) if body.get("encoding_format") == "base64" else None

    outcome = gate(sim(through=answering(refuse)), "embeddings", "--api", BOTH)
    assert (outcome.causes, outcome.json["supports"]["base64"]) == (["base64-wrong"], "broken")


@pytest.mark.parametrize(
    ("api", "body", "code"),
    [
        ("embeddings", '{"data": [{"embedding": [null, 1]}]}', "numbers-invalid"),
        ("embeddings", '{"data": [{"embedding": [0, 0.0]}]}', "numbers-invalid"),
        ("embeddings", '{"data": [{"embedding": []}]}', "numbers-invalid"),
        ("embeddings", '{"data": [{"embedding": [[1, 2]]}]}', "numbers-invalid"),
        ("embeddings", '{"data": [{"embedding": [1e300, 1e300]}]}', "numbers-invalid"),
        ("embeddings", '{"data": [{"embedding": "not base64 é"}]}', "numbers-invalid"),
        ("embeddings", '{"data": [{"embedding": [1], "index": 1}]}', "index-wrong"),
        ("embeddings", '{"data": []}', "results-miscounted"),
        ("embeddings", '{"choices": []}', "reply-malformed"),
        ("rerank", '{"results": [{"index": 0, "relevance_score": NaN}]}', "numbers-invalid"),
        ("rerank", '{"results": [{"index": 0, "relevance_score": null}]}', "numbers-invalid"),
        ("rerank", '{"results": [{"index": -1, "relevance_score": 1}]}', "index-wrong"),
        ("rerank", '{"results": []}', "results-miscounted"),
        ("rerank", "<html>", "reply-malformed"),
    ],
)
def test_a_reply_that_no_client_could_use(api, body, code, sim, gate):
    serve = sim(through=answering(lambda _: Response(body)))
    outcome = gate(serve, None, "--api", api)
    assert (outcome.exit, outcome.causes) == (1, [code])


def test_no_field_of_chat_is_sent_and_the_tiers_own_are(sim, gate):
    tier = 'api = "embeddings"\nthinking_mode = "disabled"\nextra_body.input_type = "query"'
    assert gate(sim(context=1024), tier=tier).exit == 0
    sent = [json.loads(path.read_text()) for path in Path().rglob("requests/*.json")]
    assert set().union(*sent) == {"model", "input", "input_type", "encoding_format", "dimensions"}
    assert all(body["input_type"] == "query" for body in sent)
