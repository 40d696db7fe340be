"""The SSE reader and call assembly, on any bytes split in any way."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from preflight.config.secrets import Redactor
from preflight.grade.rules import scan
from preflight.wire.exchange import Exchange
from preflight.wire.reply import Reply
from preflight.wire.sse import EventReader

CUTS = st.lists(st.integers(0, 2000))
SSE_LIKE = st.lists(
    st.sampled_from(
        [b"data:", b"event: error", b"\r", b"\n", b":", b" ", b"[DONE]", b"\xef\xbb\xbf"]
    )
    | st.binary(max_size=4)
).map(b"".join)
FIELDS = "content reasoning tool_calls function index id name arguments type prompt_tokens error"
KEYS = st.sampled_from(FIELDS.split())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=12,
)


def split(data, cuts):
    points = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in pairwise(points)]


def assemble(chunks, stream=True, secrets=()):
    reply = Reply({"stream": stream}, status=200)
    assembly = Exchange(reply, b"", Redactor(secrets))
    for chunk in chunks:
        assembly.feed(chunk, 0)
    assembly.close()
    return reply


def read_events(chunks):
    reader = EventReader()
    return [e for chunk in chunks for e in reader.feed(chunk)] + reader.close(), reader.stray_line


def stream_of(deltas, newline="\n"):
    events = [json.dumps({"choices": [{"delta": d}]}, ensure_ascii=False) for d in deltas]
    return "".join(f"data: {event}{newline * 2}" for event in [*events, "[DONE]"]).encode()


@pytest.mark.slow
@given(SSE_LIKE, CUTS)
def test_events_do_not_depend_on_how_bytes_are_split(data, cuts):
    assert read_events(split(data, cuts)) == read_events([data])


@given(SSE_LIKE | st.binary(), CUTS, st.booleans())
def test_any_bytes_give_a_finding_and_the_same_one(data, cuts, stream):
    assert scan(assemble(split(data, cuts), stream)) == scan(assemble([data], stream)) != []


@pytest.mark.slow
@given(st.lists(st.dictionaries(KEYS, JSON), max_size=4), JSON, st.booleans())
def test_json_of_any_shape_gives_a_usable_reply(messages, usage, stream):
    bodies = [{"choices": [{"delta": m, "message": m}], "usage": usage} for m in messages]
    wire = (
        "".join(f"data: {json.dumps(b)}\n\n" for b in bodies)
        if stream
        else json.dumps(bodies and bodies[0])
    )
    reply = assemble([wire.encode()], stream)
    assert scan(reply), "none of these has a finish reason"
    assert isinstance(reply.text, str)
    assert all(isinstance(call.raw_arguments, str) for call in reply.calls)


@given(
    st.lists(st.dictionaries(st.text(max_size=4), st.text() | st.integers(-9, 9)), max_size=3),
    st.text(),
    st.sampled_from(["\n", "\r\n", "\r"]),
    CUTS,
    st.randoms(),
)
def test_interleaved_calls_assemble_however_they_are_cut(calls, text, newline, cuts, rng):
    queues = []
    for index, arguments in enumerate(calls):
        head = {"index": index, "id": f"c{index}", "type": "function", "function": {"name": "f"}}
        pieces = split(json.dumps(arguments, ensure_ascii=False), cuts)
        queues.append([head, *({"index": index, "function": {"arguments": p}} for p in pieces)])
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in split(text, cuts))]
    while queues := [queue for queue in queues if queue]:
        deltas.append({"tool_calls": [rng.choice(queues).pop(0)]})

    reply = assemble(split(stream_of(deltas, newline), cuts))
    assert (reply.ok, reply.content, reply.defects) == (True, text, [])
    assert [call.arguments for call in sorted(reply.calls, key=lambda call: call.id)] == calls


def test_a_line_separator_inside_a_string_does_not_end_the_event():
    assert assemble([stream_of([{"content": "a\u2028b\x85c"}])]).content == "a\u2028b\x85c"


def test_the_role_delta_does_not_start_the_clock():
    reply = assemble([stream_of([{"role": "assistant", "content": ""}, {"content": "a"}])])
    assert len(reply.delta_times) == 1


def test_a_key_spelled_across_events_is_masked():
    reply = assemble(
        [stream_of([{"content": "sk-ab"}, {"content": "cdef"}])], secrets=["sk-abcdef"]
    )
    assert reply.content == "[secret]"
    assert "cdef" not in reply.raw
