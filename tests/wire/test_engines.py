"""What each engine does its own way. Unless a test says so, the shapes are read from its source."""

import anyio
import pytest
from starlette.responses import JSONResponse, Response

from preflight.config.tier import Tier
from preflight.send.connect import discover
from tests.proxies import intercepting, rewriting
from tests.wire.test_recordings import connect, load, replayed, serving


def sglang(**routes):
    recorded = {
        f"/v1/{name}": replayed(load(f"sglang/get_v1_{name}")) for name in ("models", "loads")
    }
    pages = {"/v1/chat/completions": replayed(load("sglang/wrong_model")), **recorded}
    return serving(pages | {f"/{name}": page for name, page in routes.items()})


def test_a_mistral_tokenizer_gets_its_switch_as_an_effort(sim, gate):
    async def mistral(scope, body):
        if "chat_template_kwargs" in body and "chat" in scope["path"]:
            why = "chat_template is not supported for Mistral tokenizers."
            return JSONResponse({"error": {"message": why}}, 400)
        return None

    serve = sim(through=intercepting(mistral))
    outcome = gate(serve, "smoke", "--thinking-mode", "disabled")
    assert (outcome.exit, {each["reasoning_effort"] for each in serve.requests}) == (0, {"none"})


def test_tokenize_is_told_the_effort(sim, gate):
    efforts = set()

    async def note(scope, body):
        if scope["path"] == "/tokenize":
            efforts.add(body.get("reasoning_effort"))

    gate(
        sim(through=intercepting(note)), "needle", "--needle-ctx", "1k", "--reasoning-effort", "low"
    )
    assert efforts == {"low"}


def test_a_hot_weight_update_changes_sglangs_fingerprint(host):
    start = {"model_path": "a", "weight_version": "default"}

    def fingerprint(**now):
        app = sglang(server_info=JSONResponse(start), model_info=JSONResponse(start | now))
        return connect(host(app))[0].identity.fingerprint

    before = connect(host(sglang(server_info=JSONResponse(start))))[0].identity.fingerprint
    assert fingerprint() == before
    assert len({before, fingerprint(model_path="b"), fingerprint(weight_version="2")}) == 3


def test_sglang_tells_its_pool_in_its_recorded_loads(host, cli):
    pool = cli("pool", "--base-url", host(sglang()), "--json").json
    assert [pool[key] for key in ("pool_tokens", "slots", "kv_gib")] == [16_384, 2048, 0.875]


def test_sglang_has_retracted_nothing_until_it_has_the_counter(host):
    page = Response("sglang:prompt_tokens_total 5\n")
    assert connect(host(sglang(metrics=page)))[1].preemptions == 0


def test_a_name_that_sglang_does_not_list_fails_without_smoke_too(host, gate):
    outcome = gate(host(sglang()), "json", "--model", "nope")
    assert "model-not-listed" in outcome.causes


def test_data_parallel_vllm_has_a_pool_for_each_engine(host, cli):
    info = 'vllm:cache_config_info{{engine="{}",kv_cache_size_tokens="1000"}} 1\n'
    pages = {
        "/v1/models": JSONResponse({"data": [{"id": "m", "owned_by": "vllm"}]}),
        "/metrics": Response("".join(map(info.format, range(4)))),
    }
    pool = cli("pool", "--base-url", host(serving(pages)), "--depths", "600,1500", "--json").json
    assert (pool["pool_tokens"], pool["engines"]) == (4000, 4)
    assert [each["sessions"] for each in pool["projections"]] == [4, 0]


def test_llama_cpp_in_router_mode_is_asked_about_the_model(host):
    asked = {}

    async def app(scope, receive, send):
        asked[scope["path"]] = scope["query_string"]
        cards = [{"id": name, "owned_by": "llamacpp", "status": {}} for name in ("a b", "c")]
        await JSONResponse({"data": cards})(scope, receive, send)

    connect(host(app), "a b")
    assert {asked[path] for path in ("/props", "/metrics", "/slots")} == {
        b"model=a+b&autoload=false"
    }


@pytest.mark.parametrize("tier", [{"thinking_mode": "disabled"}, {"reasoning_effort": "none"}])
def test_llama_cpp_gets_no_effort_at_the_top_level(tier, sim):
    target = anyio.run(discover, Tier(base_url=sim().url, engine="llama.cpp", **tier))
    assert target.short_request().reasoning_effort == "none"


def test_ollama_with_context_shift_off_refuses_cleanly(sim, gate):
    async def refuse(scope, body):
        why = "the input length exceeds the context length"
        return JSONResponse({"error": {"message": why}}, 400) if len(str(body)) > 9000 else None

    serve = sim(through=intercepting(refuse))
    assert gate(serve, "needle", tier='engine = "ollama"').causes == ["context-too-small"]


@pytest.mark.slow
def test_sglangs_metadata_draws_no_warning_from_the_official_client(sim, gate, recwarn):
    field = '"metadata": {"weight_versions": [{"version": "default"}]}, "created"'
    outcome = gate(sim(through=rewriting('"created"', field)), "sdk")
    assert (outcome.exit, [each for each in recwarn if "Pydantic" in str(each.message)]) == (0, [])
