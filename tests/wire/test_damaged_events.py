"""Real streams of the other APIs, with any one value damaged."""

import json

import pytest

from preflight.config.secrets import Redactor
from preflight.generate import json_paths
from preflight.grade.rules import scan
from preflight.wire.exchange import Exchange
from preflight.wire.reply import Reply

from .test_recordings import load

DAMAGE = (None, -1, "", "x", [], [[]], {}, {"type": []}, True)


def read(events, api):
    reply = Reply({"stream": True}, api=api)
    exchange = Exchange(reply, None, Redactor([]))
    exchange.begin(200, {})
    exchange.feed("".join(f"event: e\ndata: {json.dumps(each)}\n\n" for each in events).encode(), 0)
    exchange.close()
    return reply


@pytest.mark.parametrize(
    "name",
    ["messages_stream", "messages_tool_stream", "responses_tool_stream", "completions_stream"],
)
def test_no_value_makes_a_reader_raise(name):
    lines = load(f"sglang/{name}")["body"].splitlines()
    stream = {"events": [json.loads(line[6:]) for line in lines if line.startswith("data: {")]}
    places = [place for place, _ in json_paths.walk(stream) if 2 < len(place) < 7]
    for index, place in enumerate(places):
        for value in DAMAGE[index % 3 :: 3]:
            reply = read(
                json_paths.with_value(stream, place, value)["events"], name.partition("_")[0]
            )
            assert all(isinstance(each.message, str) for each in scan(reply))
            assert all(isinstance(call.raw_arguments, str) for call in reply.calls)
            assert reply.message["role"] == "assistant"
