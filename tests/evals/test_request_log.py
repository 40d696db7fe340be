import json
import tracemalloc
from pathlib import Path

import pytest
from PIL import Image

from preflight.evals.request_log import RequestLog
from preflight.evals.samples import function
from preflight.generate.json_paths import walk, with_value
from preflight.wire.protocols import PROTOCOLS
from preflight.wire.request import Request

from .conftest import asking, write_rows
from .test_files import drawn

FIND = function("find", "parcel", {"id": {"type": "string"}})
CALL = {"id": "c1", "type": "function", "function": {"name": "find_parcel", "arguments": "{}"}}
LOOP = Request(
    {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Where is it?"},
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": "In Oslo."},
        ],
        "tools": [FIND],
        "tool_choice": "required",
        "max_tokens": 50,
        "stream": True,
    }
)


def payload(body, call_type="acompletion", route="fast"):
    parameters = {key: value for key, value in body.items() if key not in ("messages", "input")}
    about = {"call_type": call_type, "model_group": route, "model": "m", "api_base": "private"}
    return about | {
        "messages": body.get("messages") or body["input"],
        "model_parameters": parameters,
    }


@pytest.mark.parametrize(
    ("api", "call_type"),
    [("chat", "acompletion"), ("messages", "anthropic_messages"), ("responses", "aresponses")],
)
def test_each_apis_body_reads_alike_in_each_wrapper(api, call_type):
    body = PROTOCOLS[api].body(LOOP)
    rows = [
        body,
        {"custom_id": "a", "url": f"/v1{PROTOCOLS[api].path}", "body": body},
        {"custom_id": "a", "params": body},
        {"request": {"body": body}},
        {"messages": {}, "proxy_server_request": json.dumps(body)},
        payload(body, call_type),
    ]
    log = RequestLog(Path(write_rows("log.jsonl", rows)))
    assert [(logged.api, logged.request) for logged in log] == [(api, LOOP)] * len(rows)


def test_a_mixed_log_is_sent_with_its_parameters_and_filtered_by_route(sim, keep, compare, cli):
    body = asking("Find the parcel with id 41.", tools=[FIND], max_tokens=200, stream=True)
    rows = [payload(body), payload(body, route="heavy"), payload(body)]
    rows.append(payload({"input": ["a parcel"]}, "aembedding", "embed"))
    Path("log.json").write_text(json.dumps(rows))
    fast = keep(serve := sim(), "a.json", "log.json", 9, "--route", "fast")
    assert (fast.exit, fast.json["suites"][0]["answered"], fast.json["findings"]) == (0, 2, [])
    assert {key: serve.requests[-1][key] for key in body} == body

    whole = compare(serve, sim(), "log.json").json
    assert [found["message"] for found in whole["findings"] if found["code"] == "log-left-out"] == [
        "log.json: 1 row was skipped: line 1, row 4: it is not a conversation (embedding)"
    ]
    assert whole["suites"][0]["samples"] == 3
    assert compare(serve, sim(), "log.json", "--route", "heavy").json["suites"][0]["samples"] == 1
    for suite, message in [("log.json", "did you mean 'fast'"), ("drift", "names no log")]:
        refused = keep(serve, "b.json", suite, 9, "--route", "fsat")
        assert (refused.exit, message in refused.err) == (2, True)
    assert "stored eval" in cli("compare", "a.json", serve.url, "--route", "fast").err


def test_rows_and_fields_that_are_left_out_are_counted_and_named(sim, keep):
    rows = [
        asking("Hi", temperature=1, n=2, user="ann"),
        *[asking("Hi", tool_choice=["a"])] * 4,
        asking("redacted-by-litellm"),
        {"input": "Go on.", "previous_response_id": "resp_1"},
        {"model": "e", "input": "a parcel"},
        asking("\ud83d"),
    ]
    outcome = keep(sim(), "a.json", write_rows("log.jsonl", rows), 9)
    skipped, unsent = (found["message"] for found in outcome.json["findings"])
    assert "8 rows were skipped: line 2, line 3, line 4 and 1 more: `tool_choice` has" in skipped
    assert all(f"; line {number}: " in skipped for number in range(6, 10))
    assert unsent.endswith(": n (1), temperature (1)")


def showing(url, **fields):
    return asking([{"type": "image_url", "image_url": {"url": url}}], **fields)


def test_image_files_are_sent_as_images_and_a_log_stays_in_its_folder():
    Path("site").mkdir()
    for name in ("site/dot.png", "private.png"):
        Image.new("RGB", (2, 2)).save(name)
    write_rows("site/cases.jsonl", [showing("../private.png", expect={"contains": "black"})])
    write_rows("site/log.jsonl", map(showing, ["dot.png", "../private.png", "gone.png"]))
    for name in ("site/cases.jsonl", "site/log.jsonl"):
        [sample] = drawn(name)
        assert (sample.id, "data:image/png;base64," in str(sample.request)) == ("line 1", True)


def test_a_large_array_is_read_in_little_memory_with_its_line_numbers():
    rows = [asking(f'{n} ]}} \\" {"word " * 400}') for n in range(2000)]
    Path("log.json").write_text(json.dumps(rows, indent=1))
    tracemalloc.start()
    places = [logged.place for logged in RequestLog(Path("log.json"))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("log.json").stat().st_size / 4
    assert places == [f"line {2 + 8 * n}" for n in range(2000)]


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_a_row_with_any_odd_value_is_skipped_or_can_be_sent(api):
    row = payload(body := PROTOCOLS[api].body(LOOP), f"a{api}")
    rows = [
        with_value(whole, path, value)
        for whole in (body, row)
        for path, _ in list(walk(whole))[1:]
        for value in (None, 7, "a", ["a"], [{}], {"type": []})
    ]
    samples = drawn(write_rows("log.jsonl", rows), len(rows))
    assert len(rows) / 3 < len(samples) < len(rows)
    for sample in samples:
        assert all(PROTOCOLS[to].body(Request(sample.request)) for to in ("messages", "responses"))
