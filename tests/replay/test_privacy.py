"""What a bug report and the evidence keep private, and what they leave as it was."""

import base64
import json
import re
import shlex
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
from starlette.responses import JSONResponse

from preflight import Tier
from preflight.config.secrets import Redactor
from tests.proxies import intercepting
from tests.replay.test_shrink import report_of

KEY = "sk-Zq9xAb/dEfGh7IjK2m"
TIER = """api_key_env = "API_KEY"
headers = { x-tenant = "acme-payroll", x-region = "eu7" }
extra_body = { user = "jane.doe", metadata = { cost_centre = 48151 }, top_k = 5 }
"""
PRIVATE = (KEY[3:11], KEY[-9:-1], "acme", "eu7", "jane", "48151", 'cost_centre":')


def sent_by(report):
    return json.loads(shlex.split(re.search(r"(?m)^curl .*", report)[0])[-1])


def echoing(needs):
    """A gateway that refuses a stream with the field `needs`, and repeats what it was sent."""

    async def handle(scope, body):
        if body.get("stream") and needs in body:
            sent = {name.decode(): value.decode() for name, value in scope["headers"]}
            own = [sent.get(name, "")[:27] for name in ("authorization", "x-tenant", "x-region")]
            own += [body.get("user"), *body.get("metadata", {}).values()]
            return JSONResponse({"error": {"message": f"no route for {own}"}}, 400)
        return None

    return intercepting(handle)


@pytest.mark.parametrize("needs", ["model", "user"])
def test_a_report_holds_nothing_that_the_tier_adds(needs, failed, replay, monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    site = failed("smoke", tier=TIER, through=echoing(needs))
    assert replay(site.run, "--bug-report", "bug.md").exit == 1
    report = Path("bug.md").read_text()
    assert "no route for" in report
    assert [secret for secret in PRIVATE if secret in report] == []
    assert sent_by(report).get("user") == ("[secret]" if needs == "user" else None)
    kept = "".join(path.read_text() for path in Path("evidence").rglob("*") if path.is_file())
    assert (KEY[3:11] in kept, "Bearer [secret]" in kept) == (False, True)


def test_the_runs_extra_body_is_left_out_when_the_config_is_gone(failed, replay):
    tier = 'extra_body = { metadata = { team = "payroll" } }'
    site = failed("limits", "usage-wrong", tier=tier)
    Path("preflight.toml").unlink()
    replay(site.run, "--bug-report", "bug.md")
    report = Path("bug.md").read_text()
    assert ("payroll" in report, "messages" in sent_by(report)) == (False, True)


def test_the_curl_line_reproduces_a_failure_that_needs_code_and_a_setting(failed, replay):
    async def handle(scope, body):
        has_code = "threading.local" in json.dumps(body)
        if has_code and body.get("chat_template_kwargs") == {"reasoning_effort": "low"}:
            return JSONResponse({"error": {"message": "the template broke"}}, 400)
        return None

    messages = [{"role": "user", "content": "What does threading.local do?"}]
    case = {"messages": messages, "expect": {"contains": "thread"}}
    Path("cases.jsonl").write_text(json.dumps(case))
    tier = 'cases = "cases.jsonl"\nextra_body.chat_template_kwargs.reasoning_effort = "low"'
    site = failed("cases", tier=tier, through=intercepting(handle))
    assert replay(site.run, "--bug-report", "bug.md").exit == 1
    line = re.search(r"(?m)^curl .*", Path("bug.md").read_text())[0]
    assert site.serve.url in line
    assert b"the template broke" in subprocess.check_output(["sh", "-c", line])


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("no route to fd12:3456:789a:1::42", "fd12|3456|789a|42"),
        ("peer fd12:3456:789a:1:2:3:4:beef:8000 left", "3456|789a|beef"),
        ("via fe80::1ff:fe23:4567%eth0", "fe23|4567|eth0"),
        ("http://[fd12:3456::7]:80/v1", "3456"),
        ("open /home/alice/models/a.gguf", "alice"),
        ("open /Users/alice.b/a.gguf", "alice"),
        (r"open C:\Users\alice\a.gguf", "alice"),
        ("see db.internal, http://printer.local and gpu-3.local", "db|printer|gpu-3"),
    ],
)
def test_addresses_and_homes_are_hidden_in_replies_and_prompts(text, private):
    report = report_of("http://localhost:1/v1", text, text)
    assert not re.search(private, report)
    assert "a name of our own in place of" in report


def test_code_in_a_prompt_is_sent_as_it_was():
    prompt = (
        "Use threading.local, Path.home(), user.home, self.private, jdk.internal.misc, .env.local, "
        "a[::2], std::fabs, GET /users/7, 127.0.0.1 and 0.0.0.0, at 12:30:45 on 10-12-20-24."
    )
    report = report_of("http://localhost:1/v1", "HTTP 500 at 12:30:45", prompt)
    assert sent_by(report)["messages"][0]["content"] == prompt
    assert ("of our own" in report, "HTTP 500 at 12:30:45" in report) == (False, True)


@pytest.mark.parametrize("key", [KEY, "correct-horse-battery", "token-abc123", "0123456789" * 3])
def test_a_key_that_lacks_an_end_is_masked(key):
    redact = Redactor([], [key])
    for part in (key[:-1], key[1:], key[1:-1], quote(key[:-1], safe="")):
        assert redact(f"bad key '{part}'") == "bad key '[secret]'"
    encoded = base64.b64encode(f"Bearer {key}".encode()).decode()
    assert encoded[12:24] not in redact(encoded)


def test_masking_a_part_leaves_json_whole():
    raw = json.dumps({"error": f'"{KEY[:12]}"\n{KEY[12:]}'}).replace("/", r"\/")
    assert json.loads(Redactor([], [KEY])(raw)) == {"error": '"[secret]"\n[secret]'}


def test_words_numbers_and_model_names_are_not_taken_for_a_key(monkeypatch):
    monkeypatch.setenv("KEY", "production-1234567890-key")
    headers = {"x-pool": "llama-3-8b-instruct-eu"}
    redact = Tier(base_url="x", api_key_env="KEY", headers=headers).redactor()
    text = "In production, llama-3-8b-instruct gives [0.1234567890,-1234567890]."
    assert redact(text) == text
