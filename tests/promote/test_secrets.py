"""No secret reaches any output, whatever it is called and however it is escaped."""

import base64
import html
import json
import random
import string
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import Response

from preflight.config.secrets import Redactor
from preflight.config.tier import Tier
from preflight.promote.diff import masked_diff
from preflight.promote.version import Version
from tests.promote.conftest import CANDIDATE, LIVE, LOADED
from tests.proxies import intercepting

REPORTS = ["--html", "r.html", "--junit", "r.xml", "--markdown", "r.md", "--textfile", "r.prom"]


def escaped(form):
    return lambda key: "".join(c if c.isalnum() else form.format(ord(c)) for c in key)


ESCAPES = [
    *(str, quote, quote_plus, html.escape, lambda key: quote(quote(key, safe=""))),
    lambda key: json.dumps(key).replace("/", "\\/"),
    lambda key: json.dumps(json.dumps(key)[1:-1].replace("/", "\\/")),
    lambda key: json.dumps(escaped("\\u{:04x}")(key)),
    lambda key: key.replace("+", "&plus;").replace("/", "&sol;").replace("=", "&equals;"),
    lambda key: "".join(f"\\u{ord(char):04x}" for char in key),
    *map(escaped, ["%{:02x}", "&#{};", "&#x{:X};", "\\u{:04X}", "\\u0026#{};"]),
]


def diff_of(text, live=LIVE):
    return masked_diff(live, Version(live, b""), Version(CANDIDATE, text.encode()))


@pytest.mark.parametrize(
    "text",
    [
        "api_key: hush1234",
        "a: {model: x, api_key: 'hush, 1234'}",
        "# master_key: hush1234",
        "# api_key_old: hush",
        "# the old one was hush1234",
        "api_keys: [hush, hush5678]",
        "api_keys: {hush: alice}",
        "api_key_2: hush",
        "redis_pass: hush",
        "aws_access_key_id: HUSH1234",
        "anything_at_all: hush",
        "alerting: https://hooks.example/T1/hush1234",
        "database_url: postgres://me:hush1234@db/x",
        "api_base: http://me:hush/x@hush@box/v1",
        "api_base: 'http://me:a,hush=hush@box/v1'",
        "api_base: http://box/hush1234/v1",
        "api_base: http://box/v1?api-key=hush1234&x=1",
        "api_base: http://box/v1?key=a@hush",
        "headers:\n  X-Thing: Bearer hush1234",
        "environment_variables:\n  model: hush1234",
        "private_key: |\n  hush1234\n  hush: 5678",
        "keys:\n  api_key:\n    - hush1234",
        "a: &key hush\nb: *key",
        'proxy_set_header X-Api-Key "hush1234";',
        'AWS_SECRET_ACCESS_KEY="hush1234"',
        "password: hus",
        "model: openai/x?key=hush",
        "password: {mode: hush}",
        "broken: [\nmodel: hush",
    ],
)
def test_secrets_are_masked_in_the_diff(text):
    diff = diff_of(text)
    assert diff.count("\n+") == text.count("\n") + 2
    assert "hus" not in diff.lower()


def test_a_number_is_shown_only_where_it_is_a_quantity():
    assert diff_of("rpm: 6000\ntokens: 4821").endswith("+rpm: 6000\n+tokens: [secret]")


@pytest.mark.parametrize(
    ("live", "text"),
    [
        (
            LIVE,
            "model_name: Qwen3-8B\napi_key: os.environ/KEY\nmax_tokens: 4096\nmodel: openai/sim\n"
            "api_base: http://gpu-2:8000/v1\nfallbacks: [{Qwen3-8B: [openai/sim]}]\ncache: True\n"
            "input_cost_per_token: 0.000001",
        ),
        (Path("r.toml"), '[[router.tiers]]\nid = "fast"\nbase_url = "http://gpu-2:8000/v1"'),
        (Path("r.conf"), "server 10.0.0.2:8000;\nlocation /v1 {\nproxy_read_timeout 300s;"),
    ],
)
def test_the_diff_keeps_what_is_harmless(live, text):
    assert diff_of(text, live).endswith(text.replace("\n", "\n+"))


@pytest.mark.parametrize("piece", ["a", "a.", "a:", "-", "'", " ", "a=", "://", "Ab"])
def test_one_huge_token_is_masked_like_any_other(piece):
    """In the time of any other, too: at 200,000 characters a square law would never end."""
    assert len(diff_of(f"# x\nnote: z{piece * 100_000}z")) < 200_100


def test_aliases_are_not_spelled_out():
    layers = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30)]
    assert "hush" not in diff_of("\n".join(["l0: &l0 [hush]", *layers]))


@given(st.text(string.punctuation + " ", min_size=1, max_size=6), st.sampled_from(ESCAPES))
def test_a_key_is_masked_however_it_is_escaped(marks, escape):
    key = f"Zq7{marks}Xw9"
    assert Redactor([key])(f"bad key {escape(key)}!").strip('bad key"!') == "[secret]"


def test_a_key_that_is_cut_short_or_in_base64_is_masked(monkeypatch):
    monkeypatch.setenv("KEY", key := "Zq9x/AbCdEfGh+IjKlMn&OpQrStUv==")
    redact = Tier(base_url="x", api_key_env="KEY").redactor()
    assert redact(key[:-4]) == "[secret]"
    assert redact(base64.b64encode(key.encode()).decode()) == "[secret]=="


@pytest.mark.slow
def test_a_reload_that_prints_its_environment_leaks_nothing(site, monkeypatch):
    monkeypatch.setenv("ROUTER_PW", "hush-1234")
    site.configure(reload=["sh", "-c", "echo $ROUTER_PW; exit 1"])
    assert "exited with 1: [secret]" in site.promote().out


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_keys_and_configs_reach_no_output(seed, make_site, cli, monkeypatch):
    rng, cores = random.Random(seed), []

    def secret(marks="+/=@"):
        cores.extend("".join(rng.choices(string.ascii_letters + string.digits, k=9)) for _ in "ab")
        return cores[-2] + "".join(rng.sample(marks, 3)) + cores[-1]

    def name():
        return "_".join("".join(rng.choices(string.ascii_lowercase, k=5)) for _ in "ab")

    def with_secrets(text):
        values = [secret(), [secret(), secret()], f"redis://u:{secret()}@db/0", {name(): secret()}]
        extra = {name(): value for value in [*values, f"https://hooks.example/{secret()}"]}
        return f"{text}{yaml.safe_dump(extra)}# {name()}: {secret()}\n"

    key, header, echoing = secret(), secret(), []

    async def echo(scope, body):
        said = " ".join(
            escape(each) for each in (key, header) for escape in rng.sample(ESCAPES, 14)
        )
        return Response(said, 500) if echoing and "order" in str(body) else None

    monkeypatch.setenv("KEY", key)
    site, outputs = make_site(through=intercepting(echo)), []
    tier = f'api_key_env = "KEY"\nheaders.X-Gate-Pass = "{header}"'

    def run(*words):
        outcome = cli(*words, *REPORTS)
        files = [*Path().glob("r.*"), *filter(Path.is_file, Path("evidence").rglob("*"))]
        outputs.extend([outcome.out, outcome.err, *map(Path.read_text, files)])
        return outcome.exit

    promote = ["promote", "--tier", "fast", "--candidate", CANDIDATE, "--allow-simulated", "--yes"]
    LIVE.write_text(with_secrets(site.old))
    CANDIDATE.write_text(with_secrets(CANDIDATE.read_text()), rng.choice(["utf-16", "utf-8"]))
    site.configure(tier, reload=["sh", "-c", f"grep -a hooks {LIVE} >&2; exit 1"])
    assert run(*promote) == 1
    to_utf8 = f"iconv -f utf-16 -t utf-8 {LIVE} | grep -qa model_list && iconv -f utf-16 -t utf-8"
    site.configure(tier, reload=["sh", "-c", f"({to_utf8} {LIVE} || cat {LIVE}) > {LOADED}"])
    assert run("rollback", "--tier", "fast", "--yes") == run(*promote) == 0
    assert run("rollback", "--tier", "fast", "--yes") == 0
    echoing.append(True)
    assert run("--tier", "fast") == run("nightly", "--tier", "fast") == 1
    everything = "".join(outputs).replace("\\x00", "").replace("\\u0000", "")
    assert [core for core in cores if core in everything] == []
