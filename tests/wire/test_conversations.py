"""Requests convert to each API's body and back, and replies go back as they came."""

import json
import random

import pytest

from preflight.config.secrets import Redactor
from preflight.generate import json_paths
from preflight.grade.rules import scan
from preflight.wire.exchange import Exchange
from preflight.wire.protocols import PROTOCOLS
from preflight.wire.reply import Reply
from preflight.wire.request import Request, ToolCall, Turn

APIS = ["chat", "messages", "responses"]
WORDS = ["parcel", "Москва", "東京", '"quoted"', "a\nb", " ", "<think>", "{}", "🙂"]
IMAGES = ["data:image/png;base64,iVBORw0KGgo=", "https://images.example/a.png"]
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}


def through(api, request):
    body = json.loads(json.dumps(PROTOCOLS[api].body(request)))
    return PROTOCOLS[api].request(body)


def words(rng):
    return "".join(rng.choices(WORDS, k=rng.randint(1, 4)))


def content(rng, images=True):
    parts = [
        {"type": "image_url", "image_url": {"url": rng.choice(IMAGES)}}
        if images and rng.random() < 0.4
        else {"type": "text", "text": words(rng)}
        for _ in range(rng.randint(2, 4))
    ]
    return rng.choice([words(rng), parts])


def assistant(rng, calls, api):
    reasoning = rng.choice(["", words(rng)])
    summary = [{"type": "summary_text", "text": reasoning}]
    signed = {
        "messages": [
            {"type": "redacted_thinking", "data": "c2VjcmV0"},
            {"type": "thinking", "thinking": reasoning, "signature": "c2ln"},
        ],
        "responses": [
            {"type": "reasoning", "id": "rs_7", "summary": summary, "encrypted_content": "gAAA"}
        ],
    }
    thoughts = rng.choice([[], signed.get(api, [])])
    text = rng.choice([words(rng), "" if calls else "Done."])
    return Turn("assistant", text, calls, None, reasoning, thoughts)


def conversation(seed, api=None):
    """Write a request that every API can express, or with `api` one that uses its own features."""
    rng = random.Random(seed)
    turns = [Turn("system", content(rng, images=False))] * rng.randint(0, 1)
    for number in range(rng.randint(1, 4)):
        if api in ("chat", "responses") and rng.random() < 0.4:
            turns.append(Turn(rng.choice(["system", "developer"]), content(rng, images=False)))
        turns += [Turn("user", content(rng)) for _ in range(rng.randint(1, 2))]
        for step in range(rng.randint(0, 2)):
            arguments = json.dumps({"id": words(rng)}, ensure_ascii=False, separators=(",", ":"))
            ids = [f"call_{number}{step}{index}" for index in range(rng.randint(1, 3))]
            calls = [ToolCall(call_id, "function", "find", arguments) for call_id in ids]
            turns.append(assistant(rng, calls, api))
            turns += [Turn("tool", content(rng), call_id=call_id) for call_id in ids]
        turns += [assistant(rng, [], api)] * rng.randint(0, 1)
    function = {"name": "find", "description": words(rng), "parameters": SCHEMA, "strict": True}
    forced = {"type": "function", "function": {"name": "find"}}
    fields = {
        "model": "m",
        "max_tokens": rng.randint(1, 5000),
        "tools": [{"type": "function", "function": function}],
        "tool_choice": rng.choice(["auto", "required", "none", forced]),
    }
    optional = {
        "parallel_tool_calls": rng.random() < 0.5,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": SCHEMA},
        },
        "reasoning_effort": "low",
        "stop": [words(rng)],
        "user": "ann",
        "stream": True,
        "temperature": 0.3,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    fields |= {key: value for key, value in optional.items() if rng.random() < 0.5}
    return Request(fields).with_turns(turns)


def test_a_conversation_goes_through_all_three_apis_unchanged():
    for seed in range(200):
        request = original = conversation(seed)
        for api in random.Random(seed).sample(APIS, 3):
            request = through(api, request)
            assert request.fields == original.fields, (seed, api)


@pytest.mark.parametrize("api", APIS)
def test_signatures_ids_and_developer_turns_survive_in_the_apis_that_have_them(api):
    for seed in range(100):
        request = conversation(seed, api)
        assert through(api, through("chat", request)).fields == request.fields, seed


@pytest.mark.parametrize(("source", "other"), [APIS[1:], APIS[:0:-1]])
def test_another_api_gets_the_reasoning_without_its_signature(source, other):
    for seed in range(20):
        request = conversation(seed, source)
        turns = through(other, request).turns
        assert [t.reasoning for t in turns if t.role == "assistant"] == [
            t.reasoning for t in request.turns if t.role == "assistant"
        ]
        assert not any(turn.thoughts for turn in turns)


def test_messages_gathers_system_and_developer_turns_at_the_start():
    turns = [Turn("developer", "Be brief."), Turn("user", "Hi"), Turn("system", " Be kind.")]
    back = through("messages", Request({}).with_turns(turns)).turns
    assert [(t.role, t.text) for t in back] == [("system", "Be brief. Be kind."), ("user", "Hi")]


CACHED = {"cache_control": {"type": "ephemeral"}}
AGENT_BODIES = {
    "messages": {
        "max_tokens": 2000,
        "system": [{"type": "text", "text": "Be brief."} | CACHED],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "metadata": {"user_id": "ann"},
        "tools": [
            {"name": "find", "input_schema": SCHEMA} | CACHED,
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "messages": [
            {"role": "user", "content": [{"type": "document", "source": {"type": "file"}}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "One.", "signature": "c2ln"},
                    {"type": "tool_use", "id": "a", "name": "find", "input": {"id": "1"}},
                    {"type": "thinking", "thinking": "Two.", "signature": "c2lu"},
                    {"type": "text", "text": "And the other."},
                    {"type": "tool_use", "id": "b", "name": "find", "input": {}} | CACHED,
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": "", "is_error": True},
                    {"type": "tool_result", "tool_use_id": "b", "content": "Found."} | CACHED,
                    {"type": "text", "text": "Go on."} | CACHED,
                ],
            },
        ],
    },
    "responses": {
        "instructions": "Be brief.",
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"verbosity": "low", "format": {"type": "json_object"}},
        "tools": [{"type": "function", "name": "find"}, {"type": "custom", "name": "patch"}],
        "tool_choice": {"type": "custom", "name": "patch"},
        "input": [
            {
                "type": "message",
                "role": "user",
                "content": [{"type": "input_image", "image_url": IMAGES[0], "detail": "high"}],
            },
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"},
            {
                "type": "message",
                "id": "msg_1",
                "role": "assistant",
                "content": [{"type": "output_text", "text": "Looking.", "annotations": []}],
            },
            {
                "type": "function_call",
                "id": "fc_1",
                "call_id": "a",
                "name": "find",
                "arguments": "",
            },
            {"type": "function_call_output", "call_id": "a", "output": "Found."},
            {"type": "reasoning", "id": "rs_2", "summary": []},
            {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "+x"},
            {"type": "custom_tool_call_output", "call_id": "b", "output": "Done."},
        ],
    },
}


@pytest.mark.parametrize("api", AGENT_BODIES)
def test_an_agents_body_is_written_back_as_it_was(api):
    protocol, body = PROTOCOLS[api], AGENT_BODIES[api]
    request = protocol.request(body)
    assert protocol.body(request) == body
    assert [turn.role for turn in request.turns[:3]] == ["system", "user", "assistant"]
    assert [turn.call_id for turn in request.turns if turn.role == "tool"][:1] == ["a"]


@pytest.mark.parametrize("api", AGENT_BODIES)
def test_no_value_in_a_body_makes_a_conversion_raise(api):
    body = AGENT_BODIES[api]
    for place, _ in list(json_paths.walk(body))[1:]:
        for value in (None, 1, "", ["a"], [{}], {"type": []}):
            request = PROTOCOLS[api].request(json_paths.with_value(body, place, value))
            assert all(isinstance(PROTOCOLS[other].body(request), dict) for other in APIS)


def read(api, sent):
    """Read a whole body, or a list of events."""
    reply = Reply({"stream": isinstance(sent, list)}, api=api)
    exchange = Exchange(reply, None, Redactor([]))
    exchange.begin(200, {})
    events = (f"event: e\ndata: {json.dumps(event)}\n\n" for event in sent)
    exchange.feed(("".join(events) if reply.streamed else json.dumps(sent)).encode(), 0)
    exchange.close()
    return reply


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
def test_a_streamed_message_keeps_its_reasoning_under_the_serves_own_name(key):
    deltas = [{key: "Let me "}, {key: "see."}, {"content": "Four."}]
    streamed = read("chat", [{"choices": [{"delta": d, "finish_reason": "stop"}]} for d in deltas])
    message = {"role": "assistant", "content": "Four.", key: "Let me see."}
    assert streamed.message == read("chat", {"choices": [{"message": message}]}).message == message


def test_a_replys_signed_reasoning_goes_back_with_its_text():
    blocks = AGENT_BODIES["messages"]["messages"][1]["content"][:2]
    message = read("messages", {"content": blocks, "stop_reason": "tool_use"}).message
    assert Turn.of(message).reasoning == "One."
    [sent] = PROTOCOLS["messages"].body(Request({"messages": [message]}))["messages"]
    assert sent["content"] == blocks


USAGE = {"usage": {"input_tokens": 5, "output_tokens": 2}}
ITEM = {"type": "message", "id": "m", "content": [{"type": "refusal", "refusal": "No."}]}
REFUSED = {"id": "r", "status": "completed", "output": [ITEM]} | USAGE
FILTERED = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
REFUSING_STREAM = [
    {"type": "response.created"},
    {"type": "response.output_item.added", "item": ITEM},
    *({"type": "response.refusal.delta", "item_id": "m", "delta": piece} for piece in ("No", ".")),
    {"type": "response.output_item.done", "item": ITEM},
    {"type": "response.completed", "response": REFUSED},
]


@pytest.mark.parametrize(
    ("api", "sent", "ending"),
    [
        ("responses", REFUSED, ("refusal", "No.")),
        ("responses", REFUSING_STREAM, ("refusal", "No.")),
        ("responses", FILTERED | USAGE | {"output": []}, ("content_filter", "")),
        ("messages", USAGE | {"content": [], "stop_reason": "refusal"}, ("refusal", "")),
    ],
)
def test_a_declined_request_is_a_fault_only_if_we_wrote_it(api, sent, ending):
    reply = read(api, sent)
    assert (reply.finish_reason, reply.refusal) == ending
    assert scan(reply, ours=False) == []
    assert [problem.code for problem in scan(reply)] == ["finish-reason-invalid"]
