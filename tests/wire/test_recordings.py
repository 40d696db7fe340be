"""Replies recorded from real servers, replayed over a socket."""

import json

import anyio
import pytest
from starlette.responses import JSONResponse, Response

from preflight.config.tier import Tier
from preflight.grade.rules import scan
from preflight.send.connect import discover
from preflight.send.sender import Sender
from preflight.wire.client import Client
from preflight.wire.protocols import PROTOCOLS
from tests.conftest import ROOT

RECORDINGS = ROOT / "tests" / "recordings"


def load(name):
    return json.loads((RECORDINGS / f"{name}.json").read_text())


def replayed(recording):
    headers = {
        k: v for k, v in recording["headers"].items() if k.startswith(("x-", "content-type"))
    }
    return Response(recording["body"], recording["status"], headers)


def serving(pages):
    async def app(scope, receive, send):
        await pages.get(scope["path"], Response(status_code=404))(scope, receive, send)

    return app


@pytest.fixture
def replay(host):
    def run(name):
        async def ask():
            client = Client(Tier(base_url=host(replayed(load(name)))))
            request = load(name)["request"]
            route = request["path"].removeprefix("/v1/")
            api = route if route in PROTOCOLS else "chat"
            return await client.send_within(client.prepare_body(request["body"], api), 5)

        return anyio.run(ask)

    return run


@pytest.mark.parametrize(
    ("name", "text", "finish"),
    [
        ("llama-server/135M_smoke", "The capital of France is Paris.", "stop"),
        ("llama-server/stream_text", "Hello! How", "length"),
        ("llama-server/135M_json_schema", "{", "stop"),
        ("llama-server/needle_2k", "The secret code is 669935.", "stop"),
        ("vllm/stream_text", "Hello! How", "length"),
        ("sglang/stream_text", "Hello! How", "length"),
        ("ollama/smoke", "The capital of France is Paris.", "stop"),
        ("ollama/stream_text", "Hello", "length"),
        ("ollama/json_schema", "{", "stop"),
        ("litellm/smoke", "The capital of France is Paris.", "stop"),
        ("litellm/stream_text", "Hello", "length"),
    ],
)
def test_healthy_text(name, text, finish, replay):
    reply = replay(name)
    assert (scan(reply), reply.finish_reason) == ([], finish)
    assert reply.text.startswith(text)
    assert reply.prompt_tokens > 0


@pytest.mark.parametrize(
    "name",
    [
        f"{kind}tools_{mode}"
        for kind in ("llama-server/1.7B_", "ollama/", "litellm/")
        for mode in ("auto", "stream")
    ],
)
def test_healthy_calls(name, replay):
    reply = replay(name)
    assert scan(reply) == []
    assert [(call.name, call.arguments) for call in reply.calls] == [
        ("get_weather", {"city": "Oakland"})
    ]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_responses_read_as_chat_does(engine, replay):
    text = replay(f"{engine}/responses")
    assert (text.text, text.finish_reason) == ("Hello! How can I assist you today?", "stop")
    assert (scan(text), text.prompt_tokens, text.output_tokens) == ([], 33, 10)
    for name in ("responses_tool", "responses_tool_stream"):
        reply = replay(f"{engine}/{name}")
        assert (scan(reply), reply.finish_reason) == ([], "tool_calls")
        assert [str(call) for call in reply.calls] == ['get_weather({"city": "Oslo"})']
        assert reply.cached_tokens > 0
    assert reply.ttft_ms > 0


@pytest.mark.parametrize("mode", ["", "_stream"])
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_messages_read_as_chat_does(engine, mode, replay):
    text, call = replay(f"{engine}/messages{mode}"), replay(f"{engine}/messages_tool{mode}")
    assert (text.text, text.finish_reason) == ("Hello! How can I assist you today?", "stop")
    assert (scan(text), text.prompt_tokens, text.output_tokens) == ([], 33, 10)
    assert (scan(call), call.finish_reason) == ([], "tool_calls")
    assert [(each.name, each.arguments) for each in call.calls] == [
        ("get_weather", {"city": "Oslo"})
    ]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("wrong_reasoning_parser", "answer-in-reasoning"),
        ("no_auto_tool_choice", "tool-parser-missing"),
    ],
)
def test_a_misconfigured_vllm_has_the_same_cause_over_messages(name, code, replay):
    assert [each.code for each in scan(replay(f"vllm/messages_{name}"))] == [code]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_streamed_completion(engine, replay):
    reply = replay(f"{engine}/completions_stream")
    assert (scan(reply), reply.content, reply.prompt_tokens) == ([], " Paris, which", 5)


@pytest.mark.parametrize("mode", ["auto", "stream", "named"])
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_healthy_calls_of_granite(engine, mode, replay):
    reply = replay(f"{engine}/tools_{mode}")
    assert scan(reply) == []
    assert [(call.name, list(call.arguments)) for call in reply.calls] == [
        ("get_weather", ["city"])
    ]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("llama-server/over_context_32k", "context-too-small"),
        ("llama-server/misconfig_tiny_slot", "context-too-small"),
        ("llama-server/misconfig_no_jinja", "tool-parser-missing"),
        ("llama-server/misconfig_no_parser", "tool-markup-leak"),
        ("llama-server/misconfig_rope_linear4", "role-header-leak"),
        ("llama-server/bad_schema", "http-error"),
        ("ollama/wrong_model", "model-not-found"),
        ("litellm/over_context_32k", "context-too-small"),
        ("litellm/upstream_down", "http-error"),
        ("litellm/wrong_model", "model-not-found"),
        ("vllm/over_context_9k", "context-too-small"),
        ("vllm/over_context_32k", "context-too-small"),
        ("vllm/misconfig_no_parser_auto", "tool-parser-missing"),
        ("vllm/wrong_model", "model-not-found"),
        ("vllm/misconfig_no_auto_tool_choice", "tool-parser-missing"),
        ("vllm/misconfig_wrong_reasoning_parser", "answer-in-reasoning"),
        ("sglang/over_context", "context-too-small"),
    ],
)
def test_faults(name, code, replay):
    assert [problem.code for problem in scan(replay(name))] == [code]


def connect(url, model=None):
    async def run():
        target = await discover(Tier(base_url=url, model=model))
        await target.learn(await Sender(target).ask(target.short_request()))
        return target, await target.activity()

    return anyio.run(run)


@pytest.mark.parametrize(
    ("folder", "model", "expected"),
    [
        ("llama-server", None, ("llama.cpp", "b1-3c585b3", 8192, 0)),
        ("ollama", "s135M", ("ollama", "0.24.0", 4096, None)),
        ("litellm", None, ("litellm", "1.108.22", None, None)),
        ("vllm", None, ("vllm", "0.35.0", 8192, None)),
    ],
)
def test_each_engine_is_recognised(folder, model, expected, host):
    names = [f"{folder}/{path.stem}" for path in (RECORDINGS / folder).glob("get_*.json")]
    pages = {load(name)["request"]["path"]: replayed(load(name)) for name in names}
    pages["/v1/chat/completions"] = replayed(load("litellm/smoke"))
    target, activity = connect(host(serving(pages)), model)
    identity = target.identity
    assert (
        identity.engine,
        identity.version,
        identity.context_limit,
        activity.requests,
    ) == expected
    assert target.model in target.model_names


def test_sglang_holds_no_more_than_its_pool_and_keeps_its_launch_command(host):
    """Not a recording: these shapes are read from SGLang's source."""
    info = {"version": "1.0.1", "max_total_num_tokens": 9000, "launch_command": "--api-key hush"}
    pages = {
        "/v1/models": JSONResponse(
            {"data": [{"id": "m", "owned_by": "sglang", "max_model_len": 32768}]}
        ),
        "/server_info": JSONResponse(info),
        "/v1/chat/completions": JSONResponse({"object": "error", "message": "Flat"}, 400),
    }
    identity = connect(host(serving(pages)))[0].identity
    assert (identity.engine, identity.version, identity.context_limit) == ("sglang", "1.0.1", 9000)
    assert "hush" not in identity.model_dump_json()


def test_sglang_tells_its_load_and_its_start_without_metrics(host, cli):
    """Not a recording either."""
    ranks = [{"num_running_reqs": 2, "num_waiting_reqs": 1}, {"num_running_reqs": 1}]
    pages = {
        "/v1/models": JSONResponse({"data": [{"id": "m", "owned_by": "sglang"}]}),
        "/v1/loads": JSONResponse({"process_start_time": 1790000000.25, "loads": ranks}),
    }
    url = host(serving(pages))
    assert connect(url)[0].identity.boot_id == "1790000000.250"
    assert "it has 4 requests running or queued" in cli("bench", "--base-url", url).err
